// Package cgroup makes, reads and removes the control groups of sandboxes, on
// cgroup v2, v1 and hybrid hosts.
//
// [Find] returns a proven place for groups, [Parent.Create] makes one group per
// sandbox there, and [Group.Leaf] one per command of a long session. The owner
// of a group holds a lock on its folder, which is how [Sweep] tells a dead
// process's groups from a live one's in any PID namespace.
package cgroup

import (
	"fmt"
	"path"
	"strings"
	"time"
)

// Limits converts to and from cgroup.Limits, which documents it.
type Limits struct {
	Memory int64
	CPUs   float64
	PIDs   int
	Parent string
}

const (
	layer = "cgroup"

	minMemory = 1 << 20
	minCPUs   = 0.01 // the kernel's least quota, 1 ms, in our period
	maxCPUs   = 1 << 16
	maxPIDs   = 1 << 22 // the kernel's PID_MAX_LIMIT
)

// Validate reports a limit that no host could enforce.
func (l Limits) Validate() error {
	switch {
	case l.Memory != 0 && l.Memory < minMemory:
		return fmt.Errorf("cgroup: memory limit of %d bytes: want at least 1 MiB (1 << 20), or 0 for none", l.Memory)
	case l.CPUs != 0 && !(l.CPUs >= minCPUs && l.CPUs <= maxCPUs): // written so that NaN fails
		return fmt.Errorf("cgroup: CPU limit of %v: want %v to %d CPUs, or 0 for none", l.CPUs, minCPUs, maxCPUs)
	case l.PIDs < 0 || l.PIDs > maxPIDs:
		return fmt.Errorf("cgroup: process limit of %d: want 1 to %d, or 0 for none", l.PIDs, maxPIDs)
	case l.Parent != "" && (!path.IsAbs(l.Parent) || strings.Contains(l.Parent+"/", "/../") || strings.ContainsAny(l.Parent, "\x00\n")):
		return fmt.Errorf(`cgroup: parent %q: want an absolute path without "..", as in /proc/self/cgroup`, l.Parent)
	}
	return nil
}

// Stats is what a group has used and been refused. A figure that the group's
// controllers do not keep is zero.
type Stats struct {
	OOMKills     int
	RefusedForks int
	PeakMemory   int64 // bytes, with page cache and in-memory files
	CPU          time.Duration
}
