package native

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/rootfs/disklimit"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/internal/sys/state"
)

const diskGap = "the disk limit is kept by measuring and then killing the sandbox's processes, so each command can overshoot it " +
	"by 4 MiB and about 10 ms of writing, or by a file that an overlay copies up; one that hides its writes on purpose can go further"

// measuresDisk reports whether the policy limits directories on disk.
func (e *Engine) measuresDisk() bool {
	return e.Spec.DiskLimit > 0 && e.needsState && !e.Spec.Disabled
}

func (s *session) watchDisk() {
	limit := s.e.Spec.DiskLimit
	if limit == 0 || s.state == "" || s.e.Spec.Disabled {
		return
	}
	watched := disklimit.Sandbox{
		Limit: limit, State: s.state,
		PID: s.helper.PID(), Warden: !s.e.namespaces, Gone: s.helper.Gone(),
		Running: s.hasCommands, Reaped: s.reapedWrites,
		Deny: func() { s.deny(diskDenial(limit)) }, Kill: s.killAll,
	}
	if s.tree != nil {
		watched.Dirs = slices.Collect(maps.Values(s.tree.Uppers))
		watched.Meter = state.Meter{Map: s.e.user.ids, Upper: true}
		watched.Covers = s.inOverlay()
	} else {
		watched.Dirs = []string{s.state}
		watched.Meter = state.Meter{Unlock: true}
		watched.Covers = func(path string) bool {
			_, within := pathname.Cut(path, s.state)
			return within
		}
	}
	s.disk = disklimit.Start(watched)
}

// inOverlay returns a test of whether a path inside leads into an overlay.
func (s *session) inOverlay() func(path string) bool {
	mounted := view.Nodes{}
	for _, n := range s.view.Nodes {
		if n.Shows() || n.Kind == view.Private {
			mounted[n.Path] = n
		}
	}
	return func(path string) bool {
		if n := mounted.Cover(path); n != nil {
			return n.Kind == view.Overlay
		}
		return s.e.lease != nil
	}
}

func (s *session) hasCommands() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.running) > 0
}

// reapedWrites asks the helper, whose own files in /proc are closed to an ordinary caller.
func (s *session) reapedWrites(ctx context.Context) (int64, error) {
	var usage unix.Rusage
	p := new(plan.Plan)
	p.Call("read the commands' usage", unix.SYS_GETRUSAGE, plan.Int(unix.RUSAGE_CHILDREN), p.Output(binary.Size(usage)))
	reply, err := s.helper.Run(ctx, p)
	if err != nil {
		return 0, err
	}
	_, err = binary.Decode(reply.Output, binary.NativeEndian, &usage)
	return int64(usage.Oublock) * 512, err //nolint:unconvert // its type depends on the architecture
}

// killAll does not wait for ever, since the helper may be waiting for a child
// that the watch has paused. The request stays queued ahead of any later command.
func (s *session) killAll() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = s.helper.SignalAll(ctx, unix.SIGKILL)
}

func diskDenial(limit int64) spec.Denial {
	d := spec.Denial{Kind: spec.DeniedLimit, Name: "disk", Detail: fmt.Sprintf("%d MiB", limit>>20)}
	d.Advice = spec.Double(spec.RaiseDisk, limit)
	return d
}

// checkScratch tells a failed command that the directories in memory are out of
// the space or inodes that the caller allowed. The kernel counts no refusals.
func (p *process) checkScratch() {
	policy := &p.s.e.Spec
	limit := cmp.Or(policy.Namespaces.TempSize, policy.DiskLimit)
	if limit == 0 || p.s.tree == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	shm, _, err := p.s.open(ctx, "stat", "/dev/shm", unix.O_PATH, 0)
	if err != nil {
		return
	}
	defer shm.Close()
	var scratch unix.Statfs_t
	if unix.Fstatfs(int(shm.Fd()), &scratch) != nil || scratch.Bavail > 0 && scratch.Ffree > 0 {
		return
	}
	d := diskDenial(limit)
	if scratch.Bavail > 0 {
		d.Detail += fmt.Sprintf(", which allows %d files in memory", mounts.ScratchFiles(limit))
	}
	if policy.Namespaces.TempSize != 0 {
		d.Advice = spec.Double(spec.RaiseTempSize, limit)
	}
	p.denials.Add(d)
}
