package state

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// EntryCost is the number of bytes charged for an inode and its name, so that empty
// files are not free.
const EntryCost = 256

// readable is what an owner needs to list a directory and look at its entries.
const readable = unix.S_IRUSR | unix.S_IXUSR

var errMoved = errors.New("a directory moved during the walk")

// Usage is what a tree takes on disk.
type Usage struct {
	Bytes   int64 // its blocks, and EntryCost for each name
	Entries int64 // how many names were read
}

// Meter measures trees that a sandbox wrote.
type Meter struct {
	Map ids.Map
	// Upper says that the tree is an overlay's upper layer. Deleting a lower file
	// adds a whiteout there and copies its directories up, so those are free. The
	// lower layer bounds how many there can be.
	Upper bool
	// Unlock allows the walk to chmod a directory briefly if its mode denies its owner
	// access. It is for callers without a user namespace. Nothing else may be using the
	// tree.
	Unlock bool
}

// Measure adds up the disk space beneath dir, at any depth, with a few
// descriptors. It does not see files that are unlinked but still open. With an
// error it returns what it had counted so far.
func (m Meter) Measure(ctx context.Context, dir string) (Usage, error) {
	w := walk{Meter: m, agent: owner.New(m.Map), fd: unix.AT_FDCWD, linked: map[uint64]bool{}}
	defer w.agent.Close()
	defer w.moveTo(unix.AT_FDCWD)

	err := w.enter(ctx, dir)
	for err == nil && len(w.path) > 0 {
		here := &w.path[len(w.path)-1]
		if len(here.subdirs) == 0 {
			err = w.leave()
			continue
		}
		name := here.subdirs[0]
		here.subdirs = here.subdirs[1:]
		err = w.enter(ctx, name)
	}
	if err := cmp.Or(err, w.skipped); err != nil {
		return w.Usage, fmt.Errorf("measure %s: %w", dir, err)
	}
	return w.Usage, nil
}

// walk holds only its current directory open, and goes back up through "..".
type walk struct {
	Meter
	Usage
	agent   *owner.Agent
	fd      int
	path    []level
	linked  map[uint64]bool
	skipped error // why the first directory that was left out could not be opened
}

// level is a directory between the top and the current one.
type level struct {
	inode    uint64
	subdirs  []string // yet to be entered
	unlocked bool
	mode     uint32 // to restore, if unlocked
}

func (w *walk) moveTo(fd int) {
	if w.fd != unix.AT_FDCWD {
		unix.Close(w.fd)
	}
	w.fd = fd
}

// enter counts a subdirectory of the current directory, and moves into it.
func (w *walk) enter(ctx context.Context, name string) error {
	st, err := w.agent.Stat(w.fd, name)
	here := level{mode: st.Mode &^ unix.S_IFMT}
	fd := -1
	if err == nil {
		fd, here.unlocked, err = w.open(name, here.mode)
	}
	if err != nil {
		if !owner.Gone(err) {
			w.skipped = cmp.Or(w.skipped, err)
		}
		return nil
	}
	w.moveTo(fd)
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	here.inode = st.Ino

	whiteoutNames, err := w.list(ctx, &here)
	cost := EntryCost + st.Blocks*512
	if len(w.path) == 0 || w.Upper && w.agent.DirCopiedUp(fd) {
		// The top directory and copied-up directories are not the command's doing, so
		// their basic cost is waived: one block for the first names, and one for
		// extended attributes.
		cost = max(0, cost-EntryCost-2*int64(st.Blksize)-whiteoutNames) //nolint:unconvert // Blksize is 32 bits on arm64
	}
	w.Bytes += cost
	w.path = append(w.path, here)
	return err
}

// open opens a subdirectory so that it can be both listed and searched.
func (w *walk) open(name string, mode uint32) (fd int, unlocked bool, err error) {
	if w.Unlock && mode&readable != readable {
		// A symlink in its place must not lead the change of mode elsewhere.
		at, err := w.agent.Open(w.fd, name, unix.O_PATH|unix.O_DIRECTORY)
		if err != nil {
			return -1, false, err
		}
		defer unix.Close(at)
		unlocked = unix.Chmod(fmt.Sprint("/proc/self/fd/", at), mode|readable) == nil
	}
	fd, err = w.agent.OpenDir(w.fd, name)
	return fd, unlocked, err
}

// list counts the current directory's files and notes its subdirectories. It
// returns the most space that the names of its whiteouts can take in it.
func (w *walk) list(ctx context.Context, here *level) (whiteoutNames int64, err error) {
	err = owner.Names(w.fd, func(name string) error {
		w.Entries++
		st, err := w.agent.Stat(w.fd, name)
		switch {
		case owner.Gone(err):
		case err != nil:
			return err
		case st.Mode&unix.S_IFMT == unix.S_IFDIR:
			here.subdirs = append(here.subdirs, name)
		case w.Upper && owner.Whiteout(&st):
			// A name has a header, and an indexed directory's blocks can be half empty.
			whiteoutNames += 2 * int64(len(name)+32)
		case w.linked[st.Ino]:
			w.Bytes += EntryCost
		default:
			w.Bytes += EntryCost + st.Blocks*512
			if st.Nlink > 1 {
				w.linked[st.Ino] = true
			}
		}
		return ctx.Err()
	})
	return whiteoutNames, err
}

// leave moves to the parent of the current directory.
func (w *walk) leave() error {
	here := w.path[len(w.path)-1]
	w.path = w.path[:len(w.path)-1]
	parent, err := unix.AT_FDCWD, error(nil)
	if len(w.path) > 0 {
		parent, err = w.agent.Open(w.fd, "..", unix.O_PATH)
	}
	if here.unlocked {
		relock(w.fd, here.mode)
	}
	if err != nil || len(w.path) == 0 {
		return err
	}
	w.moveTo(parent)

	var st unix.Stat_t
	if err := unix.Fstat(parent, &st); err != nil {
		return err
	}
	if st.Ino != w.path[len(w.path)-1].inode {
		return errMoved
	}
	return nil
}

// relock restores the mode of an unlocked directory, unless something else has changed
// it since.
func relock(dir int, mode uint32) {
	var st unix.Stat_t
	if unix.Fstat(dir, &st) == nil && st.Mode&^unix.S_IFMT == mode|readable {
		_ = unix.Fchmod(dir, mode) // the same owner has just changed it
	}
}
