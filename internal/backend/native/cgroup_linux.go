package native

import (
	"cmp"
	"fmt"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/spec"
)

// readGroup adds what the cgroup knows, which covers the whole tree.
func (p *process) readGroup(status *backend.Status) error {
	if p.group == nil {
		return nil
	}
	stats, err := p.group.Stats()
	if err != nil {
		return err
	}
	status.CPU, status.PeakMemory = max(status.CPU, stats.CPU), cmp.Or(stats.PeakMemory, status.PeakMemory)
	status.OutOfMemory = stats.OOMKills > 0
	if status.OutOfMemory {
		p.denials.Add(memoryDenial(p.s.e.limits.Memory))
	}
	if stats.RefusedForks > 0 {
		p.denials.Add(pidsDenial(p.s.e.limits.PIDs, stats.RefusedForks))
	}
	// A fork bomb outlives its shell, and would keep the next command from starting.
	if (status.OutOfMemory || stats.RefusedForks > 0) && !p.last {
		if err := p.group.Kill(); err != nil {
			return err
		}
	}
	return nil
}

// outerLimit explains a limit that the policy did not set, and so cannot raise.
const outerLimit = "the host's, or that of a cgroup above the sandbox's"

func memoryDenial(limit int64) spec.Denial {
	d := spec.Denial{Kind: spec.DeniedLimit, Name: "memory", Detail: outerLimit}
	if limit == 0 {
		return d
	}
	d.Detail = fmt.Sprintf("%d MiB", limit>>20)
	d.Advice = spec.Double(spec.RaiseMemory, limit)
	return d
}

func pidsDenial(limit, refusedForks int) spec.Denial {
	d := spec.Denial{Kind: spec.DeniedLimit, Name: "pids", Count: refusedForks, Detail: outerLimit}
	if limit == 0 {
		return d
	}
	d.Detail = fmt.Sprintf("%d processes and threads", limit)
	d.Advice = spec.Double(spec.RaisePIDs, int64(limit))
	return d
}
