package changes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestIntoTheWorkspaceItselfSeesConflicts(t *testing.T) {
	l := overlay(t, files{"f": "1"}, files{"f": "2"})
	put(t, l.Lower, files{"f": "host"})
	conflicts(t, l.scan().Apply(t.Context(), Options{Into: new(l.Lower + "/.")}), "f")
	holds(t, l.Lower, files{"f": "host"})
}

func TestHostsModeOfADirectoryIsNotUndone(t *testing.T) {
	l := overlay(t, files{"d/": ""}, files{"d/new": "2"})
	it.Must(t, os.Chmod(l.Lower+"/d", 0o700))
	conflicts(t, l.scan().Apply(t.Context(), Options{}), "d")
	it.Must(t, l.scan().Apply(t.Context(), Options{Only: []string{"d/new"}}))
	conflicts(t, l.scan().Apply(t.Context(), Options{}), "d")
}

// A chmod -R copies a FIFO or a socket to the upper layer.
func TestCopiedFIFOIsNoDeletion(t *testing.T) {
	lists(t, overlay(t, files{"pipe": fifo, "gone": fifo}, files{"pipe": fifo, "gone": whiteout}).scan(), Options{}, "deleted gone")
}

func TestOfTwoAppliesAtOnceOneConflicts(t *testing.T) {
	testenv.Slow(t)
	lower, uppers := files{}, [2]files{{}, {}}
	for i := range 40 {
		name := fmt.Sprint(i)
		lower[name], uppers[0][name], uppers[1][name] = "old", "first", "second"
	}
	for range 5 {
		l, other := overlay(t, lower, uppers[0]), overlay(t, nil, uppers[1])
		other.Lower, other.Target = l.Lower, l.Lower
		var errs [2]error
		var wg sync.WaitGroup
		for i, set := range []*Set{l.scan(), other.scan()} {
			wg.Go(func() { errs[i] = set.Apply(t.Context(), Options{}) })
		}
		wg.Wait()
		winner := map[bool]int{true: 0, false: 1}[errs[0] == nil]
		if _, ok := errors.AsType[*ConflictError](errs[1-winner]); !ok || errs[winner] != nil {
			t.Fatalf("got %v", errs)
		}
		holds(t, l.Lower, uppers[winner])
	}
}

func TestApplyWaitsItsTurn(t *testing.T) {
	l := overlay(t, files{"f": "1"}, files{"f": "2"})
	held, err := os.Open(l.Lower)
	it.Must(t, err)
	it.Must(t, unix.Flock(int(held.Fd()), unix.LOCK_EX))
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := l.scan().Apply(ctx, Options{}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	holds(t, l.Lower, files{"f": "1"})
	it.Must(t, errors.Join(held.Close(), l.scan().Apply(t.Context(), Options{})))
}

func TestDirectoryThatRefusesWritesStopsApplyFirst(t *testing.T) {
	it.InMountNamespace(t, func(t *testing.T) {
		before := files{"moved": "1", "theirs/f": "1"}
		l := overlay(t, before, files{"moved": whiteout, "theirs/moved": "1"})
		l.Map, l.Since = ids.Map{}, time.Time{}
		set := l.scan()
		it.Must(t, errors.Join(os.Chown(l.Lower, 1234, 1234), os.Chmod(l.Lower+"/..", 0o755), os.Chmod(l.Lower+"/../..", 0o755)))
		it.Must(t, syscall.Seteuid(1234))
		err := set.Apply(t.Context(), Options{})
		it.Must(t, syscall.Seteuid(0))
		if !errors.Is(err, os.ErrPermission) || !strings.Contains(err.Error(), "nothing was applied") {
			t.Errorf("got %v", err)
		}
		holds(t, l.Lower, before)
	})
}

func TestBadOptionsApplyNothing(t *testing.T) {
	l := overlay(t, nil, files{"f": "2"})
	for _, name := range []string{"", l.Lower + "/f", "../f"} {
		set, o := l.scan(), Options{Only: []string{name}}
		if set.Apply(t.Context(), o) == nil || set.Diff(new(strings.Builder), o) == nil {
			t.Errorf("took %q", name)
		}
		lists(t, set, o)
	}
	if l.scan().Apply(t.Context(), Options{Into: new("")}) == nil {
		t.Error("took an empty Into")
	}
	holds(t, l.Lower, files{})
}
