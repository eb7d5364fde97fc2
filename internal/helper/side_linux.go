//go:build amd64 || arm64

package helper

import (
	"syscall"
	"unsafe"

	"github.com/sandbox/sandbox/internal/helper/wire"
)

// sideState belongs to the helper's second thread, which has two jobs.
//
// It ends the helper when the caller's socket closes. The main thread may be unable to: a step
// can block, and a command can send SIGSTOP to a vfork child that has not reached execve.
//
// It also opens files in /proc, which Landlock may forbid to the main thread. Landlock applies to
// one thread, and this one starts before any plan runs.
type sideState struct {
	stack   []byte
	running bool
	events  watcher
	pair    [2]int32 // the main thread's end of a socket pair, and this thread's
	path    procPath
	opened  int
}

var side sideState

// sideStack has room for a signal's frame, which holds all of the processor's registers.
const sideStack = 64 << 10

func (s *sideState) start() {
	check(syscall.RawSyscall6(syscall.SYS_SOCKETPAIR, syscall.AF_UNIX, syscall.SOCK_SEQPACKET|syscall.SOCK_CLOEXEC, 0, uintptr(unsafe.Pointer(&s.pair)), 0, 0))
	s.events.open()
	s.events.add(wire.Socket, syscall.EPOLLRDHUP)
	s.events.add(int(s.pair[1]), syscall.EPOLLIN)
	const flags = syscall.CLONE_VM | syscall.CLONE_FS | syscall.CLONE_FILES | syscall.CLONE_SIGHAND | syscall.CLONE_SYSVSEM | syscall.CLONE_THREAD
	const margin = 64 // a function may write just above its first frame
	if startThread(flags, uintptr(unsafe.Pointer(&s.stack[sideStack-margin]))) < 0 {
		exit(exitFailed)
	}
	s.running = true
}

// open is procPath.open, on the second thread if this process has one.
func (s *sideState) open(path *procPath) (fd int) {
	if !s.running {
		return path.open()
	}
	transfer(syscall.SYS_WRITE, s.pair[0], unsafe.Pointer(path), unsafe.Sizeof(*path))
	transfer(syscall.SYS_READ, s.pair[0], unsafe.Pointer(&fd), unsafe.Sizeof(fd))
	return fd
}

// sideThread is the second thread's main function.
//
//go:nosplit
//go:norace
func sideThread() {
	s := &side
	for {
		hungUp, asked := s.events.wait()
		if hungUp {
			rawCall(syscall.SYS_EXIT_GROUP, &[6]uintptr{})
		}
		if asked {
			transfer(syscall.SYS_READ, s.pair[1], unsafe.Pointer(&s.path), unsafe.Sizeof(s.path))
			s.opened = s.path.open()
			transfer(syscall.SYS_WRITE, s.pair[1], unsafe.Pointer(&s.opened), unsafe.Sizeof(s.opened))
		}
	}
}

// transfer reads or writes one whole message between the two threads, or ends the process.
//
//go:nosplit
//go:norace
func transfer(call uintptr, fd int32, data unsafe.Pointer, size uintptr) {
	for {
		n := rawCall(call, &[6]uintptr{uintptr(fd), uintptr(data), size})
		if n == int(size) {
			return
		}
		if n != -int(syscall.EINTR) {
			rawCall(syscall.SYS_EXIT_GROUP, &[6]uintptr{exitFailed})
		}
	}
}
