//go:build amd64 || arm64

package helper

import (
	"syscall"

	"github.com/sandbox/sandbox/internal/helper/wire"
)

const (
	standInOrphaned = "sandbox: the sandbox of this wrapped command is closed"
	standInDropped  = standInOrphaned + ", or its caller had no free descriptor"
)

// standIn is the process that os/exec starts in place of a wrapped command. It sends
// the caller its arguments, environment and standard streams, and the caller runs
// the real command in the sandbox. The stand-in then forwards the signals that it
// gets, and ends the way the command did. If the stand-in is killed, its stream
// closes and the caller kills the command. Package wire describes the messages.
func standIn() {
	closeStrays()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(err)
	// The new stream has to be at signalFD, where the signal handler writes. It gets
	// that number if wire.Socket, the one before it, is open. It is not open if the
	// sandbox was closed before this process started.
	if pair[0] != signalFD {
		println(standInOrphaned)
		return
	}
	if send(wire.Socket, []byte{0}, []int{pair[1], 0, 1, 2}) != 0 {
		println(standInOrphaned)
		return
	}
	must(syscall.Close(pair[1]))
	for _, name := range []string{"/proc/self/cmdline", "/proc/self/environ"} {
		data := readFile(name)
		size := uint32(len(data))
		if send(signalFD, append(bytesOf(&size), data...), nil) != 0 {
			println(standInDropped)
			return
		}
	}
	// A reader of the command's output must see its end, even while the command runs on.
	_, _ = syscall.Close(0), syscall.Close(1)
	// The caller starts the command only after this byte, which says that signals
	// are being forwarded. Otherwise a signal meant for the running command's handler
	// could kill the stand-in.
	catchSignals()
	_ = send(signalFD, []byte{0}, nil)

	var end [2]byte
	n, _, err := syscall.Recvfrom(signalFD, end[:], syscall.MSG_WAITALL)
	if err != nil || n != len(end) {
		println(standInDropped)
		return
	}
	if end[0] == wire.StandInExit {
		exit(int(end[1]))
	}
	// Die of the same signal as the command, by restoring its default action.
	sig := syscall.Signal(end[1])
	prctl(syscall.PR_SET_DUMPABLE, 0) // no core file
	setAction(sig, &sigaction{}, nil)
	_ = syscall.Tgkill(syscall.Getpid(), syscall.Gettid(), sig)
	exit(128 + int(sig))
}
