//go:build !linux

package changes

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/lockdir"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// The names in this file are documented in their versions for Linux. Elsewhere every Set is
// of a copy, and Portable.

type status struct{}

func openNative(string, ids.Map) (hostTree, func(), error)      { return nil, nil, spec.ErrUnsupported }
func (*Set) applyNative(context.Context, string, Options) error { return spec.ErrUnsupported }

// AwaitFileClock outwaits the 15.6 ms tick of Windows, since it cannot read the files' clock.
func AwaitFileClock(since time.Time) { time.Sleep(time.Until(since.Add(20 * time.Millisecond))) }

func HoldStill(ctx context.Context, dir string) (release func(), err error) {
	return lockApplies(ctx, dir)
}

func lockApplies(ctx context.Context, dir string) (release func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, lockPatience, errLockHeld)
	defer cancel()
	if release, err = lockdir.WaitDir(ctx, dir); err != nil {
		return nil, fmt.Errorf("lock %s: %w", dir, cmp.Or(context.Cause(ctx), err))
	}
	return release, nil
}

func Prepare(_ context.Context, dir, _ string) (Recovery, error) {
	state.Sweep(dir)
	_, err := os.Stat(dir)
	return Recovery{}, err
}

func extract(ctx context.Context, dir string, files []looseFile) error {
	return extractPlain(ctx, dir, files)
}
