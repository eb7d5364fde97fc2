package changes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/layers"
	"github.com/sandbox/sandbox/internal/sys/flock"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// tree gives access to the paths beneath a directory, without following symlinks or
// entering mounts. It keeps the directories of the last path open, which makes visits in
// sorted order cheap.
type tree struct {
	agent *owner.Agent
	fds   []int // the top, then one for each of names
	names []string
	// findWriters makes look say whether a file is open for writing.
	findWriters bool
}

func openTree(agent *owner.Agent, dir, inside string) (*tree, error) {
	fd, err := unix.Open(dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil && inside != "" {
		root := fd
		defer unix.Close(root)
		how := unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT}
		for err = unix.EAGAIN; errors.Is(err, unix.EAGAIN); {
			fd, err = unix.Openat2(root, inside, &how)
		}
		if errors.Is(err, unix.EACCES) {
			// The caller may not search a directory on the way. The agent can, but it
			// follows no symlinks.
			t := &tree{agent: agent, fds: []int{root}}
			defer t.keep(0)
			fd, err = t.dir(path.Join(".", inside))
			if err == nil {
				fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
			}
		}
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path.Join(dir, inside), Err: err}
	}
	return &tree{agent: agent, fds: []int{fd}}, nil
}

type status = unix.Stat_t

// openNative opens a tree with an agent of its own.
func openNative(dir string, m ids.Map) (host hostTree, done func(), err error) {
	agent := owner.New(m)
	t, err := openTree(agent, dir, "")
	if err != nil {
		return nil, nil, err
	}
	return t, func() { t.close(); agent.Close() }, nil
}

func (t *tree) has(name string) bool {
	_, err := t.stat(name)
	return err == nil
}

func (t *tree) isDir(name string) bool {
	_, err := t.dir(name)
	return err == nil
}

func (t *tree) isMount(name string) bool {
	dir, err := t.dir(path.Dir(name))
	return err == nil && mounted(dir, path.Base(name))
}

func (t *tree) close() {
	t.keep(0)
	unix.Close(t.fds[0])
}

// keep closes the open directories that lie more than levels beneath the top.
func (t *tree) keep(levels int) {
	for _, fd := range t.fds[levels+1:] {
		unix.Close(fd)
	}
	t.fds, t.names = t.fds[:levels+1], t.names[:levels]
}

func (t *tree) id() (fileID, error) {
	var st unix.Stat_t
	err := unix.Fstat(t.fds[0], &st)
	return fileID{uint64(st.Dev), st.Ino}, err //nolint:unconvert // narrower on some machines
}

// lock takes the lock that serializes Applies to the directory, across processes. Two at
// once could each pass their checks, and then overwrite each other's files.
func (t *tree) lock(ctx context.Context) (unlock func(), err error) {
	fd, err := t.agent.OpenDir(t.fds[0], ".")
	if err != nil {
		return nil, err
	}
	unlock = func() { flock.Release(fd) }
	ctx, cancel := context.WithTimeoutCause(ctx, lockPatience, errLockHeld)
	defer cancel()
	if err := flock.Wait(ctx, fd, flock.Exclusive); err != nil {
		unlock()
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return unlock, nil
}

// HoldStill waits until no Apply is writing to dir, and keeps any from starting until release.
func HoldStill(ctx context.Context, dir string) (release func(), err error) {
	return lockDir(ctx, dir, flock.Shared)
}

// lockApplies is like tree.lock, by path.
func lockApplies(ctx context.Context, dir string) (release func(), err error) {
	return lockDir(ctx, dir, flock.Exclusive)
}

func lockDir(ctx context.Context, dir string, mode flock.Mode) (release func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, lockPatience, errLockHeld)
	defer cancel()
	held, err := flock.WaitPath(ctx, dir, unix.O_DIRECTORY, mode)
	if err != nil {
		return nil, fmt.Errorf("lock %s: %w", dir, cmp.Or(context.Cause(ctx), err))
	}
	return held.Release, nil
}

// dir returns an O_PATH descriptor of a directory, which is valid until the next call.
func (t *tree) dir(name string) (int, error) {
	level := 0
	for part := range strings.SplitSeq(name, "/") {
		if part == "." {
			break
		}
		if level == len(t.names) || t.names[level] != part {
			t.keep(level)
			fd, err := t.agent.Open(t.fds[level], part, unix.O_PATH|unix.O_DIRECTORY)
			if err != nil {
				return -1, err
			}
			if mounted(fd, "") {
				// An overlay does not show what is mounted in its layers, so no command
				// can have meant to change it.
				unix.Close(fd)
				return -1, unix.ENOENT
			}
			t.fds, t.names = append(t.fds, fd), append(t.names, part)
		}
		level++
	}
	t.keep(level)
	return t.fds[level], nil
}

// mounted reports whether an entry of dir, or dir itself for "", is a mount point.
func mounted(dir int, name string) bool {
	var st unix.Statx_t
	err := unix.Statx(dir, name, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, 0, &st)
	return err == nil && st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

func (t *tree) stat(name string) (unix.Stat_t, error) {
	dir, err := t.dir(path.Dir(name))
	if err != nil {
		return unix.Stat_t{}, err
	}
	return t.agent.Stat(dir, path.Base(name))
}

// statDir is like dir, but also returns the directory's status.
func (t *tree) statDir(name string) (fd int, st unix.Stat_t, err error) {
	fd, err = t.dir(name)
	if err == nil {
		err = unix.Fstat(fd, &st)
	}
	return fd, st, err
}

// list returns the names in a directory, and none if it is not there.
func (t *tree) list(name string) ([]string, error) {
	dir, err := t.dir(name)
	if err == nil {
		dir, err = t.agent.OpenDir(dir, ".")
	}
	if owner.Gone(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer unix.Close(dir)
	var names []string
	err = owner.Names(dir, func(name string) error {
		names = append(names, name)
		if len(names) > MaxEntries {
			return errTooMany
		}
		return nil
	})
	return names, err
}

// readFile returns a regular file, or nil.
func (t *tree) readFile(name string, limit int64) []byte {
	dir, err := t.dir(path.Dir(name))
	if err != nil {
		return nil
	}
	f, st, err := t.agent.OpenFile(dir, path.Base(name))
	if err != nil {
		return nil
	}
	defer f.Close()
	if st.Size > limit {
		return nil
	}
	data := make([]byte, st.Size)
	n, _ := io.ReadFull(f, data)
	return data[:n]
}

// look reads what is at a path, which may be nothing. A file that turns into
// something else, or shrinks, is read again.
func (t *tree) look(ctx context.Context, name string, into sink) (s snapshot, err error) {
	for range 8 {
		s = snapshot{}
		s.stat, err = t.stat(name)
		if owner.Gone(err) {
			return snapshot{}, nil
		} else if err != nil {
			return s, err
		}
		dir, base := t.fds[len(t.fds)-1], path.Base(name)
		s.mode = s.stat.Mode
		switch s.mode & typeMask {
		case typeLink:
			var target string
			target, err = t.agent.Readlink(dir, base)
			if err == nil {
				s.version, err = into(ctx, s.mode, strings.NewReader(target), int64(len(target)))
			}
		case typeFile:
			err = t.lookAtFile(ctx, dir, base, into, &s)
		}
		if !owner.Gone(err) && !errors.Is(err, unix.EINVAL) && !errors.Is(err, io.ErrUnexpectedEOF) {
			return s, err
		}
	}
	return s, errors.New("it keeps changing while it is read")
}

func (t *tree) lookAtFile(ctx context.Context, dir int, name string, into sink, s *snapshot) error {
	f, st, err := t.agent.OpenFile(dir, name)
	if err != nil {
		return err
	}
	defer f.Close()
	s.beingWritten = t.findWriters && owner.OpenForWriting(f)
	s.version, err = into(ctx, st.Mode, f, st.Size)
	if err != nil {
		return err
	}
	s.copiedUp = owner.CopiedUp(f)
	err = unix.Fstat(int(f.Fd()), &s.stat)
	if t.findWriters {
		s.written = layers.Written(int(f.Fd()), &s.stat)
	}
	return err
}

func (t *tree) create(name, content string) error {
	dir, err := t.dir(path.Dir(name))
	if err != nil {
		return err
	}
	fd, err := unix.Openat(dir, path.Base(name), unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), name)
	_, err = f.WriteString(content)
	if err = cmp.Or(err, f.Close()); err != nil {
		t.remove(name)
	}
	return err
}

func (t *tree) remove(name string) {
	if dir, err := t.dir(path.Dir(name)); err == nil {
		_ = unix.Unlinkat(dir, path.Base(name), 0)
	}
}
