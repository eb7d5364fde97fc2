package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/flock"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// lockDir locks a directory until unlock is called or this process dies.
func lockDir(ctx context.Context, dir string) (unlock func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, lockPatience, errInUse)
	defer cancel()
	held, err := flock.WaitPath(ctx, dir, unix.O_DIRECTORY|unix.O_NOFOLLOW, flock.Exclusive)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, &fs.PathError{Op: "lock", Path: dir, Err: err}
	case int(held.Stat.Uid) != os.Geteuid():
		held.Release()
		return nil, fmt.Errorf("%s belongs to user %d; each user needs an XDG_STATE_HOME of their own", dir, held.Stat.Uid)
	}
	return held.Release, nil
}

func isLocked(dir string) bool {
	held, err := flock.TryPath(dir, unix.O_DIRECTORY|unix.O_NOFOLLOW, flock.Shared)
	if err == nil {
		held.Release()
	}
	return errors.Is(err, unix.EWOULDBLOCK)
}

// removeTree removes a directory in which a sandbox may have left files of any mode
// and any mapped owner. It renames the directory first, so that an interrupted removal
// leaves no half of it in place. The next removal beside it finishes that work.
func removeTree(dir string) error {
	parent := filepath.Dir(dir)
	state.Sweep(parent)
	doomed := state.Orphan(parent)
	if err := os.Rename(dir, doomed); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return state.Remove(doomed, ids.For(0, 0, true))
}
