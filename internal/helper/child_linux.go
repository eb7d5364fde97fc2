//go:build amd64 || arm64

package helper

import (
	"syscall"
	"unsafe"

	"github.com/sandbox/sandbox/internal/helper/wire"
)

// runChild is the first thing that a forker's child does. It never returns.
func runChild(request *wire.Fork, socket int, namespaces uintptr) {
	// This closes the forker's socket, the one descriptor that the child must not keep.
	check(syscall.RawSyscall(syscall.SYS_DUP3, uintptr(socket), wire.Socket, syscall.O_CLOEXEC))
	closeFD(socket)
	if namespaces != 0 {
		if _, _, errno := syscall.RawSyscall(syscall.SYS_UNSHARE, namespaces, 0, 0); errno != 0 {
			helper.failFirst(wire.StepUnshare, errno)
		}
	}
	if request.Namespaces&syscall.CLONE_NEWUSER != 0 {
		keepCaps(request.Caps)
	}
	if request.Warden {
		runWarden()
	}
	helper.start()
	awaitCaller()
	helper.serve()
}

// keepCaps drops all capabilities but those in the mask. See capget(2).
func keepCaps(mask uint64) {
	const version3 = 0x20080522
	low, high := uint32(mask), uint32(mask>>32)
	header, sets := [2]uint32{version3}, [6]uint32{low, low, 0, high, high, 0}
	if _, _, errno := syscall.RawSyscall(syscall.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets)), 0); errno != 0 {
		helper.failFirst(wire.StepCaps, errno)
	}
}

// awaitCaller waits for the first request. By then the caller knows this process and has written
// its id maps, so the process can leave the forker's group and close itself to others.
func awaitCaller() {
	socket := pollFD{fd: wire.Socket, events: pollIn}
	for {
		if _, _, errno := syscall.RawSyscall6(syscall.SYS_PPOLL, uintptr(unsafe.Pointer(&socket)), 1, 0, 0, 0, 0); errno != syscall.EINTR {
			break
		}
	}
	if socket.revents != pollIn {
		exit(0) // the caller has hung up
	}
	check(syscall.RawSyscall(syscall.SYS_SETSID, 0, 0, 0))
	// Commands cannot trace a process that is not dumpable, or open its memory
	// and descriptors in /proc (ptrace(2)).
	prctl(syscall.PR_SET_DUMPABLE, 0)
}

// name is the memory of argv[0], which ps shows.
var name []byte

func setName(to string) { copy(name, to) }
