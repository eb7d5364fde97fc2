package changes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"sync"

	"golang.org/x/sys/unix"
)

// stageAll writes every new version to the staging directory, and to the disk.
func (a *applier) stageAll(ctx context.Context) error {
	names := stagedNames{}
	for i := range a.steps {
		st := &a.steps[i]
		err := cmp.Or(ctx.Err(), a.permitted(st))
		if err == nil && st.puts() {
			st.staged = names.next(i, st.path, st.want.isDir())
			err = write(func() error { return a.stage(ctx, st) })
		}
		if err != nil {
			return fmt.Errorf("%q: %w", st.path, err)
		}
	}
	return write(func() error { return a.syncs.wait(ctx, a.staging.fds[0]) })
}

func (a *applier) stage(ctx context.Context, st *step) error {
	uid, gid, inherited := a.ownerFor(st)
	dir, err := a.staging.dir(path.Dir(st.staged))
	if err != nil {
		return err
	}
	name := path.Base(st.staged)
	f, err := a.content.create(ctx, dir, name, st.want)
	if err != nil {
		return err
	}
	err = unlessRefused(unix.Fchownat(dir, name, uid, gid, unix.AT_SYMLINK_NOFOLLOW))
	if f == nil {
		return err
	}
	mode := st.want.mode & 0o7777
	if st.want.isDir() {
		mode |= inherited | 0o700
	}
	err = cmp.Or(err, unix.Fchmod(int(f.Fd()), mode))
	return cmp.Or(err, a.syncs.syncAndClose(f))
}

// create creates a version in dir, accessible only to its owner. It returns the open
// file, or nil for a symlink.
func (s *spool) create(ctx context.Context, dir int, name string, v version) (*os.File, error) {
	if v.isLink() {
		target, err := s.read(v)
		if err != nil {
			return nil, err
		}
		return nil, unix.Symlinkat(string(target), dir, name)
	}
	flags := unix.O_WRONLY | unix.O_CREAT | unix.O_EXCL
	if v.isDir() {
		if err := unix.Mkdirat(dir, name, 0o700); err != nil {
			return nil, err
		}
		flags = unix.O_RDONLY | unix.O_DIRECTORY
	}
	fd, err := unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600|v.mode&0o100)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), name)
	if err := s.writeTo(ctx, f, v); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// syncer flushes staged files to disk before they are renamed, so that a power cut
// cannot leave an empty file in place of the old one.
type syncer struct {
	count   int
	slots   chan struct{}
	running sync.WaitGroup
	once    sync.Once
	err     error
}

const (
	// Syncs that run side by side share the disk's flushes.
	parallelSyncs = 16
	// Past maxSyncs files, one sync of the file system costs less than one each,
	// although it also waits for whatever else was written there.
	maxSyncs = 1000
)

func (s *syncer) start(sync func() error) {
	s.running.Go(func() {
		if err := sync(); err != nil {
			s.once.Do(func() { s.err = err })
		}
	})
}

func (s *syncer) syncAndClose(f *os.File) error {
	s.count++
	if s.count > maxSyncs {
		return f.Close()
	}
	if s.slots == nil {
		s.slots = make(chan struct{}, parallelSyncs)
	}
	s.slots <- struct{}{}
	s.start(func() error {
		defer func() { <-s.slots }()
		return cmp.Or(unlessUnsupported(f.Sync()), f.Close())
	})
	return nil
}

// wait returns when all the files are on disk. dir is any directory on their file
// system. A sync cannot be interrupted, so if ctx ends it is left to finish in the
// background.
func (s *syncer) wait(ctx context.Context, dir int) error {
	if s.count > maxSyncs {
		fd, err := unix.FcntlInt(uintptr(dir), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			return err
		}
		s.start(func() error { return cmp.Or(unix.Syncfs(fd), unix.Close(fd)) })
	}
	done := make(chan struct{})
	go func() {
		s.running.Wait()
		close(done)
	}()
	select {
	case <-done:
		return s.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// unlessUnsupported ignores the error of a file system that cannot sync a directory.
func unlessUnsupported(err error) error {
	if errors.Is(err, unix.EINVAL) {
		return nil
	}
	return err
}
