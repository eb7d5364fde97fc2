package proc

import (
	"bytes"
	"cmp"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// clockTick is the unit of times in /proc/PID/stat, on every architecture that we support.
const clockTick = 10 * time.Millisecond

// cpuUse is one reading of a process.
type cpuUse struct {
	parent Process
	born   int64         // tells the process from a later one with its id
	own    time.Duration // of its threads, dead ones included
	waited time.Duration // of the descendants that it has waited for
}

func (p Process) cpuUse() (cpuUse, error) {
	stat, err := os.ReadFile(p.Path("stat"))
	if err != nil {
		return cpuUse{}, err
	}
	// The fields are numbered as in proc_pid_stat(5). The second is a name, which may hold anything.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 20 || fields[0] == "X" { // its parent may have its time already
		return cpuUse{}, unix.ESRCH
	}
	field := func(number int) int64 {
		n, _ := strconv.ParseInt(fields[number-3], 10, 64)
		return n
	}
	u := cpuUse{
		parent: Process(field(4)), born: field(22),
		own: time.Duration(field(14)+field(15)) * clockTick, waited: time.Duration(field(16)+field(17)) * clockTick,
	}
	// This is the clock that clock_getcpuclockid(3) names. It counts in nanoseconds.
	var exact unix.Timespec
	if unix.ClockGettime(int32(^p<<3|2), &exact) == nil {
		u.own = time.Duration(exact.Nano())
	}
	return u, nil
}

// CPUCount adds up the CPU time of some of a tree's processes, where no cgroup does.
//
// The time of a dead process passes to the parent that waits for it. If that parent ignores
// SIGCHLD, the kernel drops the time instead, and only what an earlier Read saw of it counts.
type CPUCount struct {
	Tree Tree
	// Counts selects the processes. The children of a selected process count too.
	Counts func(Process) bool
	// Reaped returns the time of the selected processes that the helper has waited for.
	Reaped func() time.Duration

	live     map[Process]cpuUse
	vanished time.Duration // what was last seen of each process that has gone
}

// CPUReading is the outcome of CPUCount.Read.
type CPUReading struct {
	// Used is never more than the truth.
	Used time.Duration
	// Processes lists the live ones, parents first.
	Processes []Process
	// Churn says that a process has ended since the last reading.
	Churn bool
}

// Read takes a reading. It is not safe for concurrent use.
func (c *CPUCount) Read() (r CPUReading, err error) {
	// Time moves from a child to its parent. Reading parents first never counts it twice.
	waited := c.Reaped()
	live := make(map[Process]cpuUse, len(c.live))
	_, errList := c.Tree.Processes(func(p Process) {
		u, errRead := p.cpuUse()
		if _, twice := live[p]; twice || errRead != nil {
			return
		}
		before, known := c.live[p]
		if _, inherits := live[u.parent]; inherits || known && before.born == u.born || c.Counts(p) {
			live[p], waited, r.Processes = u, waited+u.waited, append(r.Processes, p)
		}
	})
	for p, before := range c.live {
		if u, listed := live[p]; listed && u.born == before.born {
			continue
		}
		// A list of children can leave one out while others exit, so ask the process itself.
		u, errRead := p.cpuUse()
		switch {
		case errRead == nil && u.born == before.born:
			live[p], r.Processes = u, append(r.Processes, p)
		case errRead == nil || Ended(errRead):
			c.vanished, r.Churn = c.vanished+before.own, true
		default:
			live[p], err = before, errRead
		}
	}
	c.live = live
	r.Used = max(waited, c.vanished)
	for _, u := range live {
		r.Used += u.own
	}
	if Ended(errList) && len(live) == 0 && c.Tree.ending() {
		errList = nil
	}
	return r, cmp.Or(errList, err)
}

// ending reports whether the helper has died, which Gone may tell a little later.
func (s Tree) ending() bool { return unix.Kill(s.PID, 0) == unix.ESRCH }
