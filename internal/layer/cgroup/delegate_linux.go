package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/host"
)

// callerLeaf is the child group into which the caller moves itself on v2. A v2
// group other than the root can hold processes or enable controllers for its
// children, but not both (the "no internal processes" rule in cgroups(7)).
const callerLeaf = prefix + "caller"

// enable makes the controllers that we use available to the children of a v2 group.
// Unless mayChange is set, it only checks that they already are.
func (p place) enable(h *hierarchy, mayChange bool) error {
	missing, err := p.absentFrom("cgroup.subtree_control")
	if err != nil || len(missing) == 0 {
		return err
	}
	absent, err := p.absentFrom("cgroup.controllers")
	if err != nil {
		return err
	}
	// Only the machine's real root group lacks this file. That group is exempt from
	// the rule against holding processes.
	top := !exists(p.dir, "cgroup.type")
	if len(absent) > 0 {
		return unsupported(fmt.Errorf("the group %q has no %s controller", p.dir, join(absent, "", " or ")), p.remedyAbsent(absent, top))
	}
	if !mayChange {
		return unsupported(fmt.Errorf("the group %q does not enable its %s controller for its children", p.dir, join(missing, "", " or ")), "ask for a limit")
	}
	// A process that is forked while the others are being moved stays behind, so
	// retry.
	for try := range 50 {
		var left []int
		if !top {
			if err := p.vacate(h); err != nil {
				return err
			}
			left, _ = processes(p.dir)
		}
		// Do not rely on the kernel's EBUSY. It accepts cpu or pids in a group that
		// holds processes, and makes the group a threaded domain, whose children
		// can take no process.
		err = unix.EBUSY
		if len(left) == 0 {
			err = write(p.dir, "cgroup.subtree_control", join(missing, "+", " "))
		}
		if !errors.Is(err, unix.EBUSY) {
			break
		}
		time.Sleep(time.Duration(try) * time.Millisecond)
	}
	if err != nil {
		return unsupported(fmt.Errorf("cannot enable %s in %q: %w", join(missing, "", ", "), p.dir, err), remedyDelegate(host.Observe()))
	}
	return nil
}

// absentFrom returns the controllers that we use and a file does not list.
func (p place) absentFrom(file string) ([]controller, error) {
	text, err := read(p.dir, file)
	if err != nil {
		return nil, unsupported(err, remedyMount(host.Observe()))
	}
	listed := strings.Fields(text)
	return slices.DeleteFunc(slices.Clone(p.uses), func(c controller) bool { return slices.Contains(listed, string(c)) }), nil
}

// remedyAbsent says how to give the group controllers that its parent did not pass
// on.
func (p place) remedyAbsent(absent []controller, top bool) string {
	switch f := host.Observe(); {
	case f.InContainer() && !f.Systemd:
		return "have the container's engine pass it on, or limit the container itself"
	case top && f.Kernel == host.WSL2:
		return wslUnified + ", and run `wsl --shutdown`"
	case top:
		return "boot a kernel that has it, with cgroup_enable=" + join(absent, "", ",")
	case !strings.Contains(p.dir, ".slice/"):
		return fmt.Sprintf("write %q to cgroup.subtree_control in each group above it", join(absent, "+", " "))
	case strings.Contains(p.dir, "/user@") && !managerHas(p.dir, absent):
		return remedyEnable
	}
	return remedyDelegate(host.Observe())
}

// managerHas reports whether the user's systemd, whose group is above dir, was
// itself given the controllers.
func managerHas(dir string, list []controller) bool {
	for dir != "/" && !strings.HasPrefix(path.Base(dir), "user@") {
		dir = path.Dir(dir)
	}
	absent, err := place{dir: dir, uses: list}.absentFrom("cgroup.controllers")
	return err == nil && len(absent) == 0
}

// vacate moves a group's processes into callerLeaf. It refuses unless the group is
// the caller's own to rearrange. The processes stay under every limit that they
// had.
func (p place) vacate(h *hierarchy) error {
	members, err := processes(p.dir)
	if err != nil {
		return unsupported(err, remedyDelegate(host.Observe()))
	}
	if len(members) == 0 {
		return nil
	}
	if home, _ := h.directory(h.home()); home != p.dir {
		return unsupported(fmt.Errorf("the parent group %q holds processes, so it cannot limit its children", p.dir), fmt.Sprintf("name an empty group in %s", spec.CgroupParent))
	}
	if !isDelegated(p.dir) && h.home() != "/" { // "/" is a container's own root
		if os.Geteuid() == 0 && isUnit(p.dir) {
			// systemd would take the controllers back at its next reload.
			return unsupported(fmt.Errorf("systemd has not delegated the group %q", p.dir), remedyDelegate(host.Observe()))
		}
		if i := slices.IndexFunc(members, isUnrelated); i >= 0 {
			return unsupported(fmt.Errorf("the caller shares its group %q with process %d, so it cannot limit groups beneath", p.dir, members[i]), remedyDelegate(host.Observe()))
		}
	}
	leaf := p.dir + "/" + callerLeaf
	if err := os.Mkdir(leaf, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return unsupported(err, remedyDelegate(host.Observe()))
	}
	for _, pid := range members {
		if err := write(leaf, "cgroup.procs", strconv.Itoa(pid)); err != nil && !errors.Is(err, unix.ESRCH) {
			return unsupported(err, remedyDelegate(host.Observe()))
		}
	}
	return nil
}

// isDelegated reports whether systemd has delegated the group to the processes in
// it. Even the caller's ancestors there, such as `go run` or `make`, may then be
// moved.
func isDelegated(dir string) bool {
	for _, mark := range []string{"user.delegate", "trusted.delegate"} {
		var value [1]byte
		if n, err := unix.Getxattr(dir, mark, value[:]); err == nil && n == 1 && value[0] == '1' {
			return true
		}
	}
	// Older versions of systemd leave no mark that a user can read.
	ok, _ := path.Match("run-*.scope", path.Base(dir))
	return ok && os.Geteuid() != 0
}

// isUnit reports whether the group belongs to a service or scope of a running
// systemd.
func isUnit(dir string) bool {
	return (strings.HasSuffix(dir, ".service") || strings.HasSuffix(dir, ".scope")) && exists("/run/systemd", "system")
}

// isUnrelated reports whether a live process is neither the caller nor one of its
// descendants.
func isUnrelated(pid int) bool {
	for self := os.Getpid(); pid != self; {
		if pid == 0 {
			return true
		}
		status, err := read("/proc/"+strconv.Itoa(pid), "status")
		if err != nil {
			return !errors.Is(unix.Kill(pid, 0), unix.ESRCH) // /proc hides it, or it has exited
		}
		parent, _ := number(strings.ReplaceAll(status, "\t", " "), "PPid:")
		pid = int(parent)
	}
	return false
}
