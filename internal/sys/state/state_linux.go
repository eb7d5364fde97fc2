package state

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/flock"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/shortage"
)

var locks sync.Map // directory made by New → *flock.Lock

// removePatience is how long Remove retries after a shortage of descriptors.
const removePatience = time.Minute

// defaultBase picks the default base directory. It prefers a file system that can hold
// an overlay's upper layer, which NFS and a container's own overlay root cannot. But it does
// not leave those for a small tmpfs, such as Docker's /dev/shm.
func defaultBase() (string, error) {
	fallback := ""
	for _, dir := range []string{"/var/tmp", os.TempDir(), "/dev/shm"} {
		fs, ok := usable(dir)
		if !ok {
			continue
		}
		if holdsUppers(&fs) && (fallback == "" || !cramped(&fs)) {
			return dir, nil
		}
		if fallback == "" {
			fallback = dir
		}
	}
	if fallback == "" {
		return "", errNoBase()
	}
	return fallback, nil
}

// usable reports whether dir can be a base, and describes its file system.
func usable(dir string) (fs unix.Statfs_t, ok bool) {
	var st unix.Stat_t
	if unix.Stat(dir, &st) != nil || unix.Statfs(dir, &fs) != nil || unix.Access(dir, unix.W_OK|unix.X_OK) != nil {
		return fs, false
	}
	// Without the sticky bit, any user could replace a directory in a world-writable one.
	return fs, st.Mode&0o002 == 0 || st.Mode&unix.S_ISVTX != 0
}

func errNoBase() error {
	return fmt.Errorf("neither /var/tmp nor the temporary directory is writable; name another with %s", spec.WithStateDir)
}

// New makes an empty directory of mode 0700, which lasts until Remove or until a
// sweep after this process has died.
func (r *Root) New() (string, error) { return r.newAt(orphan(r.base, shortLen)) }

// newAt is New, and tries the path dir first.
func (r *Root) newAt(dir string) (string, error) {
	for ; ; dir = orphan(r.base, shortLen) {
		err := os.Mkdir(dir, 0o700)
		if errors.Is(err, os.ErrExist) {
			continue
		}
		if err != nil {
			return "", fmt.Errorf("state directory: %w", err)
		}
		held, err := lock(dir)
		if err == nil {
			locks.Store(dir, held)
			return dir, nil
		}
		// Another process's sweep may have locked the new directory first. That sweep
		// removes it, so try another name.
		if !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EWOULDBLOCK) {
			os.Remove(dir)
			return "", fmt.Errorf("state directory: lock %s: %w", dir, err)
		}
	}
}

func lock(dir string) (*flock.Lock, error) {
	return flock.TryPath(dir, unix.O_DIRECTORY|unix.O_NOFOLLOW, flock.Exclusive)
}

// unlock gives up the lock that New took, if it did.
func unlock(dir string) {
	if held, ok := locks.LoadAndDelete(dir); ok {
		held.(*flock.Lock).Release()
	}
}

// Remove removes a state directory, in which a sandbox with the id map m may have left
// anything. What it cannot remove is left to a later sweep.
//
// Removal needs a few file descriptors. If the process has none to spare, Remove returns
// that error and keeps trying in the background. A process sweeps a base only once, so
// the directory would otherwise stay for as long as it runs.
func Remove(dir string, m ids.Map) error {
	remove := func() error {
		agent := owner.New(m)
		defer agent.Close()
		return agent.RemoveAll(dir)
	}
	err := remove()
	unlock(dir)
	if shortage.Is(err) {
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), removePatience)
			defer cancel()
			_ = shortage.Persist(ctx, remove)
		}()
	}
	return err
}

// Sweep removes the directories in base that this user's dead processes left. It
// creates nothing, and leaves what it cannot remove.
func Sweep(base string) {
	r, err := At(base)
	if err != nil {
		return
	}
	fd, err := unix.Open(r.base, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	var dirs []string
	links := map[string]string{} // by the directory that they keep
	_ = owner.Names(fd, func(name string) error {
		if Sweeps(name) {
			dirs = append(dirs, name)
		} else if target, ok := keptBy(r.base, name); ok {
			links[target] = filepath.Join(r.base, name)
		}
		return nil
	})
	for _, name := range dirs {
		sweepOne(filepath.Join(r.base, name), links[name])
	}
}

func sweepOne(dir, link string) {
	held, err := lock(dir)
	if err != nil {
		return
	}
	defer held.Release()
	m := ids.For(0, 0, true)
	if _, mapped := m.UIDs.ToInside(held.Stat.Uid); mapped || int(held.Stat.Uid) == os.Geteuid() {
		_ = removeUnlessKept(dir, m, link)
	}
}

// TempFile returns an open, unlinked file on the file system of base, which has the same
// meaning as in Open.
func TempFile(base string) (*os.File, error) {
	r, err := At(base)
	if err != nil {
		return nil, err
	}
	if f, err := os.OpenFile(r.base, os.O_RDWR|os.O_EXCL|unix.O_TMPFILE, 0o600); err == nil {
		return f, nil
	}
	// Not every file system has O_TMPFILE.
	f, err := os.OpenFile(Orphan(r.base), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		os.Remove(f.Name())
	}
	return f, err
}
