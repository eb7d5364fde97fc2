// Package lockdir keeps state directories, and locks directories, on systems other than Linux. It is plain Go,
// so its tests run on Linux too.
//
// Windows cannot lock a directory, nor remove one that holds an open file. So the lock
// of a state directory is a file beside it. The system drops a lock when its holder dies, and
// a directory whose lock is free is therefore an orphan.
package lockdir

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
)

const (
	lockSuffix = ".lock"
	// keptMark is the file that marks its directory as kept.
	keptMark = "kept"
)

// ErrLocked says that another holder has the lock.
var ErrLocked = errors.New("it is locked")

var held sync.Map // directory made by Make → its release function

// TryDir locks any directory without writing to it. It returns ErrLocked rather than wait.
func TryDir(dir string, exclusive bool) (release func(), err error) {
	lock, err := lockOf(dir)
	if err != nil {
		return nil, err
	}
	if exclusive {
		return try(lock, lock.TryLock)
	}
	return try(lock, lock.TryRLock)
}

// WaitDir takes the exclusive lock of TryDir, and waits for it until ctx ends.
func WaitDir(ctx context.Context, dir string) (release func(), err error) {
	lock, err := lockOf(dir)
	if err != nil {
		return nil, err
	}
	return try(lock, func() (bool, error) { return lock.TryLockContext(ctx, 20*time.Millisecond) })
}

// lockOf returns a directory's lock. On Windows that is a file in the user's temporary
// directory, named after the path.
func lockOf(dir string) (*flock.Flock, error) {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil || runtime.GOOS != "windows" {
		return flock.New(dir, flock.SetFlag(os.O_RDONLY)), err
	}
	locks := filepath.Join(os.TempDir(), "sandbox-locks")
	name := fmt.Sprintf("%x", sha256.Sum256([]byte(strings.ToLower(dir))))
	return flock.New(filepath.Join(locks, name)), os.MkdirAll(locks, 0o700)
}

// tryFile locks a file, which it creates if need be.
func tryFile(file string) (release func(), err error) {
	lock := flock.New(file)
	return try(lock, lock.TryLock)
}

func try(lock *flock.Flock, take func() (bool, error)) (release func(), err error) {
	ok, err := take()
	if err != nil {
		return nil, err
	}
	if !ok {
		return nil, ErrLocked
	}
	return func() { _ = lock.Unlock() }, nil
}

// Make creates a directory that lasts until Remove, or until a Sweep after this process
// has died. It returns ErrLocked if a Sweep got in between; try another name then.
func Make(dir string) error {
	release, err := tryFile(dir + lockSuffix)
	if err != nil {
		return err
	}
	if _, err := os.Lstat(dir + lockSuffix); errors.Is(err, fs.ErrNotExist) {
		release()
		return ErrLocked
	}
	held.Store(dir, release)
	if err := os.Mkdir(dir, 0o700); err != nil {
		Abandon(dir)
		return err
	}
	return nil
}

// Abandon gives up a directory from Make without removing it. No Sweep removes it later.
func Abandon(dir string) {
	if release, ok := held.LoadAndDelete(dir); ok {
		unlock(dir, release.(func()))
	}
}

// unlock removes the lock file while it is still locked, where the system allows that.
func unlock(dir string, release func()) {
	err := os.Remove(dir + lockSuffix)
	release()
	if err != nil {
		_ = os.Remove(dir + lockSuffix)
	}
}

// Remove removes a tree, and its lock if Make made it. What it cannot remove is left to
// a later Sweep.
func Remove(dir string) error {
	err := removeAll(dir)
	if err == nil {
		Abandon(dir)
	} else if release, ok := held.LoadAndDelete(dir); ok {
		release.(func())()
	}
	return err
}

// removeAll is os.RemoveAll for a tree that may have read-only directories, as Go's
// module cache does.
func removeAll(dir string) error {
	if err := os.RemoveAll(dir); err == nil {
		return nil
	}
	// WalkDir visits a directory before it reads it, and follows no symlink.
	_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = os.Chmod(name, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}

// Keep makes Sweep spare a directory, until Unkeep.
func Keep(dir string) error { return os.WriteFile(filepath.Join(dir, keptMark), nil, 0o600) }

// Unkeep undoes Keep.
func Unkeep(dir string) error { return os.Remove(filepath.Join(dir, keptMark)) }

// Sweep removes the directories in base that dead processes left, among those whose
// names ours accepts.
func Sweep(base string, ours func(name string) bool) {
	entries, _ := os.ReadDir(base)
	for _, entry := range entries {
		name, isLock := strings.CutSuffix(entry.Name(), lockSuffix)
		if !isLock || !ours(name) {
			continue
		}
		dir := filepath.Join(base, name)
		release, err := tryFile(dir + lockSuffix)
		if err != nil {
			continue
		}
		if _, err := os.Lstat(filepath.Join(dir, keptMark)); err == nil || removeAll(dir) == nil {
			unlock(dir, release)
		} else {
			release()
		}
	}
}
