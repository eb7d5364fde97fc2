//go:build amd64 || arm64

package helper

import (
	"syscall"
	"unsafe"

	"github.com/sandbox/sandbox/internal/helper/wire"
)

// ward runs a helper as its child, and kills what is left when that ends. A
// command without namespaces can kill its helper, with which it shares a
// Landlock domain, but the warden is outside that domain.
func ward() {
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
		// A stopped helper would never notice its caller's end.
		got, _ := syscall.Wait4(-1, &status, syscall.WALL|syscall.WUNTRACED, nil)
		if got == pid {
			killDescendants()
			exit(status.ExitStatus() & 0xff)
		}
	}
}

// killDescendants returns when this process has no child left.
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
		} else if !signalTagged(syscall.SIGKILL, 0, ^uint64(0)) {
			_ = syscall.Nanosleep(&syscall.Timespec{Nsec: 1e6}, nil)
			continue
		}
		_, _ = syscall.Wait4(-1, nil, syscall.WALL, nil)
	}
}

// sweeper signals processes by their tags. It works on a goroutine of its own,
// and so on a thread that Landlock does not bind.
var sweeper struct {
	requests chan wire.SignalBody
	found    chan bool
	pids     []int
	seen     map[int]bool
}

// signalTagged signals each descendant whose tag is in the range, and reports
// whether there was one.
func signalTagged(sig syscall.Signal, tagMin, tagMax uint64) bool {
	if sweeper.requests == nil {
		sweeper.requests, sweeper.found, sweeper.seen = make(chan wire.SignalBody), make(chan bool), map[int]bool{}
		go func() {
			for req := range sweeper.requests {
				sweeper.found <- sweep(syscall.Signal(req.Signal), req.TagMin, req.TagMax)
			}
		}()
	}
	sweeper.requests <- wire.SignalBody{Signal: uint32(sig), TagMin: tagMin, TagMax: tagMax}
	return <-sweeper.found
}

func sweep(sig syscall.Signal, tagMin, tagMax uint64) bool {
	seen := sweeper.seen
	clear(seen)
	for again := true; again; {
		again = false
		sweeper.pids = appendNumberedEntries(sweeper.pids[:0], "/proc")
		for _, pid := range sweeper.pids {
			if !seen[pid] && signalIfTagged(pid, sig, tagMin, tagMax) {
				// A killed process forks no more, so the passes come to an end.
				seen[pid], again = true, sig == syscall.SIGKILL
			}
		}
	}
	return len(seen) > 0
}

func signalIfTagged(pid int, sig syscall.Signal, tagMin, tagMax uint64) bool {
	// The descriptor is taken before the checks, so a reused pid is harmless.
	pidfd, errno := insist(func() (uintptr, syscall.Errno) {
		fd, _, errno := syscall.RawSyscall(sysPidfdOpen, uintptr(pid), 0, 0)
		return fd, errno
	})
	if errno != 0 {
		return false
	}
	defer func() { _ = syscall.Close(int(pidfd)) }()
	var tag syscall.Rlimit
	_, _, errno = syscall.RawSyscall6(syscall.SYS_PRLIMIT64, uintptr(pid), rlimitLocks, 0, uintptr(unsafe.Pointer(&tag)), 0, 0)
	if errno != 0 || tag.Max < tagMin || tag.Max > tagMax || !isDescendant(pid) {
		return false
	}
	_, _, errno = syscall.RawSyscall6(sysPidfdSendSignal, pidfd, uintptr(sig), 0, 0, 0, 0)
	return errno == 0
}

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
		default: // an ancestor has just gone, so pid has a new one
			at, restarts = pid, restarts+1
		}
	}
	return false
}
