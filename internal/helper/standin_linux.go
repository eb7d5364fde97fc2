//go:build amd64 || arm64

package helper

import (
	"syscall"

	"github.com/sandbox/sandbox/internal/helper/wire"
)

const (
	proxyOrphaned = "sandbox: the sandbox of this wrapped command is closed"
	proxyDropped  = proxyOrphaned + ", or its caller had no free descriptor"
)

// proxy is the process that os/exec sees in place of a wrapped command. The
// caller runs the real one, and ends it when the proxy's stream closes.
func proxy() {
	closeInherited()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(err)
	// Once the sandbox is closed, its socket's number is free for the pair.
	if pair[0] != signalFD || send(wire.Socket, []byte{0}, []int{pair[1], 0, 1, 2}) != nil {
		println(proxyOrphaned)
		return
	}
	must(syscall.Close(pair[1]))
	for _, name := range []string{"/proc/self/cmdline", "/proc/self/environ"} {
		data := readFile(name)
		size := uint32(len(data))
		if send(signalFD, append(bytesOf(&size), data...), nil) != nil {
			println(proxyDropped)
			return
		}
	}
	// The command waits for this byte. Were it to run earlier, a signal meant
	// for its handler could kill the proxy.
	catchSignals()
	_ = send(signalFD, []byte{0}, nil)

	var end [2]byte
	n, _, err := syscall.Recvfrom(signalFD, end[:], syscall.MSG_WAITALL)
	if err != nil || n != len(end) {
		println(proxyDropped)
		return
	}
	if end[0] == wire.StandInExit {
		exit(int(end[1]))
	}
	sig := syscall.Signal(end[1])
	_ = prctl(syscall.PR_SET_DUMPABLE, 0) // no core file
	setAction(sig, &sigaction{}, nil)
	_ = syscall.Tgkill(syscall.Getpid(), syscall.Gettid(), sig)
	exit(128 + int(sig))
}
