package seccomp

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// addFD is struct seccomp_notif_addfd.
type addFD struct {
	id                    uint64
	flags                 uint32
	source, _, fileStatus uint32
}

// call returns the Call of a notification. Any goroutine may use it.
func (s *supervisor) call(n *notification) Call {
	id := n.id
	return Call{
		PID: int(n.pid), Name: s.prog.policy.arch.callName(n.nr), Args: n.args,
		Waiting: func() bool {
			_, errno := s.control(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&id))
			return errno == 0
		},
		Reply: func(value int, errno unix.Errno) bool {
			r := response{id: id, value: int64(value), errno: -int32(errno)}
			_, errno = s.control(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&r))
			return errno == 0
		},
		ReplyWithFile: func(fd int, closeOnExec bool) (int, error) {
			add := addFD{id: id, flags: unix.SECCOMP_ADDFD_FLAG_SEND, source: uint32(fd)}
			if closeOnExec {
				add.fileStatus = unix.O_CLOEXEC
			}
			return s.sendFile(&add)
		},
	}
}

func (s *supervisor) sendFile(add *addFD) (int, error) {
	// If a signal interrupts this request, the kernel withdraws the descriptor but not the
	// reply, and the command's call returns 0. Go's runtime signals its threads often.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var all, before unix.Sigset_t
	all.Val[0] = 1<<64 - 1
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before); err != nil {
		return 0, err
	}
	defer unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil) //nolint:errcheck // it has just worked
	theirs, errno := s.control(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(add))
	if errno != 0 {
		return 0, errno
	}
	return theirs, nil
}

// control makes a request of the listener. It fails with EBADF once supervision has ended.
func (s *supervisor) control(request uintptr, arg unsafe.Pointer) (value int, errno unix.Errno) {
	for {
		file := s.current.Load()
		conn, _ := file.SyscallConn() // fails only for a nil file
		if conn.Control(func(fd uintptr) { value, errno = ioctlValue(fd, request, arg) }) == nil {
			return value, errno
		}
		if file == s.current.Load() {
			return 0, unix.EBADF
		}
	}
}
