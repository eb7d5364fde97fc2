//go:build !linux

package main

import (
	"context"
	"errors"
	"os"

	"github.com/sandbox/sandbox/internal/sys/lockdir"
)

// The functions in this file are documented in their versions for Linux.

func lockDir(ctx context.Context, dir string) (unlock func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, lockPatience, errInUse)
	defer cancel()
	unlock, err = lockdir.WaitDir(ctx, dir)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, context.Cause(ctx)
	} else if err != nil {
		return nil, err
	}
	// The last holder may have removed the directory.
	if _, err := os.Lstat(dir); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

func isLocked(dir string) bool {
	unlock, err := lockdir.TryDir(dir, false)
	if err == nil {
		unlock()
	}
	return errors.Is(err, lockdir.ErrLocked)
}

func removeTree(dir string) error { return lockdir.Remove(dir) }
