package spec

import (
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/sandbox/sandbox/cgroup"
)

const (
	minMemory = 1 << 20
	minCPUs   = 0.01 // the kernel's least quota, 1 ms, in our period
	maxCPUs   = 1 << 16
	maxPIDs   = 1 << 22 // the kernel's PID_MAX_LIMIT
)

// CheckLimits refuses a limit that no host could enforce.
func CheckLimits(l cgroup.Limits) error {
	switch {
	case l.Memory != 0 && l.Memory < minMemory:
		return fmt.Errorf("memory limit of %d bytes: want at least 1 MiB, or 0 for none", l.Memory)
	case l.CPUs != 0 && !(l.CPUs >= minCPUs && l.CPUs <= maxCPUs): // written so that NaN fails
		return fmt.Errorf("CPU limit of %v: want %v to %d CPUs, or 0 for none", l.CPUs, minCPUs, maxCPUs)
	case l.PIDs < 0 || l.PIDs > maxPIDs:
		return fmt.Errorf("process limit of %d: want 1 to %d, or 0 for none", l.PIDs, maxPIDs)
	case l.OOMKillOne && l.Memory == 0:
		return fmt.Errorf("%s needs a memory limit", CgroupOOMKillOne)
	case l.CPUSet != "" && !isCPUList(l.CPUSet):
		return fmt.Errorf(`%s %.80q: want numbers of processors and ranges, such as "2" or "0-3,8"`, CgroupCPUSet, l.CPUSet)
	case l.Parent != "" && (!path.IsAbs(l.Parent) || strings.Contains(l.Parent+"/", "/../") || strings.ContainsAny(l.Parent, "\x00\n")):
		return fmt.Errorf(`parent %q: want an absolute path without "..", as in /proc/self/cgroup`, l.Parent)
	}
	return nil
}

// isCPUList reports whether s is in the list format of cpuset(7).
func isCPUList(s string) bool {
	for item := range strings.SplitSeq(s, ",") {
		from, to, isRange := strings.Cut(strings.TrimSpace(item), "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.ParseUint(from, 10, 16)
		last, errLast := strconv.ParseUint(to, 10, 16)
		if errFirst != nil || errLast != nil || first > last {
			return false
		}
	}
	return true
}

// HasLimits reports whether the policy sets any limit that needs a cgroup.
func (s *Spec) HasLimits() bool { return s.Limits != cgroup.Limits{Parent: s.Limits.Parent} }
