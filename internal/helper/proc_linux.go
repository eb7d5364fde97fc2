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
			must(errno)
		}
		if try > 0 {
			_ = syscall.Nanosleep(&syscall.Timespec{Nsec: pause}, nil)
		}
		var limit syscall.Rlimit
		if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err == nil {
			limit.Cur = limit.Max
			_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
		}
	}
}

// openProc opens a short absolute path for reading, without allocating.
func openProc(path []byte) (fd int, ok bool) {
	var terminated [64]byte
	copy(terminated[:], path)
	result, errno := retryForDescriptor(func() (uintptr, syscall.Errno) {
		fd, _, errno := syscall.Syscall(syscall.SYS_OPENAT, 0, uintptr(unsafe.Pointer(&terminated)), syscall.O_RDONLY|syscall.O_CLOEXEC)
		return fd, errno
	})
	return int(result), errno == 0
}

// readFile returns a file's contents, or nil after any error.
func readFile(path string) []byte {
	fd, ok := openProc([]byte(path))
	if !ok {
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

// appendNumberedEntries appends the entries of dir whose names are numbers, such as
// the pids in /proc.
func appendNumberedEntries(numbers []int, dir string) []int {
	fd, ok := openProc([]byte(dir))
	if !ok {
		return numbers
	}
	defer func() { _ = syscall.Close(fd) }()
	const sizeAt, nameAt = unsafe.Offsetof(syscall.Dirent{}.Reclen), unsafe.Offsetof(syscall.Dirent{}.Name)
	var buf [4096]byte
	for {
		n, err := syscall.ReadDirent(fd, buf[:])
		if err != nil || n == 0 {
			return numbers
		}
		for entries := buf[:n]; len(entries) > 0; {
			if name := entries[nameAt:]; name[0] >= '0' && name[0] <= '9' {
				numbers = append(numbers, leadingNumber(name))
			}
			size := *(*uint16)(unsafe.Pointer(&entries[sizeAt]))
			entries = entries[size:]
		}
	}
}

// parentOf returns the pid of a process's parent, or false if the process is gone.
func parentOf(pid int) (int, bool) {
	var buf [256]byte
	path := append(buf[:0], "/proc/"...)
	path = append(appendDecimal(path, pid), "/stat"...)
	fd, ok := openProc(path)
	if !ok {
		return 0, false
	}
	n, _ := syscall.Read(fd, buf[:])
	_ = syscall.Close(fd)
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

func appendDecimal(to []byte, n int) []byte {
	unit := 1
	for unit*10 <= n {
		unit *= 10
	}
	for ; unit > 0; unit /= 10 {
		to = append(to, byte('0'+n/unit%10))
	}
	return to
}
