//go:build unix

package filetree

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func treeOf(entries ...Entry) Tree {
	return func(visit Visit) error {
		for _, e := range entries {
			if err := visit(&e); err != nil {
				return err
			}
		}
		return nil
	}
}

// fileOf returns a file whose content ends with err.
func fileOf(name, text string, err error) Entry {
	return Entry{Path: name, Mode: 0o644, Size: int64(len(text)), Content: func(put func(int64, *io.LimitedReader) error) (int64, error) {
		return int64(len(text)), errors.Join(put(0, &io.LimitedReader{R: strings.NewReader(text), N: int64(len(text))}), err)
	}}
}

var top = Entry{Path: ".", Mode: fs.ModeDir | 0o755}

func TestHostileTreesStayInside(t *testing.T) {
	base := t.TempDir()
	victim := base + "/victim"
	if err := os.WriteFile(victim, []byte("safe"), 0o600); err != nil {
		t.Fatal(err)
	}
	up := Entry{Path: "up", Mode: fs.ModeSymlink, Target: ".."}
	for name, entries := range map[string][]Entry{
		"nothing":                  {},
		"no top":                   {fileOf("f", "x", nil)},
		"a second top":             {top, fileOf(".", "x", nil)},
		"a symlink as the top":     {{Path: ".", Mode: fs.ModeSymlink, Target: victim}},
		"beneath a file":           {fileOf(".", "x", nil), fileOf("victim", "x", nil)},
		"the parent":               {top, fileOf("../victim", "x", nil)},
		"an absolute path":         {top, fileOf(victim, "x", nil)},
		"an unclean path":          {top, {Path: "d", Mode: fs.ModeDir}, fileOf("d/../../victim", "x", nil)},
		"an empty path":            {top, fileOf("", "x", nil)},
		"a NUL":                    {top, fileOf("a\x00b", "x", nil)},
		"through a symlink":        {top, up, fileOf("up/victim", "x", nil)},
		"a symlink's mode":         {top, up, {Path: "up", Mode: fs.ModeDir | 0o777}},
		"a link out":               {top, {Path: "f", Target: "../victim"}},
		"a link through a symlink": {top, up, {Path: "f", Target: "up/victim"}},
		"a link to a symlink":      {top, {Path: "l", Mode: fs.ModeSymlink, Target: victim}, {Path: "f", Target: "l"}},
		"a device":                 {top, {Path: "dev", Mode: fs.ModeDevice | 0o666}},
		"two types":                {top, {Path: "x", Mode: fs.ModeDir | fs.ModeSymlink, Target: "/"}},
	} {
		if err := Write(t.Context(), base+"/dst", treeOf(entries...)); err == nil {
			t.Errorf("%s was accepted", name)
		}
		_ = os.Chmod(base+"/dst/d", 0o700)
		if err := os.RemoveAll(base + "/dst"); err != nil {
			t.Fatal(err)
		}
		data, _ := os.ReadFile(victim)
		if beside, _ := os.ReadDir(base); string(data) != "safe" || len(beside) != 1 {
			t.Fatalf("%s left %q and %v", name, data, beside)
		}
	}
}

func TestOnlyPermissionBitsAreKept(t *testing.T) {
	const special = fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky
	dst := t.TempDir()
	before, _ := os.Stat(dst)
	err := Write(t.Context(), dst, treeOf(Entry{Path: ".", Mode: fs.ModeDir | 0o777}, Entry{Path: "f", Mode: special | 0o755}, Entry{Path: "d", Mode: special | fs.ModeDir | 0o750}))
	if err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]fs.FileMode{".": before.Mode(), "f": 0o755, "d": fs.ModeDir | 0o750} {
		if info, err := os.Lstat(filepath.Join(dst, name)); err != nil || info.Mode() != want {
			t.Errorf("%s: %v, %v; want %v", name, info, err, want)
		}
	}
}

func TestFailureLeavesNoPartOfAFile(t *testing.T) {
	dst := t.TempDir()
	if err := os.WriteFile(dst+"/old", []byte("old"), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"old", "new"} {
		for _, cause := range []error{syscall.EIO, syscall.EEXIST} {
			if err := Write(t.Context(), dst, treeOf(top, fileOf(name, "part", cause))); !errors.Is(err, cause) {
				t.Errorf("%s: %v, want %v", name, err, cause)
			}
		}
		ctx, cancel := context.WithCancel(t.Context())
		file := fileOf(name, "part", nil)
		err := Write(ctx, dst, treeOf(top, Entry{Path: name, Size: 8, Content: func(put func(int64, *io.LimitedReader) error) (int64, error) {
			_, _ = file.Content(put)
			cancel()
			return file.Content(put)
		}}))
		if !errors.Is(err, context.Canceled) {
			t.Errorf("%s: %v after a cancel", name, err)
		}
	}
	data, _ := os.ReadFile(dst + "/old")
	if left, _ := os.ReadDir(dst); string(data) != "old" || len(left) != 1 {
		t.Errorf("left %q and %v", data, left)
	}
}
