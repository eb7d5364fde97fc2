//go:build amd64 || arm64

package helper

import (
	"syscall"
	"unsafe"
)

// retryForDescriptor repeats call while it fails for lack of a free descriptor.
//
// A command that runs as the helper's user can lower the helper's RLIMIT_NOFILE
// with prlimit(2). Each retry therefore raises the soft limit to the hard one. If
// the call still fails after a second, the helper exits, which ends the sandbox:
// without descriptors it could not find and kill a command's processes.
func retryForDescriptor(call func() (uintptr, syscall.Errno)) (uintptr, syscall.Errno) {
	const tries, pause = 100, 10e6 // nanoseconds
	for try := 0; ; try++ {
		result, errno := call()
		// dup3 gives EBADF for a number beyond the limit. sendmsg gives ETOOMANYREFS if the
		// user's processes have more descriptors in flight than the limit (unix(7)).
		if errno != syscall.EMFILE && errno != syscall.ENFILE && errno != syscall.EBADF && errno != syscall.ETOOMANYREFS {
			return result, errno
		}
		if try == tries {
			exit(exitFailed)
		}
		if try > 0 {
			sleep(pause)
		}
		var limit syscall.Rlimit
		if prlimit(0, syscall.RLIMIT_NOFILE, nil, &limit) == 0 {
			limit.Cur = limit.Max
			_ = prlimit(0, syscall.RLIMIT_NOFILE, &limit, nil)
		}
	}
}

// procPath is an absolute path that ends with a NUL.
type procPath [64]byte

// openProc opens a path in /proc for reading, even if Landlock forbids that to the main thread.
func openProc(path *procPath) (fd int, ok bool) {
	result, errno := retryForDescriptor(func() (uintptr, syscall.Errno) { return side.open(path) })
	return int(result), errno == 0
}

// appendNumberedEntries appends the entries of dir whose names are numbers, such as
// the pids in /proc.
func appendNumberedEntries(numbers []int, dir string) []int {
	var path procPath
	copy(path[:], dir)
	fd, ok := openProc(&path)
	if !ok {
		return numbers
	}
	const sizeAt, nameAt = unsafe.Offsetof(syscall.Dirent{}.Reclen), unsafe.Offsetof(syscall.Dirent{}.Name)
	var buf [4096]byte
	for {
		n, _, errno := syscall.RawSyscall(syscall.SYS_GETDENTS64, uintptr(fd), uintptr(unsafe.Pointer(&buf)), uintptr(len(buf)))
		if errno != 0 || n == 0 {
			closeFD(fd)
			return numbers
		}
		for entries := buf[:n]; len(entries) > 0; {
			if name := entries[nameAt:]; name[0] >= '0' && name[0] <= '9' {
				numbers = push(numbers, leadingNumber(name))
			}
			size := *(*uint16)(unsafe.Pointer(&entries[sizeAt]))
			entries = entries[size:]
		}
	}
}

// parentOf returns the pid of a process's parent, or false if the process is gone.
func parentOf(pid int) (int, bool) {
	var path procPath
	end := copy(path[:], "/proc/")
	end += putDecimal(path[end:], pid)
	copy(path[end:], "/stat")
	fd, ok := openProc(&path)
	if !ok {
		return 0, false
	}
	var buf [256]byte
	n := read(fd, buf[:])
	closeFD(fd)
	// The format is "pid (name) S parent ..." (proc_pid_stat(5)). The name may
	// contain parentheses, so look for the last one.
	for i := n - 5; i > 0; i-- {
		if buf[i] == ')' {
			return leadingNumber(buf[i+4 : n]), true
		}
	}
	return 0, false
}

func leadingNumber(s []byte) int {
	n := 0
	for _, c := range s {
		if c < '0' || c > '9' {
			break
		}
		n = n*10 + int(c-'0')
	}
	return n
}

// putDecimal writes n at the start of to, and returns the number of digits.
func putDecimal(to []byte, n int) (digits int) {
	unit := 1
	for unit*10 <= n {
		unit *= 10
	}
	for ; unit > 0; unit /= 10 {
		to[digits] = byte('0' + n/unit%10)
		digits++
	}
	return digits
}
