//go:build amd64 || arm64

package helper

import (
	"syscall"
	"unsafe"
)

// This file stands in for the runtime's allocator, which a forked process must not call.

// allocate maps n zeroed elements, which must hold no pointer. It returns nil if there is no room.
//
//go:nocheckptr
func allocate[T byte | int | command](n int) []T {
	var element T
	at, _, errno := syscall.RawSyscall6(syscall.SYS_MMAP, 0, uintptr(n)*unsafe.Sizeof(element),
		syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANONYMOUS, ^uintptr(0), 0)
	if errno != 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Add(nil, at)), n)
}

// free unmaps what allocate has returned.
func free[T byte | int | command](list []T) {
	if list = list[:cap(list)]; len(list) > 0 {
		_, _, _ = syscall.RawSyscall(syscall.SYS_MUNMAP, uintptr(unsafe.Pointer(&list[0])), uintptr(len(list))*unsafe.Sizeof(list[0]), 0)
	}
}

// mustAllocate is allocate, but ends the process if there is no room.
func mustAllocate[T byte | int | command](n int) []T {
	list := allocate[T](n)
	if list == nil {
		exit(exitFailed)
	}
	return list
}

// push is append, for a slice that is nil or comes from allocate.
func push[T int | command](list []T, v T) []T {
	n := len(list)
	if n == cap(list) {
		larger := mustAllocate[T](max(2*n, 512))
		copy(larger, list)
		free(list)
		list = larger
	}
	list = list[:n+1]
	list[n] = v
	return list
}

// pidSet has a bit for each possible process id. Only the pages that it has used take memory.
type pidSet []byte

const pidLimit = 1 << 22 // PID_MAX_LIMIT in proc_sys_kernel(5)

// clear empties the set, and must be called before the first use.
func (s *pidSet) clear() {
	free(*s)
	*s = mustAllocate[byte](pidLimit / 8)
}

func (s *pidSet) add(pid int)      { (*s)[pid/8] |= 1 << (pid % 8) }
func (s *pidSet) has(pid int) bool { return (*s)[pid/8]&(1<<(pid%8)) != 0 }
