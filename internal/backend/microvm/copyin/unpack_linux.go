package copyin

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Unpack extracts an archive that Pack wrote, beneath top. It trusts the archive,
// which comes from the host.
func Unpack(r io.Reader, top string) error {
	u := &unpacker{top: top, buffer: make([]byte, 64<<10)}
	return u.each(r, u.add)
}

// each calls add for each entry of an archive.
func (u *unpacker) each(r io.Reader, add func(*tar.Header, io.Reader) error) error {
	defer u.leave(0)
	for in := tar.NewReader(r); ; {
		h, err := in.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := add(h, in); err != nil {
			return fmt.Errorf("copy /%s: %w", h.Name, err)
		}
	}
}

// unpacker keeps the directories above the current entry open. Each entry then
// needs a lookup of only one path element, and its whole path may be longer than
// PATH_MAX.
type unpacker struct {
	top    string
	open   []directory
	buffer []byte
}

type directory struct {
	name     string
	fd       int
	modified time.Time // zero for a directory that only leads to a grant
}

func times(t time.Time) []unix.Timespec {
	at, _ := unix.TimeToTimespec(t)
	return []unix.Timespec{at, at}
}

// leave closes all but the first keep directories. It sets their times only now,
// because adding entries would have changed them.
func (u *unpacker) leave(keep int) {
	for _, f := range u.open[keep:] {
		if !f.modified.IsZero() {
			_ = unix.UtimesNanoAt(f.fd, ".", times(f.modified), 0)
		}
		unix.Close(f.fd)
	}
	u.open = u.open[:keep]
}

func (u *unpacker) enter(dir int, base, name string, modified time.Time) (int, error) {
	fd, err := unix.Openat(dir, base, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		u.open = append(u.open, directory{name, fd, modified})
	}
	return fd, err
}

// parent returns a descriptor of the directory name, and creates that if it is not
// open already.
func (u *unpacker) parent(name string) (int, error) {
	i := slices.IndexFunc(u.open, func(f directory) bool { return f.name == name })
	u.leave(i + 1)
	if i >= 0 {
		return u.open[i].fd, nil
	}
	full := path.Join(u.top, name)
	if err := os.MkdirAll(full, 0o755); err != nil {
		return -1, err
	}
	return u.enter(unix.AT_FDCWD, full, name, time.Time{})
}

func (u *unpacker) add(h *tar.Header, content io.Reader) error {
	name := path.Clean(h.Name)
	dir, err := u.parent(path.Dir(name))
	if err != nil {
		return err
	}
	return u.create(dir, path.Base(name), h, content)
}

// create makes an entry's file under the name base in dir.
func (u *unpacker) create(dir int, base string, h *tar.Header, content io.Reader) (err error) {
	mode := uint32(h.Mode)
	switch h.Typeflag {
	case tar.TypeLink:
		return unix.Linkat(unix.AT_FDCWD, path.Join(u.top, h.Linkname), dir, base, 0)
	case tar.TypeSymlink:
		err = unix.Symlinkat(h.Linkname, dir, base)
	case tar.TypeDir:
		err = unix.Mkdirat(dir, base, mode)
		if err == nil || errors.Is(err, unix.EEXIST) {
			_, err = u.enter(dir, base, path.Clean(h.Name), h.ModTime)
		}
	default:
		err = u.write(dir, base, mode, content)
	}
	if err == nil && (h.Uid != os.Geteuid() || h.Gid != os.Getegid()) {
		err = unix.Fchownat(dir, base, h.Uid, h.Gid, unix.AT_SYMLINK_NOFOLLOW)
	}
	if err == nil && h.Typeflag != tar.TypeSymlink {
		err = unix.Fchmodat(dir, base, mode, 0) // the umask may have cleared some bits
	}
	if err == nil {
		err = unix.UtimesNanoAt(dir, base, times(h.ModTime), unix.AT_SYMLINK_NOFOLLOW)
	}
	return err
}

func (u *unpacker) write(dir int, base string, mode uint32, content io.Reader) error {
	fd, err := unix.Openat(dir, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), base)
	_, err = io.CopyBuffer(struct{ io.Writer }{f}, content, u.buffer)
	return errors.Join(err, f.Close())
}
