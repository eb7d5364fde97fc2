//go:build amd64 || arm64

package helper

import (
	"syscall"
	"unsafe"
)

// What package syscall lacks. The numbers are the same on every architecture.
const (
	sysPidfdSendSignal = 424
	sysPidfdOpen       = 434
	sysClone3          = 435
	sysCloseRange      = 436

	cloneIntoCgroup     = 1 << 33
	prSetChildSubreaper = 36
	rlimitLocks         = 10
)

// signalFD receives a byte for each signal. The handler has it built in.
const signalFD = 4

// vfork makes a clone call that returns twice on one stack. The result is a
// pid, 0 in the child, or a negated errno.
func vfork(call, a0, a1 uintptr) int

// rawCall returns a result or a negated errno, and never grows the stack.
//
//go:noescape
func rawCall(call uintptr, args *[6]uintptr) int

// signalHandler returns the address of a handler that exits on a real fault
// and otherwise writes the signal's number to signalFD.
func signalHandler() uintptr

func exit(code int) { syscall.Exit(code) }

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

type sigaction struct{ handler, flags, restorer, mask uintptr }

func setAction(sig syscall.Signal, act, old *sigaction) {
	_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION, uintptr(sig),
		uintptr(unsafe.Pointer(act)), uintptr(unsafe.Pointer(old)), 8, 0, 0)
}

// catchSignals takes every signal away from the Go runtime, which would die of
// one sent by a command. A handler, unlike SIG_IGN, does not outlive execve,
// so commands start with defaults whatever the caller ignored.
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

// closeInherited closes what the caller left open across exec.
func closeInherited() {
	if _, _, errno := syscall.RawSyscall(sysCloseRange, signalFD, 1<<32-1, 0); errno == 0 {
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

// inheritedFileLimit returns the limit on descriptors from before package
// syscall raised it. Programs that use select, or loop over every descriptor,
// need it back.
func inheritedFileLimit() (limit syscall.Rlimit) {
	var raised syscall.Rlimit
	must(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &raised))
	_ = syscall.Exec("", nil, nil) // it restores the limit, and then fails
	must(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	must(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &raised))
	return limit
}

func bytesOf[T comparable](v *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v))
}
