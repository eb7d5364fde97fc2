//go:build amd64 || arm64

package helper

import (
	"syscall"
	"unsafe"

	"github.com/sandbox/sandbox/internal/helper/wire"
)

// runForker makes a helper for each request, by forking. That spares each sandbox an execve and
// the start of a Go runtime. The forker sees no plan, so no child inherits a secret or anything
// of another sandbox. It exits when the caller's socket closes.
func runForker() {
	closeStrays()
	syscall.CloseOnExec(wire.Socket)
	must(syscall.Dup3(0, signalFD, syscall.O_CLOEXEC))
	must(syscall.Dup3(0, wire.Spare, syscall.O_CLOEXEC))
	catchSignals()
	findName()
	growStack()
	helper.fileLimit = inheritedFileLimit()
	helper.in = mustAllocate[byte](smallBody)
	helper.inFiles = mustAllocate[int](wire.FilesPerSend)[:0]
	helper.commands = mustAllocate[command](256)[:0]
	// Where a filter refuses unshare(2), it may still let clone(2) make the same namespaces.
	_, _, errno := syscall.RawSyscall(syscall.SYS_UNSHARE, 0, 0, 0)
	canUnshare := errno == 0

	for {
		awaitRequest()
		var request wire.Fork
		pid := -int64(syscall.EMFILE)
		if files := fill(bytesOf(&request), helper.inFiles); len(files) == 1 {
			pid = fork(&request, files[0], canUnshare)
			closeFD(files[0])
		}
		if send(wire.Socket, bytesOf(&pid), nil) != 0 {
			exit(0)
		}
	}
}

// awaitRequest waits until the caller's socket has something to read.
//
// Telling the runtime of a wait puts its monitor thread to sleep, but has it run busily after the
// wait, which slows the fork. So the runtime is told only once the caller has been idle for a while.
func awaitRequest() {
	socket, busy := pollFD{fd: wire.Socket, events: pollIn}, syscall.Timespec{Sec: 1}
	if n, _, _ := syscall.RawSyscall6(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(&socket)), 1, uintptr(unsafe.Pointer(&busy)), 0, 0, 0); n == 1 {
		return
	}
	for socket.revents == 0 {
		_, _, _ = syscall.Syscall6(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(&socket)), 1, 0, 0, 0, 0)
	}
}

// The runtime keeps these two for packages outside the standard library. Between them, it does not
// switch goroutines.
//
//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()

// fork starts a helper or a warden as a child of the caller, and returns its pid or a negated errno.
func fork(request *wire.Fork, socket int, canUnshare bool) int64 {
	// The child makes the slow namespaces itself, so that many sandboxes can start at once.
	now := uintptr(request.Namespaces)
	if canUnshare {
		now &= syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID
	}
	// The caller could not write the id maps of a child that is not dumpable.
	prctl(syscall.PR_SET_DUMPABLE, 1)
	// The child stays pinned for good: a request to yield, made just before the fork, would
	// otherwise hand it to a scheduler that it does not have.
	procPin()
	pid, _, errno := syscall.RawSyscall6(syscall.SYS_CLONE, now|syscall.CLONE_PARENT|uintptr(syscall.SIGCHLD), 0, 0, 0, 0, 0)
	if pid == 0 {
		runChild(request, socket, uintptr(request.Namespaces)&^now)
	}
	procUnpin()
	if !request.Dumpable {
		prctl(syscall.PR_SET_DUMPABLE, 0)
	}
	if errno != 0 {
		return -int64(errno)
	}
	return int64(pid)
}

// stackRoom is several times the stack that a forked process uses.
const stackRoom = 32 << 10

// growStack has the runtime enlarge the stack now, since a forked process cannot.
//
//go:noinline
func growStack() byte {
	var room [stackRoom]byte
	return room[syscall.Getpid()%stackRoom]
}

// inheritedFileLimit returns the RLIMIT_NOFILE that this process started with, before
// package syscall's init raised it. Commands get the original back, since a high
// limit breaks programs that use select(2) or loop over every possible descriptor.
func inheritedFileLimit() (limit syscall.Rlimit) {
	var raised syscall.Rlimit
	must(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &raised))
	// Package syscall does not export the original, but Exec restores it before
	// calling execve, which fails here.
	_ = syscall.Exec("", nil, nil)
	must(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &raised))
	return limit
}

// findName sets name, from the field arg_start of proc_pid_stat(5).
//
//go:nocheckptr
func findName() {
	const argStart = 48
	stat := readFile("/proc/self/stat")
	// The second field is in parentheses, and may itself hold those and spaces.
	at := len(stat) - 1
	for at > 0 && stat[at] != ')' {
		at--
	}
	for field := 2; at > 0 && at < len(stat); at++ {
		if stat[at] != ' ' {
			continue
		}
		if field++; field == argStart {
			if address := leadingNumber(stat[at+1:]); address != 0 {
				name = unsafe.Slice((*byte)(unsafe.Add(nil, address)), len(wire.ArgForker))
			}
			return
		}
	}
}
