package cgroup

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/spec"
)

// Command is one command's share of the layer. Its methods do nothing where they
// need a cgroup and the sandbox has none.
type Command struct {
	layer     Layer
	group     *Group
	ownGroup  bool
	stopWatch func()
}

// NewCommand prepares for a command. The command gets a cgroup of its own beneath the
// sandbox's, which tells its usage from the others', unless once says that there are none.
func (s Sandbox) NewCommand(once bool) (Command, error) {
	if s.group == nil || once {
		return Command{layer: s.layer, group: s.group}, nil
	}
	leaf, err := s.group.Leaf()
	if err != nil {
		return Command{}, err
	}
	return Command{layer: s.layer, group: leaf, ownGroup: true}, nil
}

// Join adds the steps that put the command in its cgroup. On cgroup v2 the child
// is cloned into the group, and on v1 it writes itself into each hierarchy.
func (c *Command) Join(p *plan.Plan) {
	if c.group == nil {
		return
	}
	tasks, dir := c.group.Join()
	if dir != nil {
		p.StartIn(dir)
	}
	for _, f := range tasks {
		p.Write("join the cgroup", p.File(f), []byte("0"))
	}
}

// SetCeiling adds the step that bounds the processes where no cgroup does.
func (c *Command) SetCeiling(p *plan.Plan) {
	if c.layer.rlimit {
		// EPERM means that the limit is lower already.
		p.SetLimit("set the process ceiling", unix.RLIMIT_NPROC, processCeiling).Tolerate(unix.EPERM)
	}
}

// WatchMemory kills all of the command's processes once the kernel has killed one
// for its memory, until Release, unless the policy spares them.
func (c *Command) WatchMemory() {
	if group := c.group; group != nil && c.layer.limits.Memory > 0 && !c.layer.limits.OOMKillOne {
		c.stopWatch = group.WatchOOM(func() { _ = group.Kill() })
	}
}

// Kill kills every process in the command's cgroup.
func (c *Command) Kill() error {
	if c.group == nil {
		return nil
	}
	return c.group.Kill()
}

// Finish returns what the command's whole tree of processes has used, and adds a
// denial for each limit that it ran into. last says that no command will follow.
func (c *Command) Finish(denials *spec.Denials, last bool) (Stats, error) {
	if c.group == nil {
		return Stats{}, nil
	}
	stats, err := c.group.Stats()
	if err != nil {
		return Stats{}, err
	}
	if stats.OOMKills > 0 {
		denials.Add(memoryDenial(c.layer.limits.Memory))
	}
	if stats.RefusedForks > 0 {
		denials.Add(pidsDenial(c.layer.limits.PIDs, stats.RefusedForks))
	}
	// A fork bomb outlives its shell, and would keep the next command from starting.
	if (stats.OOMKills > 0 && !c.layer.limits.OOMKillOne || stats.RefusedForks > 0) && !last {
		defer c.group.awaitReaping()
		return stats, c.group.Kill()
	}
	return stats, nil
}

// OutOfMemory reports whether lack of memory is what ended a command with those stats. killed
// says that its own process died of a SIGKILL that the library did not send.
func (c *Command) OutOfMemory(stats Stats, killed bool) bool {
	return stats.OOMKills > 0 && (killed || !c.layer.limits.OOMKillOne)
}

// Release frees what the command holds.
func (c *Command) Release() {
	if c.stopWatch != nil {
		c.stopWatch()
	}
	if c.ownGroup {
		_ = c.group.Remove() // one that still has processes is removed with the sandbox's
	}
}

// outerLimit describes a limit that the policy did not set, and so cannot raise.
const outerLimit = "the host's, or that of a cgroup above the sandbox's"

func memoryDenial(limit int64) spec.Denial {
	d := spec.Denial{Kind: spec.DeniedLimit, Name: spec.MemoryLimit, Detail: outerLimit}
	if limit == 0 {
		return d
	}
	d.Detail = fmt.Sprintf("%d MiB", limit>>20)
	d.Advice = spec.Double(spec.RaiseMemory, limit)
	return d
}

func pidsDenial(limit, refusedForks int) spec.Denial {
	d := spec.Denial{Kind: spec.DeniedLimit, Name: spec.ProcessLimit, Count: refusedForks, Detail: outerLimit}
	if limit == 0 {
		return d
	}
	d.Detail = fmt.Sprintf("%d processes and threads", limit)
	d.Advice = spec.Double(spec.RaisePIDs, int64(limit))
	return d
}
