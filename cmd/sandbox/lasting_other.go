//go:build !linux

package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/sandbox/sandbox/internal/sys/lockdir"
)

// The functions in this file are documented in their versions for Linux.

// lockFile lies beside the directory, which Windows could not remove with an open file
// in it. It is never removed, since another process may be about to lock it.
func lockFile(dir string) string {
	return filepath.Join(filepath.Dir(dir), "."+filepath.Base(dir)+".lock")
}

func lockDir(ctx context.Context, dir string) (unlock func(), err error) {
	if _, err := os.Lstat(dir); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, lockPatience, errInUse)
	defer cancel()
	unlock, err = lockdir.Lock(ctx, lockFile(dir))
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
	unlock, err := lockdir.TryLock(lockFile(dir))
	if err == nil {
		unlock()
	}
	return errors.Is(err, lockdir.ErrLocked)
}

func removeTree(dir string) error { return lockdir.Remove(dir) }
