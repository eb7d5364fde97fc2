package changes

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
	"testing"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
)

// portable returns the changes as a Set that other systems could have.
func (l *overlayDirs) portable() *Set {
	set := l.scan()
	host, err := openPlain(l.Lower)
	it.Must(l, err)
	defer host.Close()
	set.source.Portable = true
	set.target, err = host.id()
	it.Must(l, err)
	return set
}

func TestPortableApplyIsUndoneOrRepeatedAfterEachFailure(t *testing.T) {
	for seed := range 4 {
		before, after := randomEdits(seed)
		l := overlayFrom(t, before, after)
		set := l.portable()
		apply := func() error { return set.Apply(t.Context(), Options{}) }
		for n := 0; ; n++ {
			reached, err := failAt(n, syscall.ENOSPC, false, apply)
			if errors.Is(err, ErrUnfinished) {
				it.Must(t, apply())
				break
			} else if !reached {
				it.Must(t, err)
				break
			} else if !errors.Is(err, syscall.ENOSPC) {
				t.Fatalf("seed %d, write %d: %v", seed, n, err)
			}
			holds(t, l.Lower, before)
		}
		holds(t, l.Lower, after)
	}
}

func TestPortableApplyFollowsNoSymlinkAndLosesNoEdit(t *testing.T) {
	l := overlay(t, files{"d/f": "old", "e/f": "old", "g": "old", "gone/f": "old"}, files{"d/f": "new", "g": "new", "n": "new", "gone": whiteout})
	set := l.portable()
	it.Must(t, os.RemoveAll(l.Lower+"/d"))
	edits := files{"d": link + "e", "g": "host", "n": "host", "gone/more": "host"}
	put(t, l.Lower, edits)
	conflicts(t, set.Apply(t.Context(), Options{}), "d/f", "g", "gone/more", "n")
	edits["e/f"], edits["gone/f"] = "old", "old"
	holds(t, l.Lower, edits)
}

func TestPortableApplySetsModes(t *testing.T) {
	l := overlay(t, files{"shut/old": "1"}, files{"shut/new": "2", "made/tool": "3"})
	modes := map[string]fs.FileMode{"shut": fs.ModeDir | 0o555, "made": fs.ModeDir | 0o500, "made/tool": 0o755}
	it.Must(t, os.Chmod(l.Lower+"/shut", 0o555))
	for name, mode := range modes {
		it.Must(t, os.Chmod(l.Upper+"/"+name, mode))
	}
	it.Must(t, os.Chmod(l.Upper+"/made/tool", fs.ModeSetuid|0o755))
	it.Must(t, l.portable().Apply(t.Context(), Options{}))
	holds(t, l.Lower, files{"shut/old": "1", "shut/new": "2", "made/tool": "3"})
	for name, want := range modes {
		if info, err := os.Lstat(l.Lower + "/" + name); err != nil || info.Mode() != want {
			t.Errorf("%s: got %v, %v, want %v", name, info.Mode(), err, want)
		}
	}
}

func TestPortableExtract(t *testing.T) {
	l := overlay(t, nil, files{".env": "secret", "keys/k": link + "elsewhere"})
	l.Hidden = []string{".env", "keys"}
	out := t.TempDir()
	it.Must(t, extractPlain(t.Context(), out, l.scan().LeftOut().files))
	holds(t, out, files{".env": "secret", "keys/k": link + "elsewhere"})
}
