package disklimit

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// process is a process id, as the caller sees it.
type process int

func (p process) path(rest string) string { return "/proc/" + strconv.Itoa(int(p)) + "/" + rest }

// names lists a directory of the process in /proc.
func (p process) names(dir string) ([]string, error) {
	f, err := os.Open(p.path(dir))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(0)
}

func ended(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) }

func (p process) children() ([]process, error) {
	threads, err := p.names("task")
	if err != nil {
		return nil, err
	}
	var children []process
	for _, thread := range threads {
		list, err := os.ReadFile(p.path("task/" + thread + "/children"))
		// Other threads may exit at any time. If the first thread's file is missing, the
		// process is gone or the kernel lacks CONFIG_PROC_CHILDREN.
		if err != nil && (!ended(err) || thread == threads[0]) {
			return nil, err
		}
		for field := range strings.FieldsSeq(string(list)) {
			if pid, err := strconv.Atoi(field); err == nil {
				children = append(children, process(pid))
			}
		}
	}
	return children, nil
}

// Process states, as letters in /proc/PID/stat. See proc_pid_stat(5).
const (
	stoppedStates = "Tt"
	deadStates    = "ZX"
	blockedStates = "D" // in a system call that a signal does not interrupt
)

// in reports whether the process is in one of the states. A process that no longer
// exists counts as dead.
func (p process) in(states string) bool {
	// "pid (name) S ...", where the name may hold anything.
	stat, _ := os.ReadFile(p.path("stat"))
	state := "X"
	if i := bytes.LastIndexByte(stat, ')'); i >= 0 && i+2 < len(stat) {
		state = string(stat[i+2])
	}
	return strings.Contains(states, state)
}

func (p process) await(states string, deadline time.Time) {
	for !p.in(states) && time.Now().Before(deadline) {
		time.Sleep(100 * time.Microsecond)
	}
}

// written returns the bytes that the process and the children it has waited for
// have sent towards any disk, or 0 if the caller may not know.
func (p process) written() int64 {
	io, _ := os.ReadFile(p.path("io"))
	_, rest, _ := strings.Cut(string(io), "\nwrite_bytes: ")
	number, _, _ := strings.Cut(rest, "\n")
	n, _ := strconv.ParseInt(number, 10, 64)
	return n
}

// processes lists the commands' processes, parents first. It calls visit, if
// not nil, on each before it looks for that one's children.
func (s *Sandbox) processes(visit func(process)) ([]process, error) {
	select {
	case <-s.Gone:
		return nil, nil
	default:
	}
	list, err := process(s.PID).children()
	if s.Warden && len(list) > 0 {
		list, err = list[0].children()
	}
	for i := 0; i < len(list) && err == nil; i++ {
		if visit != nil {
			visit(list[i])
		}
		var children []process
		children, err = list[i].children()
		if ended(err) {
			err = nil
		}
		list = append(list, children...)
	}
	return list, err
}

// pause stops the commands' processes with SIGSTOP, and returns a function that resumes
// them. A process that was already stopped stays stopped. The cgroup freezer would be
// simpler, but most sandboxes have no cgroup.
//
// A shell that saw its child stop would treat it as a suspended job. Each parent is
// therefore stopped before its children, and resumed after them.
func (s *Sandbox) pause() (resume func()) {
	const (
		passes   = 4 // a process can fork or be orphaned while the list is read
		patience = 100 * time.Millisecond
	)
	var stopped []process
	seen := map[process]bool{}
	deadline := time.Now().Add(patience)
	stop := func(p process) {
		if seen[p] {
			return
		}
		seen[p] = true
		if p.in(stoppedStates) {
			return
		}
		if err := unix.Kill(int(p), unix.SIGSTOP); err != nil {
			return
		}
		stopped = append(stopped, p)
		if children, _ := p.children(); len(children) > 0 {
			p.await(stoppedStates+deadStates+blockedStates, deadline)
		}
	}
	for range passes {
		before := len(seen)
		_, _ = s.processes(stop) // a process that cannot be listed keeps running
		if len(seen) == before {
			break
		}
	}
	return func() {
		for _, p := range slices.Backward(stopped) {
			_ = unix.Kill(int(p), unix.SIGCONT)
		}
	}
}
