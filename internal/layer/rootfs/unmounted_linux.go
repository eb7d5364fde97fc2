package rootfs

import (
	"maps"
	"os"
	"path"

	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// MakePrivateDirs makes the home and temporary directories of a sandbox without
// mounts, in its state directory. It also writes the generated files, whose names
// are host paths in that directory.
func (f *Files) MakePrivateDirs(generated map[string][]byte) error {
	home := f.Home()
	for _, dir := range []string{home, f.tempDir()} {
		if err := os.Mkdir(dir, 0o700); err != nil {
			return err
		}
	}
	files := map[string][]byte{}
	maps.Copy(files, generated)
	for _, n := range f.View.Nodes {
		rest, inHome := pathname.Cut(n.Path, f.Policy.Home)
		if inHome && n.Kind == view.File {
			files[home+rest] = n.Content
		} else if inHome && n.Kind == view.Symlink {
			if err := os.MkdirAll(path.Dir(home+rest), 0o700); err != nil {
				return err
			}
			if err := os.Symlink(n.Source, home+rest); err != nil {
				return err
			}
		}
	}
	for name, content := range files {
		if err := os.MkdirAll(path.Dir(name), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(name, content, 0o600); err != nil {
			return err
		}
	}
	return nil
}

func (f *Files) tempDir() string { return f.State + "/tmp" }

// PrivateEnv returns the variables that lead commands to the private directories.
func (f *Files) PrivateEnv() []string { return []string{"HOME=" + f.Home(), "TMPDIR=" + f.tempDir()} }

// InState reports whether a host path lies in the sandbox's state directory.
func (f *Files) InState(name string) bool { return pathname.Within(name, f.State) }
