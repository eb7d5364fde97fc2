package owner

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
)

// Agent makes file system calls with the rights of root in a user namespace. It starts
// its helper on first need, and is not safe for concurrent use.
type Agent struct {
	m      ids.Map
	helper *helper
	failed error
}

// New returns an agent for trees whose owners m maps. With the zero Map it has
// the caller's rights alone.
func New(m ids.Map) *Agent { return &Agent{m: m} }

// Usable reports whether a user namespace can be given the map m.
func Usable(m ids.Map) bool {
	key := fmt.Sprint(m)
	if _, ok := usable.Load(key); ok {
		return true
	}
	h, err := startHelper(m)
	if err != nil {
		return false
	}
	h.Close()
	usable.Store(key, true)
	return true
}

var usable sync.Map

// Close ends the helper.
func (a *Agent) Close() {
	if a.helper != nil {
		a.helper.Close()
		a.helper = nil
	}
}

// helperFor returns the helper if a call that failed with err is worth repeating there.
// Otherwise it returns nil and the error to report.
func (a *Agent) helperFor(err error) (*helper, error) {
	if !errors.Is(err, os.ErrPermission) || a.m.Kind == "" || a.m.Kind == ids.Shifted {
		return nil, err
	}
	if a.helper == nil && a.failed == nil {
		a.helper, a.failed = startHelper(a.m)
	}
	if a.failed != nil {
		return nil, fmt.Errorf("%w (and no user namespace to override it: %w)", err, a.failed)
	}
	return a.helper, nil
}

// Open opens an entry of dir without following a symlink.
func (a *Agent) Open(dir int, name string, flags int) (int, error) {
	flags |= unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Openat(dir, name, flags, 0)
	for errors.Is(err, unix.EINTR) {
		fd, err = unix.Openat(dir, name, flags, 0)
	}
	h, err := a.helperFor(err)
	if h == nil {
		return fd, err
	}
	return h.open(dir, name, flags)
}

// OpenDir opens a directory for listing.
func (a *Agent) OpenDir(dir int, name string) (int, error) {
	return a.Open(dir, name, unix.O_RDONLY|unix.O_DIRECTORY)
}

// ErrNotRegular says that a file turned into something else since it was seen.
var ErrNotRegular = errors.New("not a regular file")

// OpenFile opens a regular file for reading. It does not block if the file has been
// replaced by a FIFO.
func (a *Agent) OpenFile(dir int, name string) (*os.File, unix.Stat_t, error) {
	var st unix.Stat_t
	fd, err := a.Open(dir, name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return nil, st, err
	}
	err = unix.Fstat(fd, &st)
	if err == nil && st.Mode&unix.S_IFMT != unix.S_IFREG {
		err = ErrNotRegular
	}
	if err != nil {
		unix.Close(fd)
		return nil, st, err
	}
	return os.NewFile(uintptr(fd), name), st, nil
}

// Stat describes an entry, with the host's ids.
func (a *Agent) Stat(dir int, name string) (st unix.Stat_t, err error) {
	err = unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW)
	if !errors.Is(err, unix.EACCES) {
		return st, err
	}
	fd, err := a.Open(dir, name, unix.O_PATH)
	if err != nil {
		return st, err
	}
	defer unix.Close(fd)
	err = unix.Fstat(fd, &st)
	return st, err
}

// Readlink returns a symlink's target.
func (a *Agent) Readlink(dir int, name string) (string, error) {
	fd, err := a.Open(dir, name, unix.O_PATH)
	if err != nil {
		return "", err
	}
	defer unix.Close(fd)
	var buf [unix.PathMax]byte
	n, err := unix.Readlinkat(fd, "", buf[:])
	if err != nil {
		return "", err
	}
	return string(buf[:n]), nil
}

// Opaque reports whether an open directory of an overlay's upper layer is opaque, which
// means that it hides the lower directory instead of merging with it.
func (a *Agent) Opaque(dir int) (bool, error) {
	var value [1]byte
	_, err := unix.Fgetxattr(dir, OpaqueAttr, value[:])
	h, err := a.helperFor(err)
	if h != nil {
		err = h.getxattr(dir, OpaqueAttr, value[:])
	}
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ERANGE) || errors.Is(err, unix.ENOTSUP) {
		return false, nil
	}
	return value[0] == 'y', err
}

// CopiedUp reports whether an open file of an upper layer began as a file of
// the layer below.
func CopiedUp(file *os.File) bool {
	_, err := unix.Fgetxattr(int(file.Fd()), OriginAttr, nil)
	return err == nil
}

// Whiteout reports whether an entry of an upper layer marks a deletion.
func Whiteout(st *unix.Stat_t) bool { return st.Mode&unix.S_IFMT == unix.S_IFCHR && st.Rdev == 0 }

// Gone reports whether err says that an entry was removed, or replaced by
// another kind, since it was listed.
func Gone(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) ||
		errors.Is(err, unix.ENXIO) || errors.Is(err, ErrNotRegular)
}

// Names calls visit with each name in a newly opened directory, in no order.
func Names(dir int, visit func(name string) error) error {
	buf := make([]byte, 8<<10)
	var names []string
	for {
		n, err := unix.Getdents(dir, buf)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case errors.Is(err, unix.ENOENT), err == nil && n == 0:
			return nil
		case err != nil:
			return err
		}
		_, _, names = unix.ParseDirent(buf[:n], -1, names[:0])
		for _, name := range names {
			if err := visit(name); err != nil {
				return err
			}
		}
	}
}
