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
