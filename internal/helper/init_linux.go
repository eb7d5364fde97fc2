//go:build amd64 || arm64

package helper

import (
	"runtime"
	"syscall"
	"unsafe"

	"github.com/sandbox/sandbox/internal/helper/wire"
)

// exitFailed is the status of a helper that could not do its work.
const exitFailed = 125

// How this package's init was called. Obstacle tells the build mode from these.
var (
	initOnMainThread bool
	initCallers      [8]uintptr
)

func init() {
	initOnMainThread = syscall.Gettid() == syscall.Getpid()
	runtime.Callers(0, initCallers[:])

	var role func()
	switch firstArgument() {
	case wire.ArgForker:
		role = runForker
	case wire.ArgStandIn:
		role = standIn
	default:
		return
	}
	// Whoever starts a helper chooses its system calls, so a set-id or
	// capability-bearing binary would hand its rights to anyone.
	if secureExecution() {
		println("sandbox: refusing to be a helper in a set-id binary")
		exit(exitFailed)
	}
	role()
	exit(exitFailed)
}

// Obstacle says why running /proc/self/exe would not reach this package's
// init, or is empty.
func Obstacle() string {
	// This check comes first, because a plugin's init runs on whichever thread
	// opened it, and could be mistaken for a C library's.
	frames := runtime.CallersFrames(initCallers[:])
	for more := true; more; {
		var f runtime.Frame
		f, more = frames.Next()
		if f.Function == "plugin.open" {
			return "this code is a plugin (-buildmode=plugin)"
		}
	}
	if !initOnMainThread {
		return "this code is a C library (-buildmode=c-shared or c-archive)"
	}
	if syscall.Getuid() != syscall.Geteuid() || syscall.Getgid() != syscall.Getegid() {
		return "this program is set-id"
	}
	return ""
}

// firstArgument returns argv[0], or "" if it is too long to be a marker. It reads
// /proc because this package cannot import os.
func firstArgument() string {
	var buf [32]byte
	fd, err := syscall.Open("/proc/self/cmdline", syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	n, _ := syscall.Read(fd, buf[:])
	_ = syscall.Close(fd)
	for i := range n {
		if buf[i] == 0 {
			return string(buf[:i])
		}
	}
	return ""
}

// secureExecution reports whether execve gave this process privileges, through
// set-id bits or file capabilities (AT_SECURE in getauxval(3)). It returns true
// when it cannot tell.
func secureExecution() bool {
	const atSecure = 23
	auxv := readFile("/proc/self/auxv")
	for ; len(auxv) >= 16; auxv = auxv[16:] {
		if pair := (*[2]uint64)(unsafe.Pointer(&auxv[0])); pair[0] == atSecure {
			return pair[1] != 0
		}
	}
	return true
}

// readFile returns a file's contents, or nil after any error.
func readFile(path string) []byte {
	fd, err := syscall.Open(path, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = syscall.Close(fd) }()
	data := make([]byte, 0, 512)
	for {
		n, err := syscall.Read(fd, data[len(data):cap(data)])
		if err != nil {
			return nil
		}
		if n == 0 {
			return data
		}
		data = data[:len(data)+n]
		if len(data) == cap(data) {
			data = append(data, 0)[:len(data)] // grow the buffer
		}
	}
}

// must ends the process if err is not nil.
func must(err error) {
	if err != nil {
		println("sandbox helper:", err.Error())
		exit(exitFailed)
	}
}
