package main

import (
	"maps"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// raise ends this process by a signal, without a core dump. It returns if the signal has no
// effect, as on PID 1.
func raise(sig syscall.Signal) {
	// The limit on core files would not stop a dump that the host pipes to a handler.
	if unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) != nil {
		return
	}
	runtime.LockOSThread()
	// Package signal cannot take the runtime's own handler away, which ignores some signals and
	// prints a trace for others. A struct sigaction of zeros means SIG_DFL.
	const maskSize = 8
	var byDefault [4]uint64
	if _, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(&byDefault)), 0, maskSize, 0, 0); errno != 0 && sig != unix.SIGKILL {
		return
	}
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{}, nil)
	_ = unix.Tgkill(unix.Getpid(), unix.Gettid(), sig)
}

// signalKeys returns the keys that a terminal turns into signals which end a program.
func signalKeys(terminal *os.File) map[syscall.Signal]byte {
	modes, err := unix.IoctlGetTermios(descriptor(terminal), unix.TCGETS)
	if err != nil || modes.Lflag&unix.ISIG == 0 {
		return nil
	}
	keys := map[syscall.Signal]byte{unix.SIGINT: modes.Cc[unix.VINTR], unix.SIGQUIT: modes.Cc[unix.VQUIT]}
	maps.DeleteFunc(keys, func(_ syscall.Signal, key byte) bool { return key == 0 }) // switched off
	return keys
}
