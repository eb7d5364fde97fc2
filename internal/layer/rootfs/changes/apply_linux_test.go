package changes

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"testing"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestScanAndApply(t *testing.T) {
	l := overlay(t,
		files{"edit": "1", "same": "1", "mode": "1", "gone/a/b": "1", "redone/old": "1", "redone/kept": "1", "tofile/x": "1", "todir": "1", "pipe": "1"},
		files{"edit": "2", "same": "1", "mode": "1", "gone": whiteout, "redone/": opaque, "redone/kept": "1", "tofile": "2", "todir/x": "2",
			"pipe": fifo, "newpipe": fifo, "empty/": "", "a.b": link + "/etc", "used/f": "2"})
	it.Must(t, os.Chmod(l.Upper+"/mode", 0o755))
	set := l.scan()
	lists(t, set, Options{}, "added a.b", "modified edit", "added empty", "deleted gone", "deleted gone/a", "deleted gone/a/b", "mode mode",
		"deleted pipe", "deleted redone/old", "modified todir", "added todir/x", "modified tofile", "deleted tofile/x", "added used", "added used/f")
	lists(t, set, Options{Only: []string{"./todir/x", "gone/a"}}, "deleted gone/a", "deleted gone/a/b", "modified todir", "added todir/x")

	it.Must(t, os.RemoveAll(l.Upper)) // the set is fixed
	for range 2 {
		it.Must(t, set.Apply(t.Context(), Options{}))
		holds(t, l.Lower, files{"edit": "2", "same": "1", "mode": "1", "redone/kept": "1", "tofile": "2", "todir/x": "2", "empty/": "", "a.b": link + "/etc", "used/f": "2"})
	}
}

func TestLargeContentLeavesNoFile(t *testing.T) {
	big, holes := strings.Repeat("x", spoolMemory+1), strings.Repeat("\x00", 1<<20)
	l := overlay(t, files{"b": big}, files{"a": "small", "b": big, "c": holes, "d": big})
	set := l.scan()
	holds(t, l.Temp, files{})
	it.Must(t, set.Apply(t.Context(), Options{}))
	holds(t, l.Lower, files{"a": "small", "b": big, "c": holes, "d": big})
	it.Must(t, set.Close())
	if err := set.Apply(t.Context(), Options{Into: new(t.TempDir())}); !errors.Is(err, spec.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func TestScanLimits(t *testing.T) {
	testenv.Slow(t)
	full := spool{size: MaxBytes}
	if _, err := full.add(t.Context(), typeFile, strings.NewReader("x"), 1); !errors.Is(err, errTooBig) {
		t.Errorf("too much content: %v", err)
	}
	l := overlay(t, nil, files{strings.Repeat("d/", 600): ""})
	if _, err := Scan(t.Context(), l.Source); err == nil || !strings.Contains(err.Error(), "nested more than") {
		t.Errorf("a deep tree: %v", err)
	}
}

func TestApplyRefusesWhatTheHostChanged(t *testing.T) {
	for name, c := range map[string]struct {
		upper    files
		host     func(dir string) error
		conflict []string
	}{
		"edit":             {files{"d/f": "2"}, func(d string) error { return os.WriteFile(d+"/d/f", []byte("h"), 0) }, []string{"d/f"}},
		"mode":             {files{"d/f": "2"}, func(d string) error { return os.Chmod(d+"/d/f", 0o600) }, []string{"d/f"}},
		"both add":         {files{"n": "2"}, func(d string) error { return os.WriteFile(d+"/n", []byte("h"), 0o644) }, []string{"n"}},
		"delete an edit":   {files{"d/f": whiteout}, func(d string) error { return os.WriteFile(d+"/d/f", []byte("h"), 0) }, []string{"d/f"}},
		"delete a new":     {files{"d": whiteout}, func(d string) error { return os.WriteFile(d+"/d/n", nil, 0o644) }, []string{"d/n"}},
		"swap a directory": {files{"d/f": "2"}, func(d string) error { return errors.Join(os.RemoveAll(d+"/d"), os.Rename(d+"/e", d+"/d")) }, []string{"d/f"}},
	} {
		for _, when := range []string{"before", "after"} {
			t.Run(name+" "+when+" the scan", func(t *testing.T) {
				l := overlay(t, files{"d/f": "1", "e/f": "other"}, c.upper)
				put(t, l.Upper, files{"a": "harmless"})
				set := l.scan()
				if it.Must(t, c.host(l.Lower)); when == "before" {
					set = l.scan()
				}
				conflicts(t, set.Apply(t.Context(), Options{}), c.conflict...)
				if _, err := os.Stat(l.Lower + "/a"); err == nil {
					t.Error("applied in part")
				}
				it.Must(t, set.Apply(t.Context(), Options{Only: []string{"a"}}))
			})
		}
	}
}

func TestOwnApplyIsNoConflict(t *testing.T) {
	l := overlay(t, files{"d/f": "1", "d/g": "1"}, files{"d/f": "2"})
	it.Must(t, os.Chmod(l.Upper+"/d", 0o750))
	it.Must(t, l.scan().Apply(t.Context(), Options{}))
	put(t, l.Upper, files{"d/f": "3", "d/g": "3"})
	it.Must(t, l.scan().Apply(t.Context(), Options{}))
	holds(t, l.Lower, files{"d/f": "3", "d/g": "3"})
	put(t, l.Lower, files{"d/f": "host"})
	lists(t, l.scan(), Options{})
	put(t, l.Upper, files{"d/f": "4"})
	conflicts(t, l.scan().Apply(t.Context(), Options{}), "d/f")
}

func TestApplyFollowsNoLink(t *testing.T) {
	outside := t.TempDir()
	put(t, outside, files{"f": "1"})
	l := overlay(t, files{"file": link + outside + "/f", "dir": link + outside, "d/f": "1"}, files{"file": "2", "dir/f": "2", "hard": "2", "d/f": "2", "d/n": "2"})
	it.Must(t, os.Link(outside+"/f", l.Lower+"/hard"))
	l.open()
	set := l.scan()
	it.Must(t, errors.Join(os.RemoveAll(l.Lower+"/d"), os.Symlink(outside, l.Lower+"/d")))
	conflicts(t, set.Apply(t.Context(), Options{}), "d/f", "d/n")
	it.Must(t, set.Apply(t.Context(), Options{Only: []string{"file", "dir", "hard"}}))
	holds(t, l.Lower, files{"file": "2", "dir/f": "2", "hard": "2", "d": link + outside})

	it.Must(t, errors.Join(os.RemoveAll(l.Lower), os.Symlink(outside, l.Lower)))
	if err := set.Apply(t.Context(), Options{Only: []string{"file"}}); err == nil || !strings.Contains(err.Error(), "no longer the directory") {
		t.Errorf("a swapped workspace: %v", err)
	}
	holds(t, outside, files{"f": "1"})
}

func TestGitAndHiddenPathsNeedAsking(t *testing.T) {
	lower := files{"sub/.git/config": "1", "sub/f": "1", ".env": "secret", "blocked/.git": "1"}
	l := overlay(t, lower, files{"sub": whiteout, ".env": "2", "new/.GIT/hooks/x": "2", "blocked": "2"})
	l.Hidden = []string{".env"}
	set := l.scan()
	lists(t, set, Options{}, "modified blocked", "added new", "deleted sub", "deleted sub/f")
	var patch strings.Builder
	if err := set.Diff(&patch, Options{Git: true}); err != nil || strings.Contains(patch.String(), "secret") || strings.Contains(patch.String(), ".git/") {
		t.Errorf("%v\n%s", err, &patch)
	}
	conflicts(t, set.Apply(t.Context(), Options{}), "blocked")
	it.Must(t, set.Apply(t.Context(), Options{Only: []string{"sub", ".env", "new"}}))
	holds(t, l.Lower, files{"sub/.git/config": "1", ".env": "secret", "new/": "", "blocked/.git": "1"})
	it.Must(t, set.Apply(t.Context(), Options{Git: true, Hidden: true}))
	holds(t, l.Lower, files{".env": "2", "new/.GIT/hooks/x": "2", "blocked": "2"})
}

func TestModes(t *testing.T) {
	it.EachCaller(t, func(t *testing.T) {
		l := overlay(t, files{"ro/f": "1", "ro/gone/f": "1"}, files{"ro/f": "2", "ro/gone": whiteout, "new/suid": "2", "sgid/": ""})
		it.Must(t, errors.Join(
			os.Chmod(l.Lower+"/ro/gone", 0o555), os.Chmod(l.Lower+"/ro", 0o555), os.Chmod(l.Lower, 0o555), os.Chmod(l.Upper+"/ro", 0o555),
			syscall.Chmod(l.Upper+"/new/suid", 0o6755), os.Chmod(l.Upper+"/new", 0o500), syscall.Chmod(l.Upper+"/sgid", 0o2755)))
		l.open()
		it.Must(t, l.scan().Apply(t.Context(), Options{}))
		holds(t, l.Lower, files{"ro/f": "2", "new/suid": "2", "sgid/": ""})
		for name, want := range map[string]fs.FileMode{".": 0o555, "ro": 0o555, "new": 0o500, "new/suid": 0o755, "sgid": 0o755} {
			if info, err := os.Stat(l.Lower + "/" + name); err != nil || info.Mode()&^fs.ModeDir != want {
				t.Errorf("%s: %v, %v; want %v", name, info.Mode(), err, want)
			}
		}
	})
}

func TestRootAppliesAsTheDirectoriesOwner(t *testing.T) {
	testenv.Root(t)
	l := overlay(t, files{"f": "1"}, files{"f": "2", "d/n": "2", "l": link + "f"})
	it.Must(t, errors.Join(os.Chown(l.Lower, 1234, 1235), os.Chown(l.Lower+"/f", 7, 8)))
	l.open()
	it.Must(t, l.scan().Apply(t.Context(), Options{}))
	for name, uid := range map[string]uint32{"f": 7, "d": 1234, "d/n": 1234, "l": 1234} {
		var st syscall.Stat_t
		if err := syscall.Lstat(l.Lower+"/"+name, &st); err != nil || st.Uid != uid || st.Gid != uid+1 {
			t.Errorf("%s belongs to %d:%d, %v", name, st.Uid, st.Gid, err)
		}
	}
}

func TestFailedApplyChangesNothing(t *testing.T) {
	it.InMountNamespace(t, func(t *testing.T) {
		l, before := overlay(t, nil, files{"a": "2", "b": whiteout, "c": strings.Repeat("x", 2<<20)}), files{"a": "1", "b": "1"}
		it.Must(t, syscall.Mount("tmpfs", l.Lower, "tmpfs", 0, "size=1m"))
		defer func() { it.Must(t, syscall.Unmount(l.Lower, syscall.MNT_DETACH)) }()
		put(t, l.Lower, before)
		l.open()
		set := l.scan()
		if err := set.Apply(t.Context(), Options{}); !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("a full disk: %v", err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if err := set.Apply(ctx, Options{Only: []string{"a", "b"}}); !errors.Is(err, context.Canceled) {
			t.Errorf("canceled: %v", err)
		}
		holds(t, l.Lower, before)
	})
}

func TestMountsInTheWorkspaceAreLeftAlone(t *testing.T) {
	it.InMountNamespace(t, func(t *testing.T) {
		l := overlay(t, files{"gone/": "", "used/": ""}, files{"gone": whiteout, "used/new": "2"})
		for _, name := range []string{"/gone", "/used"} {
			it.Must(t, syscall.Mount("tmpfs", l.Lower+name, "tmpfs", 0, "mode=755"))
			defer func() { it.Must(t, syscall.Unmount(l.Lower+name, syscall.MNT_DETACH)) }()
		}
		put(t, l.Lower, files{"gone/unseen": "1"})
		l.open()
		set := l.scan()
		lists(t, set, Options{}, "deleted gone", "added used/new")
		conflicts(t, set.Apply(t.Context(), Options{}), "gone", "used/new")
		holds(t, l.Lower, files{"gone/unseen": "1", "used/": ""})
	})
}

func TestScanWhileTheUpperChanges(t *testing.T) {
	outside := t.TempDir()
	put(t, outside, files{"f": "secret"})
	l := overlay(t, nil, nil)
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for x := l.Upper + "/x"; ctx.Err() == nil; {
			_ = errors.Join(os.Mkdir(x, 0o755), os.WriteFile(x+"/f", []byte("own"), 0o644), os.RemoveAll(x),
				os.Symlink(outside, x), os.Remove(x), os.Symlink(outside+"/f", x), os.Remove(x), syscall.Mkfifo(x, 0o644), os.Remove(x))
		}
	}()
	defer func() { stop(); <-stopped }()
	for range 500 {
		var patch strings.Builder
		if set, err := Scan(ctx, l.Source); err != nil && !strings.Contains(err.Error(), "keeps changing") {
			t.Fatal(err)
		} else if err == nil && (set.Diff(&patch, Options{}) != nil || strings.Contains(patch.String(), "secret")) {
			t.Fatal(patch.String())
		}
	}
}
