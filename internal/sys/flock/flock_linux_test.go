package flock

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
)

func hold(t *testing.T, dir string, mode Mode) *Lock {
	t.Helper()
	l, err := TryPath(dir, unix.O_DIRECTORY, mode)
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func TestOnlySharedLocksCoexist(t *testing.T) {
	dir := t.TempDir()
	for _, first := range []Mode{Shared, Exclusive} {
		for _, second := range []Mode{Shared, Exclusive} {
			var want error
			if first == Exclusive || second == Exclusive {
				want = unix.EWOULDBLOCK
			}
			held := hold(t, dir, first)
			l, err := TryPath(dir, unix.O_DIRECTORY, second)
			if !errors.Is(err, want) {
				t.Errorf("mode %d after %d: got %v, want %v", second, first, err, want)
			}
			if err == nil {
				l.Release()
			}
			held.Release()
		}
	}
}

func TestReleaseUnlocksCopiesOfTheDescriptor(t *testing.T) {
	dir := t.TempDir()
	l := hold(t, dir, Exclusive)
	copied, err := unix.Dup(l.FD)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(copied)
	l.Release()
	hold(t, dir, Exclusive).Release()
}

func TestWaitEndsWithItsContext(t *testing.T) {
	dir := t.TempDir()
	defer hold(t, dir, Shared).Release()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := WaitPath(ctx, dir, unix.O_DIRECTORY, Exclusive); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestHoldersThatRemoveTheFileStillExcludeEachOther(t *testing.T) {
	path := t.TempDir() + "/lock"
	var holders atomic.Int32
	var wg sync.WaitGroup
	for range 8 {
		wg.Go(func() {
			for range 200 {
				l, err := WaitPath(t.Context(), path, unix.O_CREAT, Exclusive)
				if err != nil {
					t.Error(err)
					return
				}
				if n := holders.Add(1); n != 1 {
					t.Errorf("%d holders", n)
				}
				if _, err := os.Stat(path); err != nil {
					t.Errorf("the locked file has no name: %v", err)
				}
				holders.Add(-1)
				_ = os.Remove(path)
				l.Release()
			}
		})
	}
	wg.Wait()
}
