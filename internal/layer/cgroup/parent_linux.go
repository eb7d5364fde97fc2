package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/host"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// Parent is where groups can be made, as a trial has shown. It holds no resources.
type Parent struct {
	places []place
	// swapUnlimited says that the kernel cannot limit a group's swap. That is
	// acceptable only while the host has no swap.
	swapUnlimited bool
	// oomKillerOff says that new v1 groups inherit oom_kill_disable. It has to be
	// cleared, or their processes would hang at the memory limit instead of being
	// killed.
	oomKillerOff bool
}

// place is a group's directory in one hierarchy, with the controllers that we use
// there.
type place struct {
	dir  string
	v2   bool
	uses []controller
}

func (p place) has(c controller) bool { return slices.Contains(p.uses, c) }

// request is the key under which findOnce caches an answer.
type request struct {
	memory, cpu, pids bool
	cpuSet, parent    string
	mayChange         bool
	uid               int
}

type answer struct {
	parent *Parent
	err    error
}

var found struct {
	sync.Mutex
	answers map[request]answer
}

// Find returns where to make groups with the kinds of limit that l sets, after
// making one there as a trial. On v2 it may move the caller into a child of its
// group. If the host cannot enforce l, the error is a *spec.UnsupportedError.
func Find(l Limits) (*Parent, error) { return findOnce(l, true) }

// FindReady is Find for a default limit, which the user did not ask for. It leaves
// the host as it is: it moves no process and enables no controller. It also caches
// a failure.
func FindReady(l Limits) (*Parent, error) { return findOnce(l, false) }

func findOnce(l Limits, mayChange bool) (*Parent, error) {
	if err := spec.CheckLimits(l); err != nil {
		return nil, err
	}
	key := request{l.Memory != 0, l.CPUs != 0, l.PIDs != 0, l.CPUSet, l.Parent, mayChange, os.Geteuid()}
	found.Lock()
	defer found.Unlock()
	if a, ok := found.answers[key]; ok {
		return a.parent, a.err
	}
	p, err := find(l, mayChange)
	if found.answers == nil {
		found.answers = map[request]answer{}
	}
	if err == nil || !mayChange {
		found.answers[key] = answer{p, err}
	}
	return p, err
}

func find(l Limits, mayChange bool) (*Parent, error) {
	all, err := readLayout()
	if err != nil {
		return nil, unsupported(err, "mount /proc, on a kernel built with CONFIG_CGROUPS")
	}
	p := &Parent{}
	for _, c := range controllersFor(l) {
		h := all.holder(c)
		if h == nil || len(h.mounts) == 0 {
			return nil, unsupported(fmt.Errorf("the %s controller is not mounted", c), remedyMount(host.Observe()))
		}
		dir, err := locate(h, l.Parent)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(p.places, func(pl place) bool { return pl.dir == dir })
		if i < 0 {
			i, p.places = len(p.places), append(p.places, place{dir: dir, v2: h.v2()})
		}
		p.places[i].uses = append(p.places[i].uses, c)
	}
	for _, pl := range p.places {
		if err := pl.checkAccess(); err != nil {
			return nil, err
		}
		sweep(pl.dir)
		if pl.v2 {
			if err := pl.enable(all.unified(), mayChange); err != nil {
				return nil, err
			}
		}
	}
	if err := p.tryLimits(l); err != nil {
		return nil, err
	}
	return p, nil
}

// locate returns the directory of the named group or, without a name, of the
// caller's.
func locate(h *hierarchy, named string) (string, error) {
	group := h.home()
	if named != "" {
		group = path.Clean(named)
		// Accept the group's directory too, such as /sys/fs/cgroup/jobs for /jobs.
		for _, m := range h.mounts {
			if pathname.Within(group, m.point) {
				group = path.Join(m.root, strings.TrimPrefix(group, m.point))
				break
			}
		}
	}
	dir, ok := h.directory(group)
	if !ok {
		return "", unsupported(fmt.Errorf("no cgroup mount shows the group %q", group), remedyMount(host.Observe()))
	}
	if exists(dir, "cgroup.procs") {
		return dir, nil
	}
	remedy := remedyMount(host.Observe())
	if named != "" {
		remedy = fmt.Sprintf("create it, or leave out %s to use the caller's own group", spec.CgroupParent)
	}
	return "", unsupported(fmt.Errorf("there is no group at %q", dir), remedy)
}

func (p place) checkAccess() error {
	err := unix.Faccessat(unix.AT_FDCWD, p.dir, unix.W_OK|unix.X_OK, unix.AT_EACCESS)
	if err == nil {
		return nil
	}
	cause := fmt.Errorf("cannot make groups in %q: %w", p.dir, err)
	switch {
	case errors.Is(err, unix.EROFS):
		return unsupported(cause, remedyMount(host.Observe()))
	case p.v2:
		return unsupported(cause, remedyDelegate(host.Observe()))
	}
	return unsupported(cause, remedyV1(host.Observe(), p.dir))
}

// tryLimits makes a trial group, records in p what its files allow, and sets each
// limit.
func (p *Parent) tryLimits(l Limits) error {
	g, err := makeGroup(p.places)
	if err != nil {
		return unsupported(err, remedyDelegate(host.Observe()))
	}
	defer func() { _ = g.Remove() }() // what stays is swept later
	if m, ok := g.place(memory); ok {
		p.swapUnlimited = !exists(m.dir, m.swapFile())
		if p.swapUnlimited && hostHasSwap() {
			return unsupported(errors.New("memory limit: the host has swap, but its kernel keeps no account of it by group"), remedySwap)
		}
		if !m.v2 {
			off, _ := readNumber(m.dir, "memory.oom_control", "oom_kill_disable")
			p.oomKillerOff = off != 0
		}
	}
	if err := g.pin(l.CPUSet); err != nil {
		return unsupported(err, fmt.Sprintf("name only processors of the caller's own group in %s", spec.CgroupCPUSet))
	}
	if err := p.limit(g, l); err != nil {
		return unsupported(err, "use a kernel with CONFIG_MEMCG, CONFIG_CFS_BANDWIDTH and CONFIG_CGROUP_PIDS")
	}
	return g.tryJoining()
}

// tryJoining starts a process in a v2 group. That needs more than making the group
// does: clone3, and write access to cgroup.procs in the common ancestor of the
// caller's group and this one (cgroups(7), "delegation containment rules").
func (g *Group) tryJoining() error {
	if g.dir == nil {
		return nil
	}
	// No program can have this path. ENOTDIR therefore comes from execve, and shows
	// that the process was created.
	_, err := syscall.ForkExec("/proc/self/stat/none", nil, &syscall.ProcAttr{
		Sys: &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(g.dir.Fd())},
	})
	if errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	cause := fmt.Errorf("cannot start a process beneath %q: %w", path.Dir(g.Path()), err)
	if errors.Is(err, unix.ENOSYS) || errors.Is(err, unix.E2BIG) {
		return unsupported(cause, "use Linux 5.7 or later, and allow clone3 in the container's seccomp profile")
	}
	return unsupported(cause, "start the program inside the delegated subtree that holds this group")
}

func hostHasSwap() bool {
	var info unix.Sysinfo_t
	return unix.Sysinfo(&info) != nil || info.Totalswap > 0
}

// String says where groups are made, for a report.
func (p *Parent) String() string {
	var parts []string
	for _, pl := range p.places {
		version := "v1"
		if pl.v2 {
			version = "v2"
		}
		parts = append(parts, fmt.Sprintf("%s (%s) beneath %s", version, join(pl.uses, "", ", "), pl.dir))
	}
	if len(parts) == 0 {
		return "no limits"
	}
	if p.swapUnlimited {
		parts = append(parts, "swap cannot be limited, and the host has none")
	}
	return "cgroup " + strings.Join(parts, "; ")
}

func join(list []controller, prefix, sep string) string {
	words := make([]string, len(list))
	for i, c := range list {
		words[i] = prefix + string(c)
	}
	return strings.Join(words, sep)
}

// Unified makes an empty group with no limits in the v2 hierarchy, beneath the
// caller's own, for eBPF hooks. A process is in one v2 group at a time: where
// its limits come from a group that has a Path, attach the hooks to that one.
func Unified() (*Group, error) {
	all, err := readLayout()
	if err != nil {
		return nil, unsupported(err, "mount /proc, on a kernel built with CONFIG_CGROUPS")
	}
	h := all.unified()
	if h == nil || len(h.mounts) == 0 {
		return nil, unsupported(errors.New("cgroup v2 is not mounted"), remedyMount(host.Observe()))
	}
	dir, err := locate(h, "")
	if err != nil {
		return nil, err
	}
	pl := place{dir: dir, v2: true}
	if err := pl.checkAccess(); err != nil {
		return nil, err
	}
	sweptUnified.Do(func() { sweep(dir) })
	return makeGroup([]place{pl})
}

var sweptUnified sync.Once

func unsupported(cause error, remedy string) error {
	return &spec.UnsupportedError{Layer: spec.Cgroup, Cause: cause, Remedy: remedy}
}
