package native

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/sandbox/sandbox/internal/backend"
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
	limits := p.s.e.limits
	if status.OutOfMemory = stats.OOMKills > 0; status.OutOfMemory {
		more := strconv.FormatInt(2*limits.Memory>>20, 10)
		p.denials.Add(backend.Denial{
			Kind: backend.DeniedLimit, Name: "memory", Detail: fmt.Sprintf("%d MiB", limits.Memory>>20),
			Option: "sandbox.WithCgroup(cgroup.Limits{Memory: " + more + " << 20})", Flag: []string{"--memory", more + "M"},
		})
	}
	if stats.RefusedForks > 0 {
		more := strconv.Itoa(2 * limits.PIDs)
		p.denials.Add(backend.Denial{
			Kind: backend.DeniedLimit, Name: "pids", Count: stats.RefusedForks, Detail: fmt.Sprintf("%d processes and threads", limits.PIDs),
			Option: "sandbox.WithCgroup(cgroup.Limits{PIDs: " + more + "})", Flag: []string{"--pids", more},
		})
	}
	// A fork bomb outlives its shell, and would keep the next command from starting.
	if (status.OutOfMemory || stats.RefusedForks > 0) && !p.last {
		if err := p.group.Kill(); err != nil {
			return err
		}
	}
	return nil
}
