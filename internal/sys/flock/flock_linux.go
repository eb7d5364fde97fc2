package flock

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// Mode says whether others may hold the lock at the same time.
type Mode int

// Any number of Shared locks can coexist. An Exclusive lock excludes all others.
const (
	Shared    Mode = unix.LOCK_SH
	Exclusive Mode = unix.LOCK_EX
)

// Try locks an open file without waiting. It returns EWOULDBLOCK if a
// conflicting lock is held. The descriptor must not have O_PATH.
func Try(fd int, mode Mode) error { return unix.Flock(fd, int(mode)|unix.LOCK_NB) }

// Wait is like [Try], but waits for the lock until ctx ends.
func Wait(ctx context.Context, fd int, mode Mode) error {
	return poll(ctx, func() error { return Try(fd, mode) })
}

// Release unlocks fd and closes it. Closing alone would leave the lock held for
// as long as a child that has just been forked has its copy of the descriptor.
func Release(fd int) {
	_ = unix.Flock(fd, unix.LOCK_UN)
	unix.Close(fd)
}

// Lock is a held lock on the file that a path led to.
type Lock struct {
	FD   int         // open for reading until Release
	Stat unix.Stat_t // taken just after locking
}

// Release gives up the lock. Call it only once.
func (l *Lock) Release() { Release(l.FD) }

// TryPath opens path for reading and locks it, as [Try] does. flags adds open(2)
// flags, such as O_DIRECTORY or O_CREAT, which creates a file of mode 0600.
// Errors are bare errnos.
//
// A holder may remove or rename the file before it releases the lock. TryPath
// therefore checks that path still leads to the file that it has locked, and
// otherwise opens path again.
func TryPath(path string, flags int, mode Mode) (*Lock, error) {
	for {
		fd, err := unix.Open(path, flags|unix.O_RDONLY|unix.O_CLOEXEC, 0o600)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return nil, err
		}
		l := &Lock{FD: fd}
		current, err := l.lockAndVerify(path, mode)
		if current {
			return l, nil
		}
		l.Release()
		if err != nil {
			return nil, err
		}
	}
}

// lockAndVerify takes the lock, and reports whether path still leads to l's file.
func (l *Lock) lockAndVerify(path string, mode Mode) (bool, error) {
	if err := Try(l.FD, mode); err != nil {
		return false, err
	}
	if err := unix.Fstat(l.FD, &l.Stat); err != nil {
		return false, err
	}
	var named unix.Stat_t
	err := unix.Stat(path, &named)
	if errors.Is(err, unix.ENOENT) {
		return false, nil
	}
	return err == nil && named.Dev == l.Stat.Dev && named.Ino == l.Stat.Ino, err
}

// WaitPath is like [TryPath], but waits for the lock until ctx ends.
func WaitPath(ctx context.Context, path string, flags int, mode Mode) (*Lock, error) {
	var l *Lock
	err := poll(ctx, func() (err error) {
		l, err = TryPath(path, flags, mode)
		return err
	})
	return l, err
}

// poll calls try until the lock is no longer busy, or returns ctx's error.
func poll(ctx context.Context, try func() error) error {
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		if err := try(); !errors.Is(err, unix.EWOULDBLOCK) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
