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
)

// signalFD is the descriptor to which the signal handler writes a byte for each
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

func exit(code int) { syscall.Exit(code) }

// must ends the process if err is not nil.
func must(err error) {
	if err != nil {
		println("sandbox helper:", err.Error())
		exit(exitFailed)
	}
}

func prctl(option, value uintptr) error {
	if _, _, errno := syscall.RawSyscall6(syscall.SYS_PRCTL, option, value, 0, 0, 0, 0); errno != 0 {
		return errno
	}
	return nil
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
	var none uint64
	const sigSetMask = 2
	_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGPROCMASK, sigSetMask, uintptr(unsafe.Pointer(&none)), 0, 8, 0, 0)
}

// closeInherited closes every descriptor above wire.Socket. The caller may have left
// some open without close-on-exec, and no command must get them. If close_range(2)
// is missing or refused, the descriptors are listed from /proc.
func closeInherited() {
	_, _, errno := syscall.RawSyscall(sysCloseRange, signalFD, 1<<32-1, 0)
	if errno == 0 {
		return
	}
	fds := appendNumberedEntries(nil, "/proc/self/fd")
	if len(fds) == 0 {
		must(syscall.EBADF)
	}
	for _, fd := range fds {
		if fd >= signalFD {
			_ = syscall.Close(fd)
		}
	}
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

func bytesOf[T comparable](v *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v))
}
