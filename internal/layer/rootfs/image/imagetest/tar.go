// Package imagetest builds small images for tests, and runs a test as each kind
// of caller.
package imagetest

import (
	"archive/tar"
	"bytes"
	"cmp"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

// Entry is a file of an archive.
type Entry struct {
	tar.Header
	Content string
}

// File is a regular file of mode 0644.
func File(name, content string) Entry {
	return Entry{tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644}, content}
}

// Dir is a directory of mode 0755.
func Dir(name string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755}}
}

// Symlink is a symlink.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}}
}

// Link is a hard link.
func Link(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target}}
}

// WithMode is e with another mode.
func (e Entry) WithMode(mode int64) Entry {
	e.Mode = mode
	return e
}

// WithOwner is e with another owner than root.
func (e Entry) WithOwner(uid, gid int) Entry {
	e.Uid, e.Gid = uid, gid
	return e
}

// Tar returns an uncompressed archive.
func Tar(t testing.TB, entries ...Entry) []byte {
	t.Helper()
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, e := range entries {
		e.Size, e.ModTime = int64(len(e.Content)), time.Unix(1_700_000_000, 0)
		Must(t, w.WriteHeader(&e.Header))
		_, err := w.Write([]byte(e.Content))
		Must(t, err)
	}
	Must(t, w.Close())
	return buf.Bytes()
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Busybox returns a root file system around the host's static busybox, with the
// users root and app (1000, also in group staff, 50).
func Busybox(t testing.TB) []Entry {
	t.Helper()
	path := testenv.Program(t, "busybox")
	program, err := os.ReadFile(path)
	Must(t, err)
	f, err := elf.NewFile(bytes.NewReader(program))
	if err != nil || slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		testenv.Lacks(t, "busybox", "the one on PATH is not static")
	}
	applets, err := exec.Command(path, "--list").Output()
	Must(t, err)
	entries := []Entry{
		File("bin/busybox", string(program)).WithMode(0o755),
		File("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n"),
		File("etc/group", "root:x:0:\nstaff:x:50:app\napp:x:1000:\n"),
		Dir("root").WithMode(0o700), Dir("home/app").WithOwner(1000, 1000), Dir("tmp").WithMode(0o1777),
	}
	for _, name := range strings.Fields(string(applets)) {
		if name != "busybox" {
			entries = append(entries, Symlink("bin/"+name, "busybox"))
		}
	}
	return entries
}

// Debian returns the path of the tarball that examples/harness/debian.sh makes.
func Debian(t testing.TB) string {
	t.Helper()
	path := cmp.Or(os.Getenv("SANDBOX_TEST_DEBIAN"), "/var/cache/sandbox-test/debian.tar.gz")
	if _, err := os.Stat(path); err != nil {
		testenv.Lacks(t, "debian", "run examples/harness/debian.sh as root to make "+path)
	}
	return path
}

// Deb returns a Debian package of these files, which must list their directories.
func Deb(t testing.TB, name string, files ...Entry) []byte {
	control := "Package: " + name + "\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: a test\n"
	deb := []byte("!<arch>\n")
	for _, member := range []Entry{
		File("debian-binary", "2.0\n"),
		File("control.tar", string(Tar(t, File("./control", control)))),
		File("data.tar", string(Tar(t, files...))),
	} {
		deb = fmt.Appendf(deb, "%-16s%-12d%-6d%-6d%-8d%-10d`\n%s", member.Name, 0, 0, 0, 100644, len(member.Content), member.Content)
	}
	return deb
}
