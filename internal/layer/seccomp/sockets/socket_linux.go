package sockets

import (
	"errors"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// socket is the broker's descriptor for one of a command's sockets.
type socket struct {
	fd           int
	family, kind int
	inode        uint64 // set only if the broker holds the socket
}

func inspect(fd int) (s socket, err error) {
	s.fd = fd
	if s.family, err = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); err != nil {
		return s, err
	}
	s.kind, err = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	return s, err
}

func (s socket) isInet() bool { return s.family == unix.AF_INET || s.family == unix.AF_INET6 }
func (s socket) isTCP() bool  { return s.isInet() && s.kind == unix.SOCK_STREAM }

// blocks reports whether the command expects calls on the socket to wait.
func (s socket) blocks() bool {
	flags, _ := unix.FcntlInt(uintptr(s.fd), unix.F_GETFL, 0)
	return flags&unix.O_NONBLOCK == 0
}

// writable reports whether a send could make progress, or fail.
func (s socket) writable() bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLOUT}}, 0)
	return n > 0 || err != nil
}

// deadline returns when a blocking call that starts now times out, or zero for never.
func (s socket) deadline() time.Time {
	timeout, err := unix.GetsockoptTimeval(s.fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO)
	if err != nil || timeout.Nano() == 0 {
		return time.Time{}
	}
	return time.Now().Add(time.Duration(timeout.Nano()))
}

// bind takes the bytes of a struct sockaddr, as do the other calls.
func (s socket) bind(address []byte) error { return s.call(unix.SYS_BIND, address) }

// connect never waits, even if the socket is a blocking one.
func (s socket) connect(address []byte) error {
	if s.blocks() {
		if err := unix.SetNonblock(s.fd, true); err != nil {
			return err
		}
		defer unix.SetNonblock(s.fd, false) //nolint:errcheck // it has just worked
	}
	return s.call(unix.SYS_CONNECT, address)
}

// disconnect drops a connection, or the attempt to make one.
func (s socket) disconnect() { _ = s.connect(make([]byte, unix.SizeofSockaddrInet4)) }

func (s socket) call(number uintptr, address []byte) error {
	return unprivileged(func() error {
		_, _, errno := unix.Syscall(number, uintptr(s.fd), uintptr(unsafe.Pointer(unsafe.SliceData(address))), uintptr(len(address)))
		return errnoOrNil(errno)
	})
}

func errnoOrNil(errno unix.Errno) error {
	if errno != 0 {
		return errno
	}
	return nil
}

// unprivileged runs f on a thread without capabilities. A root caller's broker could
// otherwise do what its command may not, such as bind a low port or change a route.
func unprivileged(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	held, err := capabilities()
	if err != nil {
		return err
	}
	none := held
	none[0].Effective, none[1].Effective = 0, 0
	if none == held {
		return f()
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	if err := unix.Capset(&header, &none[0]); err != nil {
		return err
	}
	err = f()
	if errBack := unix.Capset(&header, &held[0]); errBack != nil {
		runtime.LockOSThread() // so that no other goroutine gets this thread
		return errors.Join(err, errBack)
	}
	return err
}

func capabilities() (data [2]unix.CapUserData, err error) {
	err = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &data[0])
	return data, err
}
