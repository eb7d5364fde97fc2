package cgroup

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
)

const (
	// A group's name is the prefix and 16 random hexadecimal digits.
	prefix     = "go-sandbox-"
	nameLength = len(prefix) + 16

	cpuPeriod = 100_000 // µs; also v1's default
)

// Group is a sandbox's control group, or a leaf: a child of that group for one
// command. It has a directory in each hierarchy that its limits need. It is safe
// for concurrent use.
type Group struct {
	places []place
	tasks  []*os.File // the "tasks" file in each v1 hierarchy
	dir    *os.File   // the v2 directory, or nil
	locks  []*os.File // one for each place; none for a leaf

	limits Limits // which its leaves repeat

	parent        *Group // of a leaf
	refusedBefore int64  // the parent's count of refused forks when the leaf was made

	mu        sync.Mutex
	leaves    int      // made so far
	lingering []string // directories of removed leaves that still held processes
	removed   bool
}

// Create makes a group with the limits l, which must be of the kinds that were
// given to Find.
func (p *Parent) Create(l Limits) (*Group, error) {
	if err := spec.CheckLimits(l); err != nil {
		return nil, err
	}
	for _, c := range controllersFor(l) {
		if !slices.ContainsFunc(p.places, func(pl place) bool { return pl.has(c) }) {
			return nil, fmt.Errorf("cgroup: the parent was not found for a %s limit", c)
		}
	}
	g, err := makeGroup(p.places)
	if err != nil {
		return nil, fmt.Errorf("cgroup: %w", err)
	}
	g.limits = l
	if err := p.limit(g, l); err != nil {
		return nil, errors.Join(fmt.Errorf("cgroup: %w", err), g.Remove())
	}
	return g, nil
}

// makeGroup makes a group with a random name, and no limits, beneath each of the
// parents.
func makeGroup(parents []place) (*Group, error) {
	for try := 0; ; try++ {
		g := &Group{}
		err := g.claim(parents, fmt.Sprintf("%s%016x", prefix, rand.Uint64()))
		if err == nil {
			return g, nil
		}
		_ = g.Remove() // what stays is swept later
		// Another process's Sweep can take the directory for an abandoned one,
		// between its creation and its locking. Only that failure is worth a retry.
		swept := gone(err) || errors.Is(err, unix.EWOULDBLOCK)
		if !swept || try == 20 {
			return nil, err
		}
	}
}

// claim creates and locks g's directories.
func (g *Group) claim(parents []place, name string) error {
	for _, pl := range parents {
		pl.dir += "/" + name
		// Other users cannot open this directory, so they cannot hold its lock.
		if err := os.Mkdir(pl.dir, 0o711); err != nil {
			return err
		}
		g.places = append(g.places, pl)
		lock, err := lockGroup(pl.dir)
		if err != nil {
			return err
		}
		g.locks = append(g.locks, lock)
	}
	return g.openJoinFiles()
}

// openJoinFiles opens the files that Join returns. It opens the v2 directory again
// rather than reuse the lock's descriptor, because any process that is sent that
// descriptor would hold the lock too.
func (g *Group) openJoinFiles() (err error) {
	for _, pl := range g.places {
		if pl.v2 {
			if g.dir, err = open(pl.dir, unix.O_RDONLY|unix.O_DIRECTORY); err != nil {
				return err
			}
			continue
		}
		// A thread that writes 0 to "tasks" moves only itself, which spares the
		// kernel the slow global lock that cgroup.procs takes.
		f, err := open(pl.dir+"/tasks", unix.O_WRONLY)
		if err != nil {
			return err
		}
		g.tasks = append(g.tasks, f)
	}
	return nil
}

func (g *Group) place(c controller) (place, bool) {
	for _, pl := range g.places {
		if pl.has(c) {
			return pl, true
		}
	}
	return place{}, false
}

func (p place) memoryFile() string {
	if p.v2 {
		return "memory.max"
	}
	return "memory.limit_in_bytes"
}

func (p place) swapFile() string {
	if p.v2 {
		return "memory.swap.max"
	}
	return "memory.memsw.limit_in_bytes"
}

func (p *Parent) limit(g *Group, l Limits) error {
	if pl, _ := g.place(memory); l.Memory != 0 {
		if err := p.limitMemory(pl, l); err != nil {
			return fmt.Errorf("memory limit: %w", err)
		}
	}
	return g.limitProcesses(l)
}

// limitProcesses sets the limits on processors, on CPU time and on the number of processes.
func (g *Group) limitProcesses(l Limits) error {
	if err := g.pin(l.CPUSet); err != nil {
		return err
	}
	if pl, _ := g.place(cpu); l.CPUs != 0 {
		if err := limitCPU(pl, l.CPUs); err != nil {
			return fmt.Errorf("CPU limit: %w", err)
		}
	}
	if pl, _ := g.place(pids); l.PIDs != 0 {
		if err := write(pl.dir, "pids.max", strconv.Itoa(l.PIDs)); err != nil {
			return fmt.Errorf("process limit: %w", err)
		}
	}
	return nil
}

func (p *Parent) limitMemory(pl place, l Limits) error {
	// v1's second limit is on memory and swap together, v2's on swap alone.
	size := strconv.FormatInt(l.Memory, 10)
	swap := size
	if pl.v2 {
		swap = "0"
	}
	if err := write(pl.dir, pl.memoryFile(), size); err != nil {
		return err
	}
	if !p.swapUnlimited {
		if err := write(pl.dir, pl.swapFile(), swap); err != nil {
			return err
		}
	} else if hostHasSwap() {
		return errors.New("the host now has swap, which its kernel cannot limit; " + remedySwap)
	}
	switch {
	case pl.v2 && !l.OOMKillOne:
		// When memory runs out, kill the whole group rather than one process.
		return write(pl.dir, "memory.oom.group", "1")
	case p.oomKillerOff:
		return write(pl.dir, "memory.oom_control", "0")
	}
	return nil
}

func limitCPU(pl place, cpus float64) error {
	quota := strconv.FormatInt(int64(math.Round(cpus*cpuPeriod)), 10)
	if pl.v2 {
		return write(pl.dir, "cpu.max", quota+" "+strconv.Itoa(cpuPeriod))
	}
	err := write(pl.dir, "cpu.cfs_quota_us", quota)
	if errors.Is(err, unix.EINVAL) {
		// The quota is in range, so v1 refuses it only because a group above
		// has a smaller one, which then binds this group too.
		return nil
	}
	return err
}

// Leaf makes a child group for one command. The leaf has its own Stats, and shares
// g's limits. A group may have leaves or processes of its own, but never both.
func (g *Group) Leaf() (*Group, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.removed {
		return nil, fmt.Errorf("cgroup: %w", os.ErrClosed)
	}
	if g.leaves == 0 {
		if err := g.prepareForLeaves(); err != nil {
			return nil, fmt.Errorf("cgroup: %w", err)
		}
	}
	g.leaves++
	g.lingering = slices.DeleteFunc(g.lingering, func(dir string) bool { return unix.Rmdir(dir) == nil })

	leaf := &Group{parent: g}
	if err := leaf.makeLeaf(strconv.Itoa(g.leaves)); err != nil {
		g.lingering = append(g.lingering, leaf.release()...)
		return nil, fmt.Errorf("cgroup: %w", err)
	}
	return leaf, nil
}

// prepareForLeaves sets g up, on v2, to have child groups.
func (g *Group) prepareForLeaves() error {
	for _, pl := range g.places {
		if !pl.v2 {
			continue
		}
		if pl.has(memory) {
			// A command that runs out of memory must not end the other commands.
			if err := write(pl.dir, "memory.oom.group", "0"); err != nil {
				return err
			}
		}
		if len(pl.uses) > 0 {
			return write(pl.dir, "cgroup.subtree_control", join(pl.uses, "+", " "))
		}
	}
	return nil
}

// makeLeaf creates the directories of the leaf g beneath those of its parent.
func (g *Group) makeLeaf(name string) error {
	for _, pl := range g.parent.places {
		pl.dir += "/" + name
		if err := os.Mkdir(pl.dir, 0o755); err != nil {
			return err
		}
		g.places = append(g.places, pl)
		if pl.v2 && pl.has(memory) && !g.parent.limits.OOMKillOne {
			if err := write(pl.dir, "memory.oom.group", "1"); err != nil {
				return err
			}
		}
	}
	// The parent's limits bind the leaf anyway, but most runtimes read only their own group's.
	limits := g.parent.limits
	if pl, _ := g.place(memory); limits.Memory != 0 {
		if err := write(pl.dir, pl.memoryFile(), strconv.FormatInt(limits.Memory, 10)); err != nil {
			return err
		}
	}
	if err := g.limitProcesses(limits); err != nil {
		return err
	}
	g.refusedBefore = g.parent.refusedByOwnLimit()
	return g.openJoinFiles()
}

// Join returns the files through which a new process enters g. They stay g's, and
// Remove closes them. For v1, the process writes "0" to each of tasks before
// execve. For v2, dir is not nil, and the process must be created with
// CLONE_INTO_CGROUP on it.
func (g *Group) Join() (tasks []*os.File, dir *os.File) { return g.tasks, g.dir }

// Path returns g's directory in the v2 hierarchy, or "" if it has none.
func (g *Group) Path() string {
	for _, pl := range g.places {
		if pl.v2 {
			return pl.dir
		}
	}
	return ""
}

// AddProcess moves a running process, with its threads, into g. Its memory so
// far stays charged to its old group, and its children stay there.
func (g *Group) AddProcess(pid int) error {
	if pid <= 0 { // the kernel takes 0 for the caller
		return fmt.Errorf("cgroup: %d is not a process id", pid)
	}
	for _, pl := range g.places {
		if err := write(pl.dir, "cgroup.procs", strconv.Itoa(pid)); err != nil {
			return fmt.Errorf("cgroup: %w", err)
		}
	}
	return nil
}
