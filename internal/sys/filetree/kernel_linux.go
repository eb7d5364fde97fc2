package filetree

import (
	"os"

	"golang.org/x/sys/unix"
)

// copyInKernel copies up to size bytes, and returns how many. The caller copies the rest, and
// so meets any error that matters.
func copyInKernel(to, from *os.File, size int64) (copied int64) {
	withDescriptor(to, func(out int) {
		withDescriptor(from, func(in int) {
			n, err := unix.CopyFileRange(in, nil, out, nil, int(size), 0)
			if err != nil { // between two kinds of file system, as into an overlay
				n, _ = unix.Sendfile(out, in, nil, int(size))
			}
			copied = int64(max(n, 0))
		})
	})
	return copied
}

// withDescriptor does nothing if f has been closed, and otherwise keeps it open during use.
func withDescriptor(f *os.File, use func(fd int)) {
	if raw, err := f.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}
