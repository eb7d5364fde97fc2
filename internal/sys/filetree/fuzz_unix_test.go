//go:build unix

package filetree

import (
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"testing"
)

// FuzzWrite reads lines of "TYPE PATH [TARGET]". Whatever they say, nothing beside the
// destination is made, changed or linked to.
func FuzzWrite(f *testing.F) {
	f.Add("d a\nf a/f\nf h a/f\nl l a\nf l\nf h h")
	f.Add("l up ..\nf up/victim")
	f.Add("l up /\nf h up/victim")
	f.Add("l l /victim\nf l\nf ../victim")
	// Even a faulty Write stays in the temporary directory: this is deeper than a script may
	// climb, and absolute names start here.
	base := f.TempDir() + strings.Repeat("/in", 16)
	dst, victim := base+"/dst", base+"/victim"
	if err := os.MkdirAll(base, 0o700); err != nil {
		f.Fatal(err)
	}
	if err := os.WriteFile(victim, []byte("safe"), 0o600); err != nil {
		f.Fatal(err)
	}
	rebase := func(name string) string {
		if path.IsAbs(name) {
			return base + name
		}
		return name
	}
	f.Fuzz(func(t *testing.T, script string) {
		if strings.Count(script, "..") > 2 || strings.Count(script, "\n") > 7 {
			return
		}
		entries := []Entry{top}
		for line := range strings.Lines(script) {
			words := append(strings.Fields(line), "", "", "")
			e := fileOf(rebase(words[1]), "x", nil)
			e.Mode, e.Target = 0o755|map[string]fs.FileMode{"d": fs.ModeDir, "l": fs.ModeSymlink}[words[0]], rebase(words[2])
			entries = append(entries, e)
		}
		_ = Write(t.Context(), dst, treeOf(entries...))
		defer os.RemoveAll(dst)
		info, err := os.Lstat(victim)
		if err != nil || info.Mode() != 0o600 || info.Size() != int64(len("safe")) || info.Sys().(*syscall.Stat_t).Nlink != 1 {
			t.Errorf("the file beside it is %+v, %v", info, err)
		}
		if beside, _ := os.ReadDir(base); len(beside) != 2 {
			t.Errorf("its parent holds %v", beside)
		}
	})
}
