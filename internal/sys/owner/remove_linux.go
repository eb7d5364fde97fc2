package owner

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
)

// A removal holds one descriptor for each level. Directories deeper than liftDepth are
// moved up to the top and removed from there, so that a very deep tree cannot exhaust
// the descriptors.
const liftDepth = 32

// RemoveAll removes path and all beneath it. A missing path is no error.
func (a *Agent) RemoveAll(path string) error {
	if err := a.RemoveAt(unix.AT_FDCWD, path); err != nil {
		return &fs.PathError{Op: "remove", Path: path, Err: err}
	}
	return nil
}

// RemoveAt is like RemoveAll, for an entry of an open directory that the caller may
// write to.
func (a *Agent) RemoveAt(dir int, name string) error { return a.remove(dir, name, -1, 0) }

func (a *Agent) remove(dir int, name string, top, depth int) error {
	err := unix.Unlinkat(dir, name, 0)
	if !errors.Is(err, unix.EISDIR) {
		return unlessMissing(err)
	}
	// A mount point answers EBUSY here, so no mount is ever entered.
	err = unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
	if !errors.Is(err, unix.ENOTEMPTY) {
		return unlessMissing(err)
	}
	fd, err := a.openForRemoval(dir, name)
	if err != nil {
		return unlessMissing(err)
	}
	defer unix.Close(fd)
	if depth == 0 {
		top = fd
	} else if depth >= liftDepth {
		return unix.Renameat(dir, name, top, rand.Text())
	}
	for {
		found := false
		err := Names(fd, func(child string) error {
			found = true
			return a.remove(fd, child, top, depth+1)
		})
		if err != nil {
			return err
		}
		err = unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
		if !found || !errors.Is(err, unix.ENOTEMPTY) {
			return unlessMissing(err)
		}
		if _, err := unix.Seek(fd, 0, 0); err != nil {
			return err
		}
	}
}

// openForRemoval opens a directory, after changing its owner or mode so that the caller
// may remove its entries.
func (a *Agent) openForRemoval(dir int, name string) (int, error) {
	fd, err := a.Open(dir, name, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return -1, err
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return -1, err
	}
	if me := uint32(os.Geteuid()); st.Uid != me && a.m.Kind == ids.Subordinate {
		err = a.Set(fd, []Attr{{Name: ".", UID: me, GID: uint32(os.Getegid()), Mode: 0o700}})
	} else if st.Mode&0o700 != 0o700 {
		err = unix.Chmod("/proc/self/fd/"+strconv.Itoa(fd), 0o700)
	}
	if err != nil {
		return -1, err
	}
	return a.OpenDir(fd, ".")
}

func unlessMissing(err error) error {
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}
