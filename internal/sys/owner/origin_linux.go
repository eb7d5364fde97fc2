package owner

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// DirCopiedUp reports whether an open directory of an upper layer began as a
// directory of the layer below.
func (a *Agent) DirCopiedUp(dir int) bool {
	_, err := unix.Fgetxattr(dir, OriginAttr, nil)
	h, err := a.helperFor(err)
	if h != nil {
		err = h.getxattr(dir, OriginAttr, nil)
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
