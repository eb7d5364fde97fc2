package changes

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// files maps paths to content. A path that ends in a slash is a directory.
type files map[string]string

// Contents with a meaning.
const (
	whiteout = "<whiteout>"
	opaque   = "<opaque>"
	fifo     = "<fifo>"
	link     = "-> "
)

func put(t testing.TB, dir string, all files) {
	t.Helper()
	for name, content := range all {
		path := filepath.Join(dir, name)
		it.Must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name+"x")), 0o755))
		switch target, isLink := strings.CutPrefix(content, link); {
		case content == whiteout:
			if err := unix.Mknod(path, unix.S_IFCHR, 0); err != nil {
				testenv.Lacks(t, "overlay", "cannot make a whiteout: "+err.Error())
			}
		case content == opaque:
			if err := unix.Setxattr(path, "user.overlay.opaque", []byte("y"), 0); err != nil {
				testenv.Lacks(t, "overlay", "cannot mark a directory opaque: "+err.Error())
			}
		case content == fifo:
			it.Must(t, unix.Mkfifo(path, 0o644))
		case isLink:
			it.Must(t, os.Symlink(target, path))
		case !strings.HasSuffix(name, "/"):
			it.Must(t, os.WriteFile(path, []byte(content), 0o644))
		}
	}
}

func holds(t *testing.T, dir string, want files) {
	t.Helper()
	if got := contents(t, dir); !maps.Equal(got, want) {
		t.Errorf("holds %.60q, want %.60q", got, want)
	}
}

// contents returns the files, links and empty directories outside .git.
func contents(t *testing.T, dir string) files {
	t.Helper()
	got := files{}
	it.Must(t, filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, dir+"/")
		switch {
		case err != nil || path == dir:
		case name == ".git" && d.IsDir():
			return fs.SkipDir
		case d.IsDir():
			if inside, _ := os.ReadDir(path); len(inside) == 0 {
				got[name+"/"] = ""
			}
		case d.Type() == fs.ModeSymlink:
			target, _ := os.Readlink(path)
			got[name] = link + target
		default:
			data, _ := os.ReadFile(path)
			got[name] = string(data)
		}
		return err
	}))
	return got
}

// overlayDirs is an overlay's two directories, made by hand.
type overlayDirs struct {
	*testing.T
	Source
}

func overlay(t *testing.T, lower, upper files) *overlayDirs {
	l := &overlayDirs{t, Source{Lower: it.TempDir(t), Upper: it.TempDir(t), Map: ids.For(0, 0, true), Ledger: new(Ledger), Temp: t.TempDir()}}
	l.Target = l.Lower
	put(t, l.Lower, lower)
	put(t, l.Upper, upper)
	l.open()
	return l
}

func (l *overlayDirs) open() {
	l.Since = time.Now()
	AwaitFileClock(l.Since)
}

func (l *overlayDirs) scan() *Set {
	l.Helper()
	set, err := Scan(l.Context(), l.Source)
	it.Must(l, err)
	l.Cleanup(func() { set.Close() })
	return set
}

func lists(t *testing.T, set *Set, o Options, want ...string) {
	t.Helper()
	var got []string
	for _, c := range set.List(o) {
		got = append(got, fmt.Sprint(c.Kind, " ", c.Path))
	}
	if !slices.Equal(got, want) {
		t.Errorf("lists %q, want %q", got, want)
	}
}

func conflicts(t *testing.T, err error, want ...string) {
	t.Helper()
	if c, ok := errors.AsType[*ConflictError](err); !ok || !slices.Equal(c.Paths, want) {
		t.Errorf("got %v, want a conflict in %q", err, want)
	}
}
