package owner

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// DirCopiedUp reports whether an open directory of an upper layer began as a
// directory of the layer below.
func (a *Agent) DirCopiedUp(dir int) bool {
	const attr = "user.overlay.origin"
	_, err := unix.Fgetxattr(dir, attr, nil)
	h, err := a.helperFor(err)
	if h != nil {
		err = h.getxattr(dir, attr, nil)
	}
	return err == nil
}

// OpenForWriting reports whether any process has the file open for writing. It asks for
// a read lease, which the kernel refuses in that case. See F_SETLEASE in fcntl(2).
func OpenForWriting(f *os.File) bool {
	_, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(f.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
	}
	return errors.Is(err, unix.EAGAIN)
}
