package seccomp

import (
	"cmp"
	"errors"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/proc"
)

// notification is struct seccomp_notif.
type notification struct {
	id    uint64
	pid   uint32
	_     uint32
	nr    uint32
	audit uint32
	_     uint64
	args  [6]uint64
}

// response is struct seccomp_notif_resp.
type response struct {
	id    uint64
	value int64
	errno int32 // negated
	flags uint32
}

type supervisor struct {
	prog *Program
	sink Sink

	mu   sync.Mutex
	file *os.File // nil once closed
	// current is file, for the replies that come later. They cannot take mu, because
	// closing a file waits for its users.
	current atomic.Pointer[os.File]
}

// Supervise answers the notifications on prog's listener, and takes ownership of
// it. A denial is recorded before the command sees the call fail.
//
// Supervision ends, and the listener is closed, when no process uses the filter any
// more or when stop is called. After that, calls that would have notified fail with
// ENOSYS. stop waits for the end, and may be called more than once.
func Supervise(listener *os.File, prog *Program, sink Sink) (stop func()) {
	s := &supervisor{prog: prog, sink: sink, file: listener}
	s.current.Store(listener)
	done := make(chan struct{})
	go func() {
		defer close(done)
		if sink.Done != nil {
			defer sink.Done()
		}
		defer s.close()
		file := listener
		// Setting a deadline fails on a file that the runtime's poller does not
		// watch.
		if err := file.SetReadDeadline(time.Time{}); err != nil {
			file = s.register()
		}
		for file != nil {
			if err := s.serve(file); err == nil {
				return
			}
			// A listener reports POLLERR when a signal interrupts the poll. The
			// poller then never watches that file again, so continue with a new
			// copy.
			file = s.register()
		}
	}()
	return func() {
		s.close()
		<-done
	}
}

func (s *supervisor) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file != nil {
		s.file.Close()
		s.file = nil
	}
}

// register replaces the listener by a copy that the runtime's poller watches.
// It returns nil if the listener is closed or cannot be polled.
func (s *supervisor) register() *os.File {
	for {
		file, err := s.tryRegister()
		if !errors.Is(err, unix.EMFILE) {
			return file
		}
		// Giving up would fail the command's notified calls for the rest of its life.
		time.Sleep(20 * time.Millisecond)
	}
}

func (s *supervisor) tryRegister() (*os.File, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.file == nil {
		return nil, os.ErrClosed
	}
	fd, err := unix.FcntlInt(s.file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer s.file.Close()
	err = unix.SetNonblock(fd, true)
	s.file = os.NewFile(uintptr(fd), "seccomp listener")
	s.current.Store(s.file)
	err = errors.Join(err, s.file.SetReadDeadline(time.Time{}))
	if err != nil {
		return nil, err
	}
	return s.file, nil
}

// serve returns nil when the listener has nothing more to give, and otherwise
// the poller's error.
func (s *supervisor) serve(file *os.File) error {
	conn, err := file.SyscallConn()
	for more := true; more && err == nil; {
		err = conn.Read(func(fd uintptr) bool {
			// SECCOMP_IOCTL_NOTIF_RECV blocks even under O_NONBLOCK, so poll first.
			fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
			_, err := unix.Poll(fds, 0)
			switch events := fds[0].Revents; {
			case errors.Is(err, unix.EINTR):
			case events&unix.POLLIN != 0:
				more = s.answer(fd)
			case err != nil || events&(unix.POLLHUP|unix.POLLNVAL) != 0:
				more = false
			case events&unix.POLLERR == 0:
				return false
			}
			return true
		})
	}
	return err
}

// answer handles one notification, and reports whether the listener works.
func (s *supervisor) answer(fd uintptr) bool {
	var n notification
	if errno := ioctl(fd, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&n)); errno != 0 {
		return errno == unix.ENOENT // a signal interrupted the call, so there is nothing to answer
	}
	if s.setIDInstead(&n) {
		return true
	}
	r := response{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
	switch a := s.judge(&n); {
	case a == actNotify:
		s.sink.Socket(s.call(&n))
		return true
	case a != actAllow:
		r = response{id: n.id, errno: -int32(a &^ actErrno)}
	case s.openInstead(&n):
		return true
	}
	errno := ioctl(fd, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&r))
	return errno == 0 || errno == unix.ENOENT
}

// judge returns actAllow, an errno action, or actNotify for a call that Sink.Socket has to
// make. It decides by the call's registers, which the command cannot change while it waits,
// and never by its memory, which it can.
func (s *supervisor) judge(n *notification) action {
	pol := s.prog.policy
	v := pol.decide(n.audit, n.nr, &n.args)
	name := pol.arch.callName(n.nr)
	if v.reason == byAllocation && s.sink.Reserve != nil {
		v = pol.reserve(s.sink.Reserve, n.pid, n.nr, &n.args)
		if v == allowed() {
			return actAllow
		}
	}
	if v.reason == byBroker && s.sink.Socket != nil {
		if v = pol.decideWithout(byBroker, n.nr, &n.args); v.action == actAllow || v.action == actLog {
			return actNotify
		}
	}
	if v.reason == byOtherProcess {
		if target, ok := targetOf(name, &n.args); ok && belongsTo(int(target), int(n.pid)) {
			// The target is the command's own, so only the profile's rules apply.
			v = pol.decideWithout(byOtherProcess, n.nr, &n.args)
			if v.action == actAllow || v.action == actLog {
				return actAllow
			}
		}
	}
	shown, selected := v.reason == byLockFile, v.reason
	if selected == byOpen || selected == byID || selected == byHabit {
		v = pol.decideWithout(selected, n.nr, &n.args)
		shown = v.action == actAllow || v.action == actLog
	}
	if shown || v.action == actAllow && n.nr < tableEnd && s.prog.role[n.nr] == roleObserved {
		c := s.call(n)
		c.NamesOtherID, c.IsHabit = selected == byID, selected == byHabit
		return s.show(c)
	}
	if v.action.kind() != actErrno {
		v = refused() // the filter did not allow the call, so the supervisor must not either
	}
	if v.reason == byAttribute && s.sink.SetID != nil {
		v.action = actEPERM // it is a capability, and other attributes are supported
	}
	if s.sink.Denials != nil && s.prog.reports(v) {
		s.record(n, name, v)
	}
	return v.action
}

// record adds the denial of a refused call to the list that it belongs in, if any.
func (s *supervisor) record(n *notification, name string, v verdict) {
	list := s.sink.Denials
	if seen := s.prog.visibility(name, &n.args, v); seen == routine && !s.prog.options.Observe {
		return
	} else if seen != reported {
		list = cmp.Or(s.sink.Probes, list)
	}
	holds := func(capability uint) bool { return proc.Process(n.pid).Status().Capabilities()>>capability&1 != 0 }
	list.Add(s.prog.denial(refusedCall{name, &n.args, holds}, v.reason))
}

// show passes a call that the policy allows to the sink, which can only make it fail.
func (s *supervisor) show(c Call) action {
	if s.sink.Observe != nil {
		s.sink.Observe(c)
	}
	if s.sink.Rename != nil && strings.HasPrefix(c.Name, "rename") {
		if errno := s.sink.Rename(c); errno != 0 {
			return actErrno | action(errno)
		}
	}
	return actAllow
}

func ioctl(fd, request uintptr, arg unsafe.Pointer) unix.Errno {
	_, errno := ioctlValue(fd, request, arg)
	return errno
}

func ioctlValue(fd, request uintptr, arg unsafe.Pointer) (int, unix.Errno) {
	for {
		value, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, request, uintptr(arg))
		if errno != unix.EINTR {
			return int(value), errno
		}
	}
}

// belongsTo reports whether the thread target is in the process of the thread
// caller, or in one of its descendants.
func belongsTo(target, caller int) bool {
	const maxDepth = 32
	process, _ := processAndParent(caller)
	for range maxDepth {
		own, parent := processAndParent(target)
		if own == 0 || own == process {
			return own != 0
		}
		target = parent
	}
	return false
}

// processAndParent returns the pids of a thread's process and of that process's
// parent, or zeros if the thread is gone.
func processAndParent(tid int) (process, parent int) {
	status := proc.Process(tid).Status()
	return status.Number("Tgid"), status.Number("PPid")
}
