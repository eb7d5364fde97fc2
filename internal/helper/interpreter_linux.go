//go:build amd64 || arm64

package helper

import (
	"syscall"
	"unsafe"

	"github.com/sandbox/sandbox/internal/helper/wire"
)

// interpreter runs programs, the wire form of plans. A vfork child shares the
// helper's memory, so the helper finds the child's results in these fields.
type interpreter struct {
	registers [wire.Registers]int
	owns      [wire.Registers]bool // the register holds a descriptor, which the interpreter must close

	fileLimit syscall.Rlimit // the RLIMIT_NOFILE to give each child, unless it is zero

	// The loaded program.
	head  *wire.Program
	steps []wire.Step
	data  []byte
	files []int

	// The state of its run.
	args     [6]uintptr
	done     wire.DoneBody
	finished bool                   // the last step was reached without a failure
	inExec   bool                   // execve was called and has not returned
	returned [wire.FilesPerSend]int // descriptors for the reply
	returns  int                    // how many of them are set
}

// load points the interpreter at a request's body, without copying it. The caller
// could not know where the data would lie in this process, so pointers within the
// data arrive as offsets, and load turns them into addresses.
func (m *interpreter) load(body []byte, files []int) {
	m.head = (*wire.Program)(unsafe.Pointer(&body[0]))
	body = body[unsafe.Sizeof(*m.head):]
	m.steps = unsafe.Slice((*wire.Step)(unsafe.Pointer(&body[0])), m.head.Steps)
	body = body[uintptr(len(m.steps))*unsafe.Sizeof(wire.Step{}):]
	pointers := unsafe.Slice((*uint64)(unsafe.Pointer(&body[0])), m.head.Pointers)
	m.data = body[len(pointers)*8:]
	for _, at := range pointers {
		*(*uintptr)(unsafe.Pointer(&m.data[at])) += uintptr(unsafe.Pointer(&m.data[0]))
	}
	m.files, m.done, m.finished, m.inExec, m.returns = files, wire.DoneBody{}, false, false, 0
}

// unload closes the descriptors that lived for one program.
func (m *interpreter) unload() {
	for r := wire.Lasting; r < wire.Registers; r++ {
		m.release(r)
	}
	for _, fd := range m.returned[:m.returns] {
		closeFD(fd)
	}
}

// release closes the descriptor in register r, if it holds one.
//
//go:nosplit
//go:norace
func (m *interpreter) release(r int) {
	if m.owns[r] {
		m.owns[r] = false
		m.args[0] = uintptr(m.registers[r])
		rawCall(syscall.SYS_CLOSE, &m.args)
	}
}

// run carries out the loaded program's steps, and leaves the outcome in m.done. It
// also runs in a child between vfork and execve, where it must not enter the
// runtime: no allocation, no stack growth, no pointer writes.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (m *interpreter) run() {
	for i := 0; i < len(m.steps); i++ {
		s := &m.steps[i]
		m.done.Step = int32(i)
		result := m.call(s)
		// The kernel returns an error as a value from -4095 to -1.
		if errno := uint(-result); result < 0 && errno < 4096 {
			if errno == uint(syscall.EINTR) {
				i-- // try the step again
				continue
			}
			if errno >= 128 || s.Tolerate[errno/64]&(1<<(errno%64)) == 0 {
				m.done.Errno = uint32(errno)
				return
			}
			if errno == uint(syscall.EACCES) {
				m.done.Denied = 1
			}
			i += int(s.Skip)
		}
		if s.Out != 0 {
			m.release(int(s.Out))
			m.registers[s.Out], m.owns[s.Out] = result, s.Opens && result >= 0
		}
	}
	m.finished = true
}

// call carries out one step, and returns its result or a negated errno.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (m *interpreter) call(s *wire.Step) int {
	for a := range m.args {
		v := uintptr(s.Args[a])
		switch s.Kinds[a] {
		case wire.Address:
			v = uintptr(unsafe.Pointer(&m.data[v]))
		case wire.Register:
			v = uintptr(m.registers[v])
		case wire.File:
			v = uintptr(m.files[v])
		}
		m.args[a] = v
	}
	switch s.Call {
	case wire.Store:
		*(*uint32)(unsafe.Pointer(&m.data[s.Args[0]])) = uint32(m.args[1])
	case wire.Return:
		if r := m.args[0]; m.owns[r] {
			m.returned[m.returns], m.owns[r] = m.registers[r], false
			m.returns++
		}
	case wire.Nop:
	default:
		m.inExec = s.Call == syscall.SYS_EXECVE
		result := rawCall(uintptr(s.Call), &m.args)
		m.inExec = false
		return result
	}
	return 0
}

// cloneArgs is the kernel's struct clone_args.
type cloneArgs struct {
	flags, pidfd, childTID, parentTID, exitSignal, stack, stackSize, tls, setTID, setTIDSize, cgroup uint64
}

// childFlags make a child that shares the helper's memory and descriptor table,
// and suspend the calling thread until the child exits or calls execve (clone(2)).
// With the shared table, the helper can send the caller what the child opened
// after giving up its rights, such as its seccomp listener. execve gives the child
// a table of its own.
const childFlags = syscall.CLONE_VM | syscall.CLONE_VFORK | syscall.CLONE_FILES

// intoCgroup is the argument of clone3. It is a global because the kernel gets its
// address as an integer, and a goroutine's stack can move.
var intoCgroup = cloneArgs{flags: childFlags | cloneIntoCgroup, exitSignal: uint64(syscall.SIGCHLD)}

// runInChild runs the loaded program in a new child. It returns the child's pid,
// or a negated errno, once the child has ended or called execve.
func (m *interpreter) runInChild() int {
	// Docker's seccomp profile refuses clone3, so it is used only to start the child
	// in a cgroup, which clone cannot do.
	call, a0, a1 := uintptr(syscall.SYS_CLONE), uintptr(childFlags|syscall.SIGCHLD), uintptr(0)
	if m.head.Cgroup != 0 {
		intoCgroup.cgroup = uint64(m.files[m.head.Cgroup-1])
		call, a0, a1 = sysClone3, uintptr(unsafe.Pointer(&intoCgroup)), unsafe.Sizeof(intoCgroup)
	}
	pid := m.fork(call, a0, a1)
	switch {
	case pid < 0:
		m.done = wire.DoneBody{Errno: uint32(-pid), Step: wire.StepRequest}
	case m.done.Errno == 0 && !m.finished && !m.inExec:
		m.done.Errno = uint32(syscall.EINTR) // the child was killed partway through
	}
	return pid
}

// fork makes the clone call, and returns its result in the parent. The child runs
// the program and never returns. The child works on the parent's stack and
// overwrites this function's frame, so fork must not be inlined into a caller whose
// variables the parent still needs.
//
//go:noinline
//go:nosplit
//go:norace
func (m *interpreter) fork(call, a0, a1 uintptr) int {
	pid := vfork(call, a0, a1)
	if pid != 0 {
		return pid
	}
	if m.fileLimit.Max != 0 {
		m.args = [6]uintptr{0, syscall.RLIMIT_NOFILE, uintptr(unsafe.Pointer(&m.fileLimit))}
		rawCall(syscall.SYS_PRLIMIT64, &m.args)
	}
	m.run()
	for {
		m.args[0] = exitFailed
		rawCall(syscall.SYS_EXIT_GROUP, &m.args)
	}
}

// NewUserNamespace returns the pid of a child that has already exited in a new
// user namespace. Until it is reaped, the namespace can be mapped and opened.
func NewUserNamespace() (int, error) {
	// The child shares this thread's stack, so no signal handler may run in it. The
	// interpreter has no program, so the child exits at once.
	pid := new(interpreter).forkMasked(syscall.CLONE_NEWUSER | childFlags)
	if pid < 0 {
		return 0, syscall.Errno(-pid)
	}
	return pid, nil
}

// forkMasked calls fork with all signals blocked. A signal mask belongs to one
// thread. The goroutine stays on that thread throughout, because the runtime does
// not preempt nosplit functions.
//
//go:nosplit
//go:norace
func (m *interpreter) forkMasked(flags uintptr) int {
	const sigSetMask = 2
	all, old := ^uint64(0), uint64(0)
	args := [6]uintptr{sigSetMask, uintptr(unsafe.Pointer(&all)), uintptr(unsafe.Pointer(&old)), 8}
	rawCall(syscall.SYS_RT_SIGPROCMASK, &args)
	pid := m.fork(syscall.SYS_CLONE, flags, 0)
	args[1], args[2] = uintptr(unsafe.Pointer(&old)), 0
	rawCall(syscall.SYS_RT_SIGPROCMASK, &args)
	return pid
}
