// Package cgroup makes, reads and removes the control groups of sandboxes, on
// cgroup v2, v1 and hybrid hosts.
//
// [Find] returns a proven place for groups, [Parent.Create] makes one group per
// sandbox there, and [Group.Leaf] one per command of a long session. The owner
// of a group holds a lock on its folder, which is how [Sweep] tells a dead
// process's groups from a live one's in any PID namespace.
package cgroup

import (
	"time"

	"github.com/sandbox/sandbox/cgroup"
)

// Limits lets this package's callers do without a second import named cgroup.
type Limits = cgroup.Limits

// Stats is what a group has used and been refused. A figure that the group's
// controllers do not keep is zero.
type Stats struct {
	OOMKills     int
	RefusedForks int
	PeakMemory   int64 // bytes, with page cache and in-memory files
	CPU          time.Duration
}
