package imagetest

import (
	"archive/tar"
	"debug/elf"
	"io"
	"os"
	"path"
	"strings"
	"testing"
)

// Self is where [AddSelf] puts the test's own program.
const Self = "/bin/test-program"

// WriteRoot makes dir a plain root file system, with [Busybox] and the libraries that the test's
// own program needs. All of it belongs to the caller.
func WriteRoot(t testing.TB, dir string) {
	t.Helper()
	for _, e := range Busybox(t) {
		name := path.Join(dir, e.Name)
		Must(t, os.MkdirAll(path.Dir(name), 0o755))
		switch e.Typeflag {
		case tar.TypeSymlink:
			Must(t, os.Symlink(e.Linkname, name))
		case tar.TypeDir:
			Must(t, os.Mkdir(name, 0o755))
			Must(t, os.Chmod(name, e.FileInfo().Mode()))
		default:
			Must(t, os.WriteFile(name, []byte(e.Content), e.FileInfo().Mode()))
		}
	}
	for name := range ownLibraries(t) {
		copyProgram(t, name, dir+name)
	}
}

// AddSelf copies the test's own program into a root that [WriteRoot] has made.
func AddSelf(t testing.TB, dir string) { copyProgram(t, "/proc/self/exe", dir+Self) }

func ownLibraries(t testing.TB) map[string]bool {
	program, err := elf.Open("/proc/self/exe")
	Must(t, err)
	defer program.Close()
	libraries := map[string]bool{}
	if section := program.Section(".interp"); section != nil {
		loader, err := section.Data()
		Must(t, err)
		libraries[strings.TrimRight(string(loader), "\x00")] = true
	}
	mapped, err := os.ReadFile("/proc/self/maps")
	Must(t, err)
	for word := range strings.FieldsSeq(string(mapped)) {
		if path.IsAbs(word) && strings.Contains(path.Base(word), ".so") {
			libraries[word] = true
		}
	}
	return libraries
}

func copyProgram(t testing.TB, from, to string) {
	Must(t, os.MkdirAll(path.Dir(to), 0o755))
	in, err := os.Open(from)
	Must(t, err)
	defer in.Close()
	out, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	Must(t, err)
	_, err = io.Copy(out, in)
	Must(t, err)
	Must(t, out.Close())
}
