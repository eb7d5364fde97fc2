package proc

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

// Process is a process id, as the caller sees it.
type Process int

// Path returns a path beneath the directory of the process in /proc.
func (p Process) Path(rest string) string { return "/proc/" + strconv.Itoa(int(p)) + "/" + rest }

// Names lists a directory of the process in /proc.
func (p Process) Names(dir string) ([]string, error) {
	f, err := os.Open(p.Path(dir))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.Readdirnames(0)
}

// Ended reports whether err says that a process no longer exists.
func Ended(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH) }

func (p Process) children() ([]Process, error) {
	threads, err := p.Names("task")
	if err != nil {
		return nil, err
	}
	var children []Process
	for _, thread := range threads {
		list, err := os.ReadFile(p.Path("task/" + thread + "/children"))
		// Other threads may exit at any time. If the first thread's file is missing, the
		// Process is gone or the kernel lacks CONFIG_PROC_CHILDREN.
		if err != nil && (!Ended(err) || thread == threads[0]) {
			return nil, err
		}
		for field := range strings.FieldsSeq(string(list)) {
			if pid, err := strconv.Atoi(field); err == nil {
				children = append(children, Process(pid))
			}
		}
	}
	return children, nil
}

// hidden reports whether the mount option hidepid hides a live process, as it does a helper.
func (p Process) hidden() bool {
	_, err := os.Stat(p.Path("task"))
	return (Ended(err) || errors.Is(err, fs.ErrPermission)) && unix.Kill(int(p), 0) == nil
}

// searchChildren is children for a hidden process.
func (p Process) searchChildren() (children []Process, err error) {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && Process(pid).Status().Number("PPid") == int(p) {
			children = append(children, Process(pid))
		}
	}
	return children, err
}

// Status is the text of /proc/PID/status. See proc_pid_status(5).
type Status string

// Status returns the status of a process or a thread, which is empty if it is gone.
func (p Process) Status() Status {
	text, _ := os.ReadFile(p.Path("status"))
	return Status(text)
}

// Field returns the value of any field but the first, Name.
func (s Status) Field(key string) string {
	_, rest, _ := strings.Cut(string(s), "\n"+key+":\t")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// Number returns the value of a decimal field, or 0.
func (s Status) Number(key string) int {
	n, _ := strconv.Atoi(s.Field(key))
	return n
}

// Capabilities returns the effective capabilities, as a bit mask.
func (s Status) Capabilities() uint64 {
	mask, _ := strconv.ParseUint(s.Field("CapEff"), 16, 64)
	return mask
}

// Process states, as letters in /proc/PID/stat. See proc_pid_stat(5).
const (
	Stopped = "Tt"
	Dead    = "ZX"
	Blocked = "D" // in a system call that a signal does not interrupt
)

// In reports whether the process is in one of the states. A process that no longer
// exists counts as dead.
func (p Process) In(states string) bool {
	// "pid (name) S ...", where the name may hold anything.
	stat, _ := os.ReadFile(p.Path("stat"))
	state := "X"
	if i := bytes.LastIndexByte(stat, ')'); i >= 0 && i+2 < len(stat) {
		state = string(stat[i+2])
	}
	return strings.Contains(states, state)
}

// Await waits until the process is in one of the states, or until the deadline.
func (p Process) Await(states string, deadline time.Time) {
	for !p.In(states) && time.Now().Before(deadline) {
		time.Sleep(100 * time.Microsecond)
	}
}

// Written returns the bytes that the process and the children it has waited for
// have sent towards any disk, or 0 if the caller may not know.
func (p Process) Written() int64 {
	io, _ := os.ReadFile(p.Path("io"))
	_, rest, _ := strings.Cut(string(io), "\nwrite_bytes: ")
	number, _, _ := strings.Cut(rest, "\n")
	n, _ := strconv.ParseInt(number, 10, 64)
	return n
}

// Tree is the processes that a helper has started.
type Tree struct {
	// PID is the helper's process id. If Warden is set, it is the id of the helper's
	// parent.
	PID    int
	Warden bool
	// Gone is closed when that process has ended, after which PID may be reused.
	Gone <-chan struct{}
}

// Processes lists the commands' processes, parents first. It calls visit, if
// not nil, on each before it looks for that one's children.
func (s Tree) Processes(visit func(Process)) ([]Process, error) {
	select {
	case <-s.Gone:
		return nil, nil
	default:
	}
	list, err := Process(s.PID).children()
	if err != nil && !s.Warden && Process(s.PID).hidden() {
		list, err = Process(s.PID).searchChildren()
	}
	if s.Warden && len(list) > 0 {
		list, err = list[0].children()
	}
	for i := 0; i < len(list) && err == nil; i++ {
		if visit != nil {
			visit(list[i])
		}
		var children []Process
		children, err = list[i].children()
		if Ended(err) {
			err = nil
		}
		list = append(list, children...)
	}
	return list, err
}

// Pause stops the commands' processes with SIGSTOP, and returns a function that resumes
// them. A process that was already stopped stays stopped. The cgroup freezer would be
// simpler, but most sandboxes have no cgroup.
//
// A shell that saw its child stop would treat it as a suspended job. Each parent is
// therefore stopped before its children, and resumed after them.
func (s Tree) Pause() (resume func()) {
	const (
		passes   = 4 // a process can fork or be orphaned while the list is read
		patience = 100 * time.Millisecond
	)
	var stopped []Process
	seen := map[Process]bool{}
	deadline := time.Now().Add(patience)
	stop := func(p Process) {
		if seen[p] {
			return
		}
		seen[p] = true
		if p.In(Stopped) {
			return
		}
		if err := unix.Kill(int(p), unix.SIGSTOP); err != nil {
			return
		}
		stopped = append(stopped, p)
		if children, _ := p.children(); len(children) > 0 {
			p.Await(Stopped+Dead+Blocked, deadline)
		}
	}
	for range passes {
		before := len(seen)
		_, _ = s.Processes(stop) // a process that cannot be listed keeps running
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

// InUse returns the paths, as the processes see them, of the files and directories that
// they have open, mapped or as their working directory. It leaves out what it may not read.
func (s Tree) InUse() (paths []string) {
	processes, _ := s.Processes(nil)
	for _, p := range processes {
		links := []string{"cwd", "exe"}
		for _, dir := range []string{"fd", "map_files"} {
			names, _ := p.Names(dir)
			for _, name := range names {
				links = append(links, dir+"/"+name)
			}
		}
		for _, link := range links {
			if target, err := os.Readlink(p.Path(link)); err == nil && strings.HasPrefix(target, "/") {
				paths = append(paths, target)
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
