package changes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/commits"
	"github.com/sandbox/sandbox/internal/sys/nofollow"
)

const (
	// ownLock is the content of our lock files, which tells them from git's.
	ownLock = "sandbox lock 1\n"
	// gitLockPatience outlasts the git status that an editor runs in the background.
	gitLockPatience = time.Second
	maxLockList     = 64 << 20
)

// gitLocks keeps the host's git from changing refs and the index during a transaction. To
// lock a file, git creates another whose name ends in ".lock".
//
// The locks are listed in a file of the git directory, so that the next Apply can release
// them after a crash. No command can write that file, so it also shows that an interrupted
// transaction which writes there is genuine.
type gitLocks struct {
	host destination
	dir  string // the git directory in host, or "" for none
}

// gitLocksIn returns the locks of the git directory inside the workspace top.
func gitLocksIn(host destination, top string) *gitLocks {
	_, common, _ := commits.Locate(top)
	return &gitLocks{host, dirWithin(top, common)}
}

// list returns the path of the list. Only the holder of host's lock may use it, so there is
// one for each directory that host can be.
func (l *gitLocks) list() string {
	if l.dir == "." {
		return "sandbox-commits"
	}
	return l.dir + "/sandbox-apply"
}

func (l *gitLocks) held() bool {
	return l.dir != "" && strings.HasPrefix(string(l.host.readFile(l.list(), maxLockList)), ownLock)
}

// take locks files of the git directory. The caller must call release, even after an error.
func (l *gitLocks) take(ctx context.Context, names []string) error {
	if err := l.host.create(l.list(), ownLock+strings.Join(names, "\n")); err != nil {
		return fmt.Errorf("%q: %w", l.list(), err)
	}
	deadline := time.Now().Add(gitLockPatience)
	for _, name := range names {
		lock := path.Join(l.dir, name+".lock")
		err := l.host.create(lock, ownLock)
		for errors.Is(err, fs.ErrExist) && time.Now().Before(deadline) && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
			err = l.host.create(lock, ownLock)
		}
		switch {
		case errors.Is(err, fs.ErrExist):
			return cmp.Or(ctx.Err(), fmt.Errorf("%q: %w; wait for the host's git to finish, or remove that file if none is running", lock, err))
		case nofollow.Gone(err), errors.Is(err, syscall.ELOOP):
			// The transaction creates the directory, and fails if git gets there first.
		case err != nil:
			return fmt.Errorf("%q: %w", lock, err)
		}
	}
	return nil
}

// release removes the locks that this or an interrupted transaction took. If it cannot,
// git names the file that is in its way.
func (l *gitLocks) release() {
	if l.dir == "" {
		return
	}
	names, _ := strings.CutPrefix(string(l.host.readFile(l.list(), maxLockList)), ownLock)
	for name := range strings.SplitSeq(names, "\n") {
		lock := path.Join(l.dir, name+".lock")
		if filepath.IsLocal(name) && string(l.host.readFile(lock, int64(len(ownLock)))) == ownLock {
			l.host.remove(lock)
		}
	}
	l.host.remove(l.list())
}
