//go:build unix

package backend

import (
	"os"

	"golang.org/x/sys/unix"
)

// HoldPipe returns nil unless f is an end of a pipe that can be written, or with writes false,
// read. It also does for the process's own standard streams, which stay open in any case.
func HoldPipe(f *os.File, writes bool) (end *PipeEnd) {
	raw, err := f.SyscallConn()
	if err != nil {
		return nil
	}
	otherEnd := unix.O_WRONLY
	if writes {
		otherEnd = unix.O_RDONLY
	}
	_ = raw.Control(func(fd uintptr) { // a closed file fails when it is used
		var st unix.Stat_t
		if fd <= 2 || unix.Fstat(int(fd), &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFIFO {
			return
		}
		if flags, err := unix.FcntlInt(fd, unix.F_GETFL, 0); err != nil || flags&unix.O_ACCMODE == otherEnd {
			return
		}
		if own, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 3); err == nil {
			end = &PipeEnd{ID: PipeID{uint64(st.Dev), st.Ino}, caller: f} //nolint:unconvert // its type depends on the system
			end.Retake(os.NewFile(uintptr(own), f.Name()))
		}
	})
	return end
}
