//go:build amd64 || arm64

package helper

import (
	"syscall"
	"unsafe"

	"github.com/sandbox/sandbox/internal/helper/wire"
)

// machine carries out programs. A child shares it with the helper, which is
// how the child's results come back.
type machine struct {
	registers [wire.Registers]int
	owns      [wire.Registers]bool

	fileLimit syscall.Rlimit // for children, unless zero

	head  *wire.Program
	steps []wire.Step
	data  []byte
	files []int

	args     [6]uintptr
	done     wire.DoneBody
	finished bool // the last step was reached without a failure
	inExec   bool
	returned [wire.FilesPerSend]int
	returns  int
}

func (m *machine) load(body []byte, files []int) {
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
func (m *machine) unload() {
	for r := wire.Lasting; r < wire.Registers; r++ {
		m.release(r)
	}
	for _, fd := range m.returned[:m.returns] {
		_ = syscall.Close(fd)
	}
}

//go:nosplit
//go:norace
func (m *machine) release(r int) {
	if m.owns[r] {
		m.owns[r] = false
		m.args[0] = uintptr(m.registers[r])
		rawCall(syscall.SYS_CLOSE, &m.args)
	}
}

// run also runs in a child between vfork and exec, where the runtime must not
// be entered: no allocation, no stack growth, no pointer writes.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (m *machine) run() {
	for i := 0; i < len(m.steps); i++ {
		s := &m.steps[i]
		m.done.Step = int32(i)
		result := m.call(s)
		if errno := uint(-result); result < 0 && errno < 4096 {
			if errno == uint(syscall.EINTR) {
				i--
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

//go:nosplit
//go:norace
//go:nocheckptr
func (m *machine) call(s *wire.Step) int {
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

// Sharing descriptors lets a child hand over what it opens with its reduced
// rights, its seccomp listener included. execve ends the sharing.
const childFlags = syscall.CLONE_VM | syscall.CLONE_VFORK | syscall.CLONE_FILES

var intoCgroup = cloneArgs{flags: childFlags | cloneIntoCgroup, exitSignal: uint64(syscall.SIGCHLD)}

// runInChild returns the child's pid once it has ended or called execve.
func (m *machine) runInChild() int {
	// Docker refuses clone3, so it is used only where it has to be.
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
		m.done.Errno = uint32(syscall.EINTR) // killed on the way
	}
	return pid
}

// fork has a frame of its own, because the child tramples it.
//
//go:noinline
//go:nosplit
//go:norace
func (m *machine) fork(call, a0, a1 uintptr) int {
	if pid := vfork(call, a0, a1); pid != 0 {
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
	// The child shares this thread's stack, so no handler may run in it.
	pid := new(machine).forkMasked(syscall.CLONE_NEWUSER | childFlags)
	if pid < 0 {
		return 0, syscall.Errno(-pid)
	}
	return pid, nil
}

// forkMasked cannot be preempted, so it stays on one thread.
//
//go:nosplit
//go:norace
func (m *machine) forkMasked(flags uintptr) int {
	const sigSetMask = 2
	all, old := ^uint64(0), uint64(0)
	args := [6]uintptr{sigSetMask, uintptr(unsafe.Pointer(&all)), uintptr(unsafe.Pointer(&old)), 8}
	rawCall(syscall.SYS_RT_SIGPROCMASK, &args)
	pid := m.fork(syscall.SYS_CLONE, flags, 0)
	args[1], args[2] = uintptr(unsafe.Pointer(&old)), 0
	rawCall(syscall.SYS_RT_SIGPROCMASK, &args)
	return pid
}
