package native

import (
	"context"
	"os"
	"sync"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/helper/wire"
)

// cgroupNamespace is the namespace that the commands of a session share. Each has a group of its
// own, but what is mounted is the sandbox's group, since Landlock forbids later mounts. Runtimes
// find their limits only if that group is the namespace's root.
type cgroupNamespace struct {
	mu   sync.Mutex
	file *os.File
}

// shareCgroups has a process join the sandbox's group, make the namespace and exit. That has to
// precede the first command's group: on v2, a group with children can hold no process.
func (i *isolated) shareCgroups(ctx context.Context, s *session) error {
	ns := &s.cgroupNamespace
	ns.mu.Lock()
	defer ns.mu.Unlock()
	if ns.file != nil || !i.namespaces.HasCgroup || len(s.cgroup.Shown()) == 0 {
		return nil
	}
	whole, err := s.cgroup.NewCommand(true)
	if err != nil {
		return err
	}
	p := new(plan.Plan)
	whole.Join(p)
	i.namespaces.ReturnCgroupNamespace(p)
	request, err := s.helper.Send(ctx, wire.Spawn, p)
	if err != nil {
		return err
	}
	// No command has run that could hold the process up, and it must be gone before the next try.
	reply, err := request.Wait(context.WithoutCancel(ctx))
	if err != nil {
		return err
	}
	ns.file = os.NewFile(uintptr(reply.FDs[0]), "cgroup namespace")
	_, err = request.Exit()
	return err
}

func (i *isolated) hideCgroups(p *plan.Plan, s *session) {
	i.namespaces.HideCgroups(p, s.cgroupNamespace.file)
}
