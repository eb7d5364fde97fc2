package temporal

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/sandbox/sandbox/policy"
)

// Limits are those that a job asks for. A zero field leaves the worker's own limit in force,
// and no field may be above that. Sizes are in bytes.
type Limits struct {
	// These bind the job's sandbox as a whole, as cgroup.Limits and sandbox.WithDiskLimit do.
	Memory int64   `json:"memory,omitempty"`
	CPUs   float64 `json:"cpus,omitempty"`
	PIDs   int     `json:"pids,omitempty"`
	Disk   int64   `json:"disk,omitempty"`

	// These bind each command, as sandbox.Limits does.
	CPUTime   time.Duration `json:"cpu_time_ns,omitempty"`
	Stack     int64         `json:"stack,omitempty"`
	FileSize  int64         `json:"file_size,omitempty"`
	OpenFiles int           `json:"open_files,omitempty"`
	Output    int64         `json:"output,omitempty"`
}

// defaultPIDs is the limit of a policy that sets none.
const defaultPIDs = 4096

// check refuses the limits that no worker would take, before they are retried on five.
func (l Limits) check() error {
	const mostCPUs, mostPIDs = 1 << 16, 1 << 22
	if l.CPUs > mostCPUs || l.PIDs > mostPIDs {
		return fmt.Errorf("the job's Limits.CPUs may be at most %d, and Limits.PIDs %d", mostCPUs, mostPIDs)
	}
	return cmp.Or(
		atLeast("Memory", l.Memory, 1<<20), atLeast("CPUs", l.CPUs, 0.01), atLeast("PIDs", l.PIDs, 1), atLeast("Disk", l.Disk, 1<<20),
		atLeast("CPUTime", l.CPUTime, 1), atLeast("Stack", l.Stack, 64<<10), atLeast("FileSize", l.FileSize, 1),
		atLeast("OpenFiles", l.OpenFiles, 8), atLeast("Output", l.Output, 1))
}

type amount interface{ ~int | ~int64 | ~float64 }

func atLeast[T amount](field string, asked, least T) error {
	if asked == 0 || asked >= least { // NaN is neither
		return nil
	}
	return fmt.Errorf("the job's Limits.%s is %v: want at least %v, or 0 for the worker's own", field, asked, least)
}

// within returns a policy's limits, lowered to the job's.
func (l Limits) within(ceilings policy.Limits) (policy.Limits, error) {
	p := ceilings
	if l.PIDs != 0 {
		p.PIDs = cmp.Or(p.PIDs, defaultPIDs)
	}
	if l.Disk != 0 && p.Disk == 0 {
		// The limit is also the size of the in-memory directories, which it could raise.
		return p, errors.New("the job asks for a disk limit, which needs limits.disk in the worker's policy as its ceiling")
	}
	err := cmp.Or(
		lower("memory", &p.Memory, l.Memory), lower("cpus", &p.CPUs, l.CPUs), lower("pids", &p.PIDs, l.PIDs), lower("disk", &p.Disk, l.Disk),
		lower("cpu_time", &p.CPUTime, l.CPUTime), lower("stack", &p.Stack, l.Stack), lower("file_size", &p.FileSize, l.FileSize),
		lower("open_files", &p.OpenFiles, l.OpenFiles), lower("max_output", &p.MaxOutput, l.Output))
	return p, err
}

// lower replaces a ceiling, which is 0 for none, with what a job asks for, if anything.
func lower[C, T amount](key string, ceiling *C, asked T) error {
	if *ceiling != 0 && asked > T(*ceiling) {
		return fmt.Errorf("the job asks for %v, and the worker's ceiling, limits.%s, is %v", asked, key, T(*ceiling))
	}
	*ceiling = cmp.Or(C(asked), *ceiling)
	return nil
}
