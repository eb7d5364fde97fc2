//go:build amd64 || arm64

package helper

import (
	"syscall"
	"unsafe"

	"github.com/sandbox/sandbox/internal/helper/wire"
)

// rights is the control message that carries descriptors.
type rights struct {
	syscall.Cmsghdr
	fds [wire.FilesPerSend]int32
}

// send writes all of data. The descriptors in files travel with the first byte.
func send(fd int, data []byte, files []int) syscall.Errno {
	control := rights{Cmsghdr: syscall.Cmsghdr{Level: syscall.SOL_SOCKET, Type: syscall.SCM_RIGHTS}}
	control.SetLen(syscall.CmsgLen(4 * len(files)))
	for i, file := range files {
		control.fds[i] = int32(file)
	}
	for len(data) > 0 {
		part := syscall.Iovec{Base: &data[0], Len: uint64(len(data))}
		message := syscall.Msghdr{Iov: &part, Iovlen: 1}
		if len(files) > 0 {
			message.Control, message.Controllen = (*byte)(unsafe.Pointer(&control)), control.Len
		}
		n, errno := retryForDescriptor(func() (uintptr, syscall.Errno) {
			n, _, errno := syscall.RawSyscall(syscall.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&message)), syscall.MSG_NOSIGNAL)
			return n, errno
		})
		if errno == syscall.EINTR {
			continue
		}
		if errno != 0 {
			return errno
		}
		data, files = data[n:], nil
	}
	return 0
}

// fill reads exactly len(buf) bytes from the caller, and appends to files the
// descriptors that come with them. The kernel drops those that exceed the helper's
// limit. If the caller is gone, fill exits the process.
func fill(buf []byte, files []int) []int {
	var control rights
	for len(buf) > 0 {
		part := syscall.Iovec{Base: &buf[0], Len: uint64(len(buf))}
		message := syscall.Msghdr{
			Iov: &part, Iovlen: 1,
			Control: (*byte)(unsafe.Pointer(&control)), Controllen: uint64(unsafe.Sizeof(control)),
		}
		n, _, errno := syscall.RawSyscall(syscall.SYS_RECVMSG, wire.Socket, uintptr(unsafe.Pointer(&message)), syscall.MSG_CMSG_CLOEXEC)
		if errno == syscall.EINTR {
			continue
		}
		if errno != 0 || n == 0 {
			exit(0)
		}
		if message.Controllen > 0 {
			for _, fd := range control.fds[:(control.Len-syscall.SizeofCmsghdr)/4] {
				files = push(files, int(fd))
			}
		}
		buf = buf[n:]
	}
	return files
}

// watcher waits for events on descriptors. It uses epoll because poll(2) fails with
// EINVAL when given more descriptors than RLIMIT_NOFILE, and a command can lower
// that limit for the helper.
type watcher struct {
	epoll  int
	events [2]syscall.EpollEvent
}

func (w *watcher) open() {
	w.epoll = check(syscall.RawSyscall(syscall.SYS_EPOLL_CREATE1, syscall.EPOLL_CLOEXEC, 0, 0))
}

// add watches fd. Its events have tag in their field Fd.
func (w *watcher) add(fd int, events uint32, tag int32) {
	event := syscall.EpollEvent{Events: events, Fd: tag}
	check(syscall.RawSyscall6(syscall.SYS_EPOLL_CTL, uintptr(w.epoll), syscall.EPOLL_CTL_ADD, uintptr(fd), uintptr(unsafe.Pointer(&event)), 0, 0))
}

// forever is the timeout -1.
const forever = ^uintptr(0)

// wait returns no event when a signal interrupts it.
func (w *watcher) wait() []syscall.EpollEvent {
	n, _, _ := syscall.RawSyscall6(syscall.SYS_EPOLL_PWAIT, uintptr(w.epoll), uintptr(unsafe.Pointer(&w.events)), uintptr(len(w.events)), forever, 0, 0)
	return w.events[:max(int(n), 0)]
}

// pollFD is the kernel's struct pollfd.
type pollFD struct {
	fd              int32
	events, revents int16
}
