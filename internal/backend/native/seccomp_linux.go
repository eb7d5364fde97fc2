package native

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/landlock"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// loadedFilter is a program with the flags that load it.
type loadedFilter struct {
	*seccomp.Program
	flags  uintptr
	listen bool
}

type seccompFeatures struct {
	err error
	// listenFlags is 0 where a filter cannot have a listener.
	listenFlags uintptr
}

var seccompSupport = sync.OnceValue(func() (f seccompFeatures) {
	// The kernel checks the flags before it reads the program.
	knows := func(flags uintptr) syscallResult { return setFilter(flags, nil) }
	if r := knows(0); r.errno != unix.EFAULT {
		f.err = &spec.UnsupportedError{
			Layer:  spec.Seccomp,
			Cause:  fmt.Errorf("the kernel does not take filters: %w", r.errno),
			Remedy: "use a kernel with CONFIG_SECCOMP_FILTER, or pass sandbox.Optional(sandbox.Seccomp)",
		}
		return f
	}
	const listen = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
	for _, flags := range []uintptr{listen, listen | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV} {
		if knows(flags).errno == unix.EFAULT {
			f.listenFlags = flags
		}
	}
	if mode, _ := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0); mode != 0 && !canListen() {
		f.listenFlags = 0
	}
	return f
})

type syscallResult struct {
	value uintptr
	errno unix.Errno
}

func setFilter(flags uintptr, prog *unix.SockFprog) (r syscallResult) {
	r.value, _, r.errno = unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(prog)))
	return r
}

// canListen tries a listener on a thread that then ends. A chain of filters can
// have only one, and the caller's own container may hold it.
func canListen() bool {
	result := make(chan bool)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread never ends. While it is held, the next try gets another.
			defer runtime.UnlockOSThread()
			result <- canListen()
			return
		}
		_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
		allow := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}
		r := setFilter(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, &unix.SockFprog{Len: 1, Filter: &allow})
		if r.errno == 0 {
			_ = unix.Close(int(r.value))
		}
		result <- r.errno == 0
	}()
	return <-result
}

func (e *Engine) compileFilter() (*loadedFilter, error) {
	listenFlags := seccompSupport().listenFlags
	o := seccomp.Options{
		NoSetID:         e.setIDReachesRoot(),
		NoTruncate:      e.landlockMissesTruncate(),
		KeepCoreLimit:   true,
		HasEgressPolicy: e.Egress != nil,
		NoHostIPC:       !e.namespaces,
		Guest:           e.Spec.Guest,
		Reserve:         e.measuresDisk(),
		Notify:          listenFlags != 0,
		Observe:         e.Spec.Explain, ObserveExec: e.Spec.Explain,
	}
	if o.Observe && !o.Notify {
		return nil, &spec.UnsupportedError{
			Cause:  errors.New("explain mode: it needs a seccomp listener, and an outer sandbox holds the only one"),
			Remedy: "run without it",
		}
	}
	switch {
	case e.namespaces:
	case e.Spec.HostNetwork:
		o.Sockets = seccomp.SocketsInet
	case e.egress:
		o.Sockets = seccomp.SocketsTCP
	default:
		o.Sockets = seccomp.SocketsNone
	}
	program, err := seccomp.Compile(e.Spec.Seccomp, o)
	if err != nil {
		return nil, err
	}
	return &loadedFilter{program, uintptr(program.Flags()) | listenFlags, o.Notify}, nil
}

// setIDReachesRoot reports whether a set-id file that a command made could land
// on the host and belong to a root.
func (e *Engine) setIDReachesRoot() bool {
	return ids.AnyRoot() && (e.writesHost() || !e.namespaces)
}

// landlockMissesTruncate reports whether Landlock alone keeps commands from the
// host's files, at an ABI that lets any of them be truncated.
func (e *Engine) landlockMissesTruncate() bool {
	return !e.namespaces && e.ruleset != nil && e.abi < landlock.ABITruncate
}

// load adds the step that puts the filter on a child, and its listener in r. A
// profile may refuse anything, so only execve may follow.
func (f *loadedFilter) load(p *plan.Plan, r plan.Reg) {
	code := f.Bytes()
	prog := plan.Struct(p, struct {
		length uint16
		code   uint64
	}{length: uint16(len(code) / int(unsafe.Sizeof(unix.SockFilter{})))})
	p.Point(prog.Plus(8), p.Bytes(code))
	step := p.Call("load the seccomp filter", unix.SYS_SECCOMP, plan.Int(unix.SECCOMP_SET_MODE_FILTER), plan.Int(f.flags), prog)
	if f.listen {
		step.Opens(r)
		p.Return(r)
	}
}
