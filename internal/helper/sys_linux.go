//go:build amd64 || arm64

package helper

import (
	"syscall"
	"unsafe"
)

// Constants that package syscall lacks. They are the same on amd64 and arm64.
const (
	sysPidfdSendSignal = 424
	sysPidfdOpen       = 434
	sysClone3          = 435
	sysCloseRange      = 436

	cloneIntoCgroup     = 1 << 33
	prSetChildSubreaper = 36
	rlimitLocks         = 10
	pollIn              = 1
)

// signalFD is the socket to which the signal handler writes a byte for each
// signal. The assembly files have the number built in.
const signalFD = 4

// vfork makes a clone or clone3 call whose child shares the stack, so it returns
// twice: 0 in the child, and then the child's pid or a negated errno in the parent.
func vfork(call, a0, a1 uintptr) int

// rawCall makes a system call without entering the runtime or growing the stack. It
// returns the result or a negated errno.
//
//go:noescape
func rawCall(call uintptr, args *[6]uintptr) int

// signalHandler returns the address of a handler written in assembly. The handler
// exits if the process itself faulted, and otherwise writes the signal's number to
// signalFD.
func signalHandler() uintptr

// exit ends the process. syscall.Exit would enter the runtime.
func exit(code int) { _, _, _ = syscall.RawSyscall(syscall.SYS_EXIT_GROUP, uintptr(code), 0, 0) }

// check takes the results of syscall.RawSyscall. It returns the first, or ends the process if
// the call has failed.
func check(result, _ uintptr, errno syscall.Errno) int {
	if errno != 0 {
		exit(exitFailed)
	}
	return int(result)
}

func prctl(option, value uintptr) {
	check(syscall.RawSyscall6(syscall.SYS_PRCTL, option, value, 0, 0, 0, 0))
}

func closeFD(fd int) { _, _, _ = syscall.RawSyscall(syscall.SYS_CLOSE, uintptr(fd), 0, 0) }

// read returns how many bytes it has read, or -1.
func read(fd int, buf []byte) int {
	n, _, _ := syscall.RawSyscall(syscall.SYS_READ, uintptr(fd), uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)))
	return int(n)
}

func kill(pid int, sig syscall.Signal) syscall.Errno {
	_, _, errno := syscall.RawSyscall(syscall.SYS_KILL, uintptr(pid), uintptr(sig), 0)
	return errno
}

// wait is wait4(2). It returns -1 with an error.
func wait(pid, options int, status *syscall.WaitStatus, usage *syscall.Rusage) (int, syscall.Errno) {
	got, _, errno := syscall.RawSyscall6(syscall.SYS_WAIT4, uintptr(pid), uintptr(unsafe.Pointer(status)),
		uintptr(options|syscall.WALL), uintptr(unsafe.Pointer(usage)), 0, 0)
	return int(got), errno
}

func sleep(nanoseconds int64) {
	_, _, _ = syscall.RawSyscall(syscall.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&syscall.Timespec{Nsec: nanoseconds})), 0, 0)
}

// prlimit is prlimit(2). Either pointer may be nil.
func prlimit(pid, resource int, set, old *syscall.Rlimit) syscall.Errno {
	_, _, errno := syscall.RawSyscall6(syscall.SYS_PRLIMIT64, uintptr(pid), uintptr(resource),
		uintptr(unsafe.Pointer(set)), uintptr(unsafe.Pointer(old)), 0, 0)
	return errno
}

// sigaction is the kernel's struct sigaction, which differs from the C library's.
type sigaction struct{ handler, flags, restorer, mask uintptr }

func setAction(sig syscall.Signal, act, old *sigaction) {
	_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(sig),
		uintptr(unsafe.Pointer(act)), uintptr(unsafe.Pointer(old)), 8, 0, 0)
}

// catchSignals replaces the Go runtime's signal handlers and unblocks all signals.
// With the runtime's handlers, a command could end the helper by signalling it.
//
// It installs a handler rather than SIG_IGN because execve resets a handled signal
// to its default action, but leaves an ignored one ignored (signal(7)). Commands so
// start with the defaults, even for signals that the caller ignores.
func catchSignals() {
	var act sigaction
	setAction(syscall.SIGSEGV, nil, &act) // for the runtime's flags and restorer
	act.handler = signalHandler()
	for sig := syscall.Signal(1); sig <= 64; sig++ {
		if sig != syscall.SIGKILL && sig != syscall.SIGSTOP {
			setAction(sig, &act, nil)
		}
	}
	blockSignals(0)
}

// blockSignals sets the calling thread's signal mask.
func blockSignals(mask uint64) {
	const sigSetMask = 2
	_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGPROCMASK, sigSetMask, uintptr(unsafe.Pointer(&mask)), 0, 8, 0, 0)
}

// closeStrays closes every descriptor above the socket. The caller may have left some open without
// close-on-exec, and no command must get them. If close_range(2) is missing or refused, the
// descriptors are listed from /proc.
func closeStrays() {
	_, _, errno := syscall.RawSyscall(sysCloseRange, signalFD, 1<<32-1, 0)
	if errno == 0 {
		return
	}
	fds := appendNumberedEntries(nil, "/proc/self/fd")
	if len(fds) == 0 {
		exit(exitFailed)
	}
	for _, fd := range fds {
		if fd >= signalFD {
			closeFD(fd)
		}
	}
}

func bytesOf[T comparable](v *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v))
}
