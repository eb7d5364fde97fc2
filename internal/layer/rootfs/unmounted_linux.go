package rootfs

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/settings"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/layer/rootfs/workcopy"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/nofollow"
	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// PrivateDir holds all that the commands of a sandbox without mounts have to themselves.
func (w *Work) PrivateDir() string {
	if w.copy != nil {
		return w.copy.Dir()
	}
	return w.State
}

// MakePrivateDirs makes the home and temporary directories of a sandbox without
// mounts. It also writes the generated files, whose names are host paths in PrivateDir.
// Earlier commands of the session may have left anything there.
func (f *Files) MakePrivateDirs(generated map[string][]byte) error {
	t, err := nofollow.Open(f.PrivateDir(), nofollow.Write)
	if err != nil {
		return err
	}
	defer t.Close()
	for _, name := range []string{workcopy.Home, workcopy.Temp} {
		if _, err := makeDir(t, name); err != nil {
			return err
		}
	}
	f.shortenTemp()
	for name, content := range generated {
		rest, _ := pathname.Cut(name, f.PrivateDir())
		dir, err := makeDir(t, path.Dir(rest[1:]))
		if err != nil {
			return err
		}
		if err := cmp.Or(dir.RemoveAll(path.Base(rest)), dir.WriteFile(path.Base(rest), content, 0o600)); err != nil {
			return err
		}
	}
	for name, target := range f.View.Withdrawn {
		if dir, err := t.Dir(path.Join(workcopy.Home, path.Dir(name))); err == nil {
			if old, _ := dir.Readlink(path.Base(name)); old == target {
				_ = dir.Remove(path.Base(name)) // the tool reports a symlink that stays
			}
		}
	}
	for _, n := range f.View.Nodes {
		if rest, inHome := pathname.Cut(n.Path, f.Policy.Home); inHome && (n.Kind == view.File || n.Kind == view.Symlink) {
			if err := f.makeInHome(t, workcopy.Home+rest, n); err != nil {
				return err
			}
		}
	}
	return nil
}

// maxTempPath leaves programs 59 of the 107 bytes that the path of a Unix socket may have.
const maxTempPath = 48

func (w *Work) tempDir() string { return w.PrivateDir() + "/" + workcopy.Temp }

// shortenTemp gives the temporary directory a second name if its own is long, as in a lasting
// session. On a host that has no place for one, the long name still serves most programs.
func (w *Work) shortenTemp() {
	if w.tempAlias == "" && len(w.tempDir()) > maxTempPath {
		w.tempAlias, _ = state.Alias(w.tempDir())
	}
}

func (w *Work) removeTempAlias() error {
	if w.tempAlias == "" {
		return nil
	}
	return state.Remove(path.Dir(w.tempAlias), ids.Map{})
}

// makeInHome leaves a generated file as commands have edited it, and a cache as they have filled it.
// What is in the way of a symlink to a grant is moved aside, or MendHomeLinks would write it over
// the grant.
func (f *Files) makeInHome(t *nofollow.Tree, name string, n *view.Node) error {
	dir, err := makeDir(t, path.Dir(name))
	if err != nil {
		return err
	}
	name = path.Base(name)
	_, err = dir.Lstat(name)
	exists := err == nil
	switch target, _ := dir.Readlink(name); {
	case n.Kind == view.File && !exists:
		return dir.WriteFile(name, []byte(f.inRealHome(string(n.Content))), n.Mode&0o700)
	case n.Kind == view.File, target == n.Source, exists && !n.ToGrant && target == "":
		return nil
	case exists:
		if err := moveAside(dir, name); err != nil {
			return err
		}
	}
	return dir.Symlink(n.Source, name)
}

func moveAside(dir *os.Root, name string) error {
	return dir.Rename(name, name+".replaced-"+rand.Text())
}

// makeDir returns a directory, which it makes if need be. It moves aside what is in the way.
func makeDir(t *nofollow.Tree, name string) (*os.Root, error) {
	dir, err := t.Dir(name)
	if !nofollow.Gone(err) {
		return dir, err
	}
	parent, err := makeDir(t, path.Dir(name))
	if err != nil {
		return nil, err
	}
	err = parent.Mkdir(path.Base(name), 0o700)
	if errors.Is(err, fs.ErrExist) {
		err = cmp.Or(moveAside(parent, path.Base(name)), parent.Mkdir(path.Base(name), 0o700))
	}
	if err != nil {
		return nil, err
	}
	return t.Dir(name)
}

// PrivateEnv returns the variables that lead commands to the private directories.
func (f *Files) PrivateEnv() []string {
	return []string{"HOME=" + f.Home(), "TMPDIR=" + cmp.Or(f.tempAlias, f.tempDir())}
}

// SettingsEnv returns the caller's variables that carry over.
func (f *Files) SettingsEnv() []string {
	var env []string
	for _, entry := range f.View.SettingsEnv {
		env = append(env, f.inRealHome(entry))
	}
	// Java takes the home from the user's account and not from HOME, and only mounts can
	// change that account. Maven's launcher splits its options at spaces.
	if f.tree == nil && f.Policy.Spec.Toolchains && !strings.ContainsAny(f.Home(), " \t\n") {
		options, _ := spec.Getenv(env, "MAVEN_OPTS")
		env = append(env, "MAVEN_OPTS="+strings.TrimSpace(options+" -Duser.home="+f.Home()), "GRADLE_USER_HOME="+f.Home()+"/.gradle")
	}
	return env
}

// inRealHome corrects the paths of the files that settings name. Without mounts, the home of a
// view is only a placeholder.
func (f *Files) inRealHome(text string) string {
	return strings.ReplaceAll(text, f.Policy.Home+"/"+settings.Dir+"/", f.Home()+"/"+settings.Dir+"/")
}

// InState reports whether a host path lies in PrivateDir.
func (f *Files) InState(name string) bool { return pathname.Within(name, f.PrivateDir()) }
