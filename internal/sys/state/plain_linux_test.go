package state_test

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestPlainBaseIsRoomyAndExecutable(t *testing.T) {
	testenv.Root(t)
	type mount struct {
		flags uintptr
		size  string
	}
	large, small, noexec, readOnly := mount{0, "2g"}, mount{0, "64m"}, mount{unix.MS_NOEXEC, "2g"}, mount{unix.MS_RDONLY, "2g"}
	const cache = "/dev/shm/cache"
	t.Setenv("TMPDIR", "/tmp")
	t.Setenv("XDG_CACHE_HOME", cache)
	for name, c := range map[string]struct {
		varTmp, cache, tmp mount
		granted            bool
		want               string
	}{
		"usual":           {large, large, large, false, "/var/tmp"},
		"hardened":        {noexec, large, noexec, false, cache},
		"small":           {small, large, large, false, cache},
		"cache granted":   {noexec, large, large, true, "/tmp"},
		"read-only root":  {readOnly, readOnly, small, false, "/tmp"},
		"nothing is good": {noexec, readOnly, noexec, false, "/var/tmp"},
	} {
		t.Run(name, func(t *testing.T) {
			runtime.LockOSThread() // for good, so that the mounts end with the thread
			it.Must(t, unix.Unshare(unix.CLONE_NEWNS))
			it.Must(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
			tmpfs := func(dir string, m mount) error { return unix.Mount("tmpfs", dir, "tmpfs", m.flags, "size="+m.size) }
			it.Must(t, errors.Join(tmpfs("/dev/shm", mount{unix.MS_NOEXEC, "64m"}), os.Mkdir(cache, 0o700),
				tmpfs(cache, c.cache), tmpfs("/var/tmp", c.varTmp), tmpfs("/tmp", c.tmp)))
			if got, err := state.PlainBase(func(string) bool { return c.granted }); got != c.want || err != nil {
				t.Errorf("got %s, %v; want %s", got, err, c.want)
			}
		})
	}
}

func TestInUseSeesOnlyTheLiving(t *testing.T) {
	base := t.TempDir()
	it.Must(t, errors.Join(os.Mkdir(state.Orphan(base), 0o700), os.Mkdir(base+"/.sandbox-0-settings", 0o700)))
	if got := state.InUse(base); got != "" {
		t.Errorf("got %s", got)
	}
	dir := newDir(t, base)
	if got := state.InUse(base); got != dir {
		t.Errorf("got %q, want %s", got, dir)
	}
	it.Must(t, state.Remove(dir, ids.Map{}))
}

func TestAliasIsStableAndNeverShared(t *testing.T) {
	target := t.TempDir()
	alias := func() string {
		link, err := state.Alias(target)
		if got, _ := os.Readlink(link); got != target || err != nil {
			t.Fatalf("%s leads to %q: %v", link, got, err)
		}
		return link
	}
	remove := func(link string) { it.Must(t, state.Remove(filepath.Dir(link), ids.Map{})) }
	// Another process's sweep may take a new directory, and Alias then picks a random name.
	for range 10 {
		first, second := alias(), alias()
		remove(first)
		remove(second)
		again := alias()
		remove(again)
		if second == first {
			t.Fatalf("two aliases are at %s", first)
		}
		if again == first {
			return
		}
	}
	t.Error("the same target never got the same alias")
}
