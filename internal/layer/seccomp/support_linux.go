package seccomp

import (
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
)

// Check is this layer's probe. It says why the kernel cannot load a filter, or is nil.
func Check() error { return kernelSupport().err }

// CanListen reports whether a filter can have a supervisor.
func CanListen() bool { return kernelSupport().listenFlags != 0 }

type support struct {
	err error
	// listenFlags are the flags that give a filter a listener, through which the
	// supervisor hears of calls. They are 0 where a filter cannot have one.
	listenFlags uintptr
}

var kernelSupport = sync.OnceValue(func() (s support) {
	// The kernel checks the flags before it reads the program. So with no program,
	// EFAULT means that it knows the flags.
	if _, errno := setFilter(0, nil); errno != unix.EFAULT {
		s.err = &spec.UnsupportedError{
			Layer:  spec.Seccomp,
			Cause:  fmt.Errorf("the kernel does not take filters: %w", errno),
			Remedy: fmt.Sprintf("use a kernel with CONFIG_SECCOMP_FILTER, or pass %s", spec.Optional(spec.Seccomp)),
		}
		return s
	}
	const listen = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
	for _, flags := range []uintptr{listen, listen | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV} {
		if _, errno := setFilter(flags, nil); errno == unix.EFAULT {
			s.listenFlags = flags
		}
	}
	mode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	if mode != 0 && !canListen() {
		s.listenFlags = 0
	}
	return s
})

func setFilter(flags uintptr, prog *unix.SockFprog) (listener uintptr, errno unix.Errno) {
	listener, _, errno = unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(prog)))
	return listener, errno
}

// canListen loads a filter with a listener on a thread that then ends. A chain of
// filters can have only one listener, and the caller's own container may hold it.
func canListen() bool {
	result := make(chan bool)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread would keep the filter for good. While this goroutine
			// holds that thread, the next try has to get another.
			defer runtime.UnlockOSThread()
			result <- canListen()
			return
		}
		_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
		allow := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}
		listener, errno := setFilter(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, &unix.SockFprog{Len: 1, Filter: &allow})
		if errno == 0 {
			_ = unix.Close(int(listener))
		}
		result <- errno == 0
	}()
	return <-result
}
