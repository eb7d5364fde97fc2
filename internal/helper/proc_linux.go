//go:build amd64 || arm64

package helper

import (
	"syscall"
	"unsafe"
)

// insist repeats a call that the helper cannot do without, while it finds no free
// descriptor. After a second it ends the sandbox: a command can lower the helper's
// limit for good, and could then not be found and killed.
func insist(call func() (uintptr, syscall.Errno)) (uintptr, syscall.Errno) {
	const tries, pause = 100, 10e6 // nanoseconds
	for try := 0; ; try++ {
		result, errno := call()
		// dup3 gives EBADF for a number beyond the limit.
		if errno != syscall.EMFILE && errno != syscall.ENFILE && errno != syscall.EBADF {
			return result, errno
		}
		if try == tries {
			must(errno)
		}
		if try > 0 {
			_ = syscall.Nanosleep(&syscall.Timespec{Nsec: pause}, nil)
		}
		var limit syscall.Rlimit
		if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil {
			limit.Cur = limit.Max
			_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
		}
	}
}

// openProc opens a short absolute path for reading, without allocating.
func openProc(path []byte) (fd int, ok bool) {
	var terminated [64]byte
	copy(terminated[:], path)
	result, errno := insist(func() (uintptr, syscall.Errno) {
		fd, _, errno := syscall.Syscall(syscall.SYS_OPENAT, 0, uintptr(unsafe.Pointer(&terminated)), syscall.O_RDONLY|syscall.O_CLOEXEC)
		return fd, errno
	})
	return int(result), errno == 0
}

// readFile returns nothing on any error.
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
		if data = data[:len(data)+n]; len(data) == cap(data) {
			data = append(data, 0)[:len(data)]
		}
	}
}

// appendNumberedEntries appends the names in a directory that are numbers.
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
	// "pid (name) S parent ...", where the name may hold anything.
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
