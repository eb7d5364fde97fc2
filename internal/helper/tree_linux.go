//go:build amd64 || arm64

package helper

import (
	"syscall"

	"github.com/sandbox/sandbox/internal/helper/wire"
)

// runWarden starts a helper as its child and, when that ends or stops, kills every
// process that is left. As a subreaper the warden inherits all orphans, so none
// escapes it.
//
// The helper cannot do this job alone. Without namespaces a command can kill the
// helper, because Landlock allows signals within a domain and the two share one. The
// warden is outside that domain.
func runWarden() {
	setName(wire.ArgWarden)
	prctl(prSetChildSubreaper, 1)
	awaitCaller()
	pid := check(syscall.RawSyscall6(syscall.SYS_CLONE, uintptr(syscall.SIGCHLD), 0, 0, 0, 0, 0))
	if pid == 0 {
		helper.start()
		helper.serve()
	}
	closeFD(wire.Socket)
	for {
		var status syscall.WaitStatus
		// WUNTRACED also reports a stop. A stopped helper would never notice that its
		// caller has gone, so it counts as ended.
		got, _ := wait(-1, syscall.WUNTRACED, &status, nil)
		if got == pid {
			killDescendants()
			exit(status.ExitStatus() & 0xff)
		}
	}
}

// killDescendants kills and reaps processes until this one has no child left.
func killDescendants() {
	for {
		pid, errno := wait(-1, syscall.WNOHANG, nil, nil)
		if errno == syscall.ECHILD {
			return
		}
		if pid > 0 {
			continue
		}
		if syscall.Getpid() == 1 {
			_ = kill(-1, syscall.SIGKILL)
		} else {
			found := signalMarked(syscall.SIGKILL, 0, ^uint64(0))
			if !found {
				// A child exists but was not signalled, so waiting for it could
				// block.
				sleep(1e6)
				continue
			}
		}
		_, _ = wait(-1, 0, nil, nil)
	}
}

// These are the buffers of signalMarked.
var (
	listed   []int
	signaled pidSet
	foreign  pidSet // the sessions that have no descendant of this process
)

// signalMarked signals each descendant whose mark (see wire.SignalBody) is in the
// range, and reports whether there was one. For SIGKILL it repeats until a pass finds no
// new process, in order to catch those that were forked during the last pass.
func signalMarked(sig syscall.Signal, markMin, markMax uint64) (found bool) {
	signaled.clear()
	for again := true; again; {
		again = false
		foreign.clear() // since a session's id can be used again
		listed = appendNumberedEntries(listed[:0], "/proc")
		for _, pid := range listed {
			if !signaled.has(pid) && signalIfMarked(pid, sig, markMin, markMax) {
				signaled.add(pid)
				// A killed process cannot fork again, so the passes come to an end.
				found, again = true, sig == syscall.SIGKILL
			}
		}
	}
	return found
}

func signalIfMarked(pid int, sig syscall.Signal, markMin, markMax uint64) bool {
	// A pidfd keeps referring to the same process. It is opened before the checks, so
	// if the pid is reused meanwhile, the signal cannot reach the new process.
	pidfd, errno := retryForDescriptor(func() (uintptr, syscall.Errno) {
		fd, _, errno := syscall.RawSyscall(sysPidfdOpen, uintptr(pid), 0, 0)
		return fd, errno
	})
	if errno != 0 {
		return false
	}
	errno = syscall.ESRCH
	if mark, ok := markOf(pid); ok && markMin <= mark && mark <= markMax && isDescendant(pid) {
		_, _, errno = syscall.RawSyscall6(sysPidfdSendSignal, pidfd, uintptr(sig), 0, 0, 0, 0)
	}
	closeFD(int(pidfd))
	return errno == 0
}

func markOf(pid int) (mark uint64, ok bool) {
	var limit syscall.Rlimit
	errno := prlimit(pid, rlimitLocks, nil, &limit)
	return limit.Max, errno == 0
}

// isDescendant reports whether pid descends from this process. For PID 1 that is
// every other process in the namespace.
//
// Each parentOf waits for the second thread, which is slow on a busy host. So one process
// answers for its whole session: apart from this process's own, a session has either
// only descendants or none.
func isDescendant(pid int) bool {
	self := syscall.Getpid()
	if self == 1 || pid == self {
		return pid != self
	}
	session, exists := sessionOf(pid)
	if !exists || isForeign(session) {
		return false
	}
	for at, restarts := pid, 0; restarts < 16; {
		parent, found := parentOf(at)
		// A process that is being reaped shows 0 as its parent, so it has to exist afterwards.
		above, exists := sessionOf(at)
		switch {
		case parent == self:
			return true
		case !found || !exists:
			if at == pid {
				return false
			}
			at, restarts = pid, restarts+1 // an ancestor has just exited, so the chain has changed
		case parent > 1 && !isForeign(above):
			at = parent
		default:
			if own, _ := sessionOf(self); own > 0 && session > 0 && session != own {
				foreign.add(session)
			}
			return false
		}
	}
	return false
}

// isForeign reports whether a session is known to have no descendant of this process. Session 0
// has the kernel's threads, and the processes whose leader is outside the PID namespace.
func isForeign(session int) bool { return session == 0 || session > 0 && foreign.has(session) }

// sessionOf returns a process's session, or -1 if the host refuses to tell.
func sessionOf(pid int) (session int, exists bool) {
	id, _, errno := syscall.RawSyscall(syscall.SYS_GETSID, uintptr(pid), 0, 0)
	return int(id), errno != syscall.ESRCH
}
