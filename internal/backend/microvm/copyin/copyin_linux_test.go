package copyin

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// tree makes files, or symlinks where the content starts with "->".
func tree(t *testing.T, files map[string]string) string {
	top, _ := filepath.EvalSymlinks(t.TempDir())
	for name, content := range files {
		path := filepath.Join(top, name)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if target, link := strings.CutPrefix(content, "->"); link {
			err = errors.Join(err, os.Symlink(target, path))
		} else {
			err = errors.Join(err, os.WriteFile(path, []byte(content), 0o644))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return top
}

// carry copies by plan, and returns where top now is and what it holds.
func carry(t *testing.T, top string, plan Plan) (string, map[string]string) {
	t.Helper()
	for _, list := range [][]string{plan.Grants, plan.Hidden, plan.Links} {
		for i := range list {
			list[i] = filepath.Join(top, list[i])
		}
	}
	plan.Limit = 1 << 20
	var archive bytes.Buffer
	guest := t.TempDir()
	if err := errors.Join(Pack(t.Context(), &archive, plan), Unpack(&archive, guest)); err != nil {
		t.Fatal(err)
	}
	got, copied := map[string]string{}, filepath.Join(guest, top)
	err := filepath.WalkDir(copied, func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		name, _ := filepath.Rel(copied, path)
		if target, err := os.Readlink(path); err == nil {
			got[name] = "->" + target
			return nil
		}
		content, err := os.ReadFile(path)
		got[name] = string(content)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return copied, got
}

func TestTheMostSpecificPathDecides(t *testing.T) {
	top := tree(t, map[string]string{
		"w/a b,\\\n\xff": "odd", "w/.env": "secret", "w/h/secret": "secret", "w/h/in/file": "shown", "w/h/in/key": "secret",
		"w/config": "token", "outside": "secret", "single": "file",
	})
	_, got := carry(t, top, Plan{
		Grants: []string{"w/h/in", "w", "single", "w"}, Hidden: []string{"w/.env", "w/h", "w/h/in/key", "w/absent"},
		Replaced: map[string][]byte{top + "/w/config": []byte("clean")},
	})
	if want := map[string]string{"w/a b,\\\n\xff": "odd", "w/.env": "", "w/h/in/key": "", "w/h/in/file": "shown", "w/config": "clean", "single": "file"}; !maps.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestPlantedLinksWidenNothing(t *testing.T) {
	top := tree(t, map[string]string{"w/data": "->../private", "w/.env": "->../private/sub/key", "private/sub/key": "secret"})
	_, got := carry(t, top, Plan{Grants: []string{"w", "w/data", "w/data/sub"}, Hidden: []string{"w/.env"}})
	if want := map[string]string{"w/data": "->../private", "w/.env": ""}; !maps.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if err := Pack(t.Context(), io.Discard, Plan{Grants: []string{top + "/w/data/sub"}}); !errors.Is(err, unix.ELOOP) {
		t.Errorf("a grant through a symlink: %v", err)
	}
}

func TestHiddenUnderAnotherName(t *testing.T) {
	top := tree(t, map[string]string{"real/.ssh/key": "secret", "real/.env": "secret", "real/file": "shown", "alias": "->real"})
	if err := os.Link(top+"/real/.env", top+"/real/twin"); err != nil {
		t.Fatal(err)
	}
	_, got := carry(t, top, Plan{Grants: []string{"real"}, Links: []string{"alias"}, Hidden: []string{"real/.ssh", "real/.env"}})
	if want := map[string]string{"alias": "->real", "real/file": "shown", "real/.env": "", "real/twin": ""}; !maps.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestMetadata(t *testing.T) {
	top := tree(t, map[string]string{"w/d/run": "x"})
	then := time.Unix(1e9, 123456789)
	if err := errors.Join(os.Chmod(top+"/w/d/run", 0o777|fs.ModeSetuid), os.Link(top+"/w/d/run", top+"/w/twin"), unix.Mkfifo(top+"/w/pipe", 0o600),
		os.Chtimes(top+"/w/d/run", then, then), os.Chtimes(top+"/w/d", then, then)); err != nil {
		t.Fatal(err)
	}
	copied, got := carry(t, top, Plan{Grants: []string{"w"}})
	file, _ := os.Stat(copied + "/w/d/run")
	twin, _ := os.Stat(copied + "/w/twin")
	dir, _ := os.Stat(copied + "/w/d")
	if len(got) != 2 || file.Mode() != 0o777 || !os.SameFile(file, twin) || file.ModTime().Unix() != 1e9 || !dir.ModTime().Equal(file.ModTime()) {
		t.Errorf("%q: %v %v, directory %v", got, file.Mode(), file.ModTime(), dir.ModTime())
	}
}

func TestLimits(t *testing.T) {
	top := tree(t, map[string]string{"big/f": "12345", "deep/" + strings.Repeat("d/", maxDepth) + "f": ""})
	for grant, want := range map[string]string{top + "/big": "in all", top + "/deep": "nested", top + "/absent": "no such", os.DevNull: "device"} {
		if err := Pack(t.Context(), io.Discard, Plan{Grants: []string{grant}, Limit: 4}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", grant, err, want)
		}
	}
}
