package pager

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// From linux/userfaultfd.h, which x/sys lacks. They are the same on amd64 and
// arm64.
const (
	ioctlCopy     = 0xc028aa03
	ioctlZeroPage = 0xc020aa04
	ioctlWake     = 0x8010aa02

	eventFault  = 0x12
	eventRemove = 0x15
)

// event is struct uffd_msg. A fault has its address in arg[1]; a removal has
// its start and end in arg[0] and arg[1].
type event struct {
	kind uint8
	_    [7]byte
	arg  [3]uint64
}

type uffd uintptr

func ioctl[T any](fd uffd, request uintptr, arg *T) error {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(arg)))
	if errno != 0 {
		return errno
	}
	return nil
}

// copy fills missing pages from src, which is outside Go's heap. It returns
// how many bytes it filled before any error.
func (fd uffd) copy(dst uint64, src []byte) (uint64, error) {
	arg := struct {
		dst, src, size, mode uint64
		done                 int64
	}{dst: dst, src: uint64(uintptr(unsafe.Pointer(&src[0]))), size: uint64(len(src))}
	err := ioctl(fd, ioctlCopy, &arg)
	return uint64(max(arg.done, 0)), err
}

func (fd uffd) zero(dst, size uint64) (uint64, error) {
	arg := struct {
		start, size, mode uint64
		done              int64
	}{start: dst, size: size}
	err := ioctl(fd, ioctlZeroPage, &arg)
	return uint64(max(arg.done, 0)), err
}

func (fd uffd) wake(start, size uint64) error {
	return ioctl(fd, ioctlWake, &[2]uint64{start, size})
}

// read returns the waiting events, if any.
func (fd uffd) read(buf []event) ([]event, error) {
	const size = int(unsafe.Sizeof(event{}))
	n, err := unix.Read(int(fd), unsafe.Slice((*byte)(unsafe.Pointer(&buf[0])), len(buf)*size))
	if err == unix.EAGAIN || err == unix.EINTR {
		return nil, nil
	}
	return buf[:max(n, 0)/size], err
}
