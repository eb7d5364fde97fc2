//go:build amd64 || arm64

package helper

import (
	"syscall"
	"unsafe"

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
	closeInherited()
	openSignalPipe()
	catchSignals()
	must(prctl(prSetChildSubreaper, 1))
	must(prctl(syscall.PR_SET_DUMPABLE, 0))
	pid, err := syscall.ForkExec("/proc/self/exe", []string{wire.ArgHelper},
		&syscall.ProcAttr{Env: syscall.Environ(), Files: []uintptr{0, 1, 2, wire.Socket}})
	must(err)
	must(syscall.Close(wire.Socket))
	for {
		var status syscall.WaitStatus
		// WUNTRACED also reports a stop. A stopped helper would never notice that its
		// caller has gone, so it counts as ended.
		got, _ := syscall.Wait4(-1, &status, syscall.WALL|syscall.WUNTRACED, nil)
		if got == pid {
			killDescendants()
			exit(status.ExitStatus() & 0xff)
		}
	}
}

// killDescendants kills and reaps processes until this one has no child left.
func killDescendants() {
	for {
		pid, err := syscall.Wait4(-1, nil, syscall.WNOHANG|syscall.WALL, nil)
		if err == syscall.ECHILD {
			return
		}
		if pid > 0 {
			continue
		}
		if syscall.Getpid() == 1 {
			_ = syscall.Kill(-1, syscall.SIGKILL)
		} else {
			found := signalMarked(syscall.SIGKILL, 0, ^uint64(0))
			if !found {
				// A child exists but was not signalled, so waiting for it could
				// block.
				_ = syscall.Nanosleep(&syscall.Timespec{Nsec: 1e6}, nil)
				continue
			}
		}
		_, _ = syscall.Wait4(-1, nil, syscall.WALL, nil)
	}
}

// sweeper is the state of the goroutine that searches /proc for processes to signal.
// Landlock may forbid the main thread to read /proc. The main goroutine is locked to
// that thread, so any other goroutine runs on a thread without the restriction.
var sweeper struct {
	requests chan wire.SignalBody
	found    chan bool
	pids     []int
	seen     map[int]bool
}

// signalMarked signals each descendant whose mark (see wire.SignalBody) is in the
// range, and reports whether there was one.
func signalMarked(sig syscall.Signal, markMin, markMax uint64) bool {
	if sweeper.requests == nil {
		sweeper.requests, sweeper.found, sweeper.seen = make(chan wire.SignalBody), make(chan bool), map[int]bool{}
		go func() {
			for req := range sweeper.requests {
				sweeper.found <- sweep(syscall.Signal(req.Signal), req.MarkMin, req.MarkMax)
			}
		}()
	}
	sweeper.requests <- wire.SignalBody{Signal: uint32(sig), MarkMin: markMin, MarkMax: markMax}
	return <-sweeper.found
}

// sweep does the work of signalMarked. For SIGKILL it repeats until a pass finds no
// new process, in order to catch those that were forked during the last pass.
func sweep(sig syscall.Signal, markMin, markMax uint64) bool {
	seen := sweeper.seen
	clear(seen)
	for again := true; again; {
		again = false
		sweeper.pids = appendNumberedEntries(sweeper.pids[:0], "/proc")
		for _, pid := range sweeper.pids {
			if seen[pid] {
				continue
			}
			signaled := signalIfMarked(pid, sig, markMin, markMax)
			if signaled {
				seen[pid] = true
				// A killed process cannot fork again, so the passes come to an end.
				again = sig == syscall.SIGKILL
			}
		}
	}
	return len(seen) > 0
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
	defer func() { _ = syscall.Close(int(pidfd)) }()
	if mark, ok := markOf(pid); !ok || mark < markMin || mark > markMax || !isDescendant(pid) {
		return false
	}
	_, _, errno = syscall.RawSyscall6(sysPidfdSendSignal, pidfd, uintptr(sig), 0, 0, 0, 0)
	return errno == 0
}

func markOf(pid int) (mark uint64, ok bool) {
	var limit syscall.Rlimit
	_, _, errno := syscall.RawSyscall6(syscall.SYS_PRLIMIT64, uintptr(pid), rlimitLocks, 0, uintptr(unsafe.Pointer(&limit)), 0, 0)
	return limit.Max, errno == 0
}

// isDescendant reports whether pid descends from this process. For PID 1 that is
// every other process in the namespace.
func isDescendant(pid int) bool {
	self := syscall.Getpid()
	if self == 1 || pid == self {
		return pid != self
	}
	for at, restarts := pid, 0; at > 1 && restarts < 16; {
		parent, ok := parentOf(at)
		switch {
		case parent == self:
			return true
		case ok:
			at = parent
		case at == pid:
			return false
		default: // an ancestor has just exited, so the chain has changed: start again
			at, restarts = pid, restarts+1
		}
	}
	return false
}
