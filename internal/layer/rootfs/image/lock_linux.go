package image

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// dirLock is a lock on a folder. The kernel drops it when its holder dies.
type dirLock struct {
	fd   int
	stat unix.Stat_t
}

// lockDir waits for the lock unless how has LOCK_NB. A folder that was moved
// away meanwhile does not count.
func lockDir(ctx context.Context, dir string, how int) (*dirLock, error) {
	for wait := time.Millisecond; ; wait = min(2*wait, 100*time.Millisecond) {
		fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, err
		}
		l := &dirLock{fd: fd}
		err = unix.Flock(fd, how|unix.LOCK_NB)
		var now unix.Stat_t
		if err == nil && unix.Fstat(fd, &l.stat) == nil && unix.Stat(dir, &now) == nil && now.Ino == l.stat.Ino {
			return l, nil
		}
		l.release()
		if err != nil && (how&unix.LOCK_NB != 0 || !errors.Is(err, unix.EWOULDBLOCK)) {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(wait):
		}
	}
}

func (l *dirLock) mine() bool { return int(l.stat.Uid) == os.Geteuid() }

func (l *dirLock) release() {
	// Closing is not enough while a forked child has a copy of the descriptor.
	_ = unix.Flock(l.fd, unix.LOCK_UN)
	unix.Close(l.fd)
}
