//go:build amd64 || arm64

package helper

import (
	"syscall"
	"unsafe"

	"github.com/sandbox/sandbox/internal/helper/wire"
)

// sideThread is the helper's second thread, which has two jobs.
//
// It ends the helper when the caller's socket closes. The main thread may be unable to: a step
// can block, and a command can send SIGSTOP to a vfork child that has not reached execve.
//
// It also opens files in /proc, which Landlock may forbid to the main thread. Landlock applies to
// one thread, and this one starts before any plan runs.
//
// It runs no Go code, to which the race detector or coverage could add calls. Its loop, in
// startThread, makes the system calls that are listed here.
type sideThread struct {
	calls   [sideCalls]sideCall
	event   syscall.EpollEvent
	running bool
	pair    [2]int32 // the main thread's end of a socket pair, and this thread's
	path    procPath
}

// sideCall is a system call, or the end of a list of them if number is negative. The assembly files
// have its layout built in.
type sideCall struct {
	number int
	args   [6]uintptr
	result int
}

// These are the places in sideThread.calls.
const (
	callWait = iota
	callExit
	callRead
	callOpen
	callAnswer
	callEnd
	sideCalls
)

var side sideThread

// startThread makes a clone call, and returns the thread's id or a negated errno. The thread repeats
// calls[0] until that returns 1, makes the calls from calls[*next] to the end of that list, and starts
// again. It uses no stack, so it must have every signal blocked.
//
//go:noescape
func startThread(flags uintptr, calls *[sideCalls]sideCall, next *int32) int

func (s *sideThread) start() {
	check(syscall.RawSyscall6(syscall.SYS_SOCKETPAIR, syscall.AF_UNIX, syscall.SOCK_SEQPACKET|syscall.SOCK_CLOEXEC, 0, uintptr(unsafe.Pointer(&s.pair)), 0, 0))
	var events watcher
	events.open()
	events.add(wire.Socket, syscall.EPOLLRDHUP, callExit)
	events.add(int(s.pair[1]), syscall.EPOLLIN, callRead)

	own, path, opened := uintptr(s.pair[1]), uintptr(unsafe.Pointer(&s.path)), &s.calls[callOpen].result
	s.calls = [sideCalls]sideCall{
		callWait:   {number: syscall.SYS_EPOLL_PWAIT, args: [6]uintptr{uintptr(events.epoll), uintptr(unsafe.Pointer(&s.event)), 1, forever}},
		callExit:   {number: syscall.SYS_EXIT_GROUP},
		callRead:   {number: syscall.SYS_READ, args: [6]uintptr{own, path, unsafe.Sizeof(s.path)}},
		callOpen:   {number: syscall.SYS_OPENAT, args: [6]uintptr{0, path, forReading}},
		callAnswer: {number: syscall.SYS_WRITE, args: [6]uintptr{own, uintptr(unsafe.Pointer(opened)), unsafe.Sizeof(*opened)}},
		callEnd:    {number: -1},
	}
	const flags = syscall.CLONE_VM | syscall.CLONE_FS | syscall.CLONE_FILES | syscall.CLONE_SIGHAND | syscall.CLONE_SYSVSEM | syscall.CLONE_THREAD
	blockSignals(^uint64(0))
	s.running = startThread(flags, &s.calls, &s.event.Fd) > 0
	blockSignals(0)
	if !s.running {
		exit(exitFailed)
	}
}

const forReading = syscall.O_RDONLY | syscall.O_CLOEXEC

// open opens a path for reading, on the second thread if this process has one.
func (s *sideThread) open(path *procPath) (uintptr, syscall.Errno) {
	if !s.running {
		fd, _, errno := syscall.RawSyscall(syscall.SYS_OPENAT, 0, uintptr(unsafe.Pointer(path)), forReading)
		return fd, errno
	}
	var fd int
	s.transfer(syscall.SYS_WRITE, path[:])
	s.transfer(syscall.SYS_READ, bytesOf(&fd))
	return uintptr(fd), syscall.Errno(max(-fd, 0))
}

// transfer writes a message to the second thread, or reads one from it.
func (s *sideThread) transfer(call uintptr, message []byte) {
	for {
		n, _, errno := syscall.RawSyscall(call, uintptr(s.pair[0]), uintptr(unsafe.Pointer(&message[0])), uintptr(len(message)))
		if errno != syscall.EINTR {
			check(n, 0, errno)
			return
		}
	}
}
