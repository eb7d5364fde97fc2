package rename

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/helper/wire"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
)

// Sandbox is what an Assistant needs of the sandbox that it serves.
type Sandbox struct {
	Helper *client.Helper
	// Become adds the steps by which a child of the helper takes the command's user.
	Become func(*plan.Plan)
	// FromHost reports whether a path inside leads to the host's own files. Those are
	// left alone, even if the host keeps them on an overlay, as a container does.
	FromHost func(path string) bool
}

// Assistant prepares the renames of one sandbox's commands. Hold and Stop also work on
// a nil one.
type Assistant struct {
	sandbox Sandbox
	// turn is taken by a rebuild or by Hold, and rebuilding by a rebuild alone.
	turn, rebuilding *semaphore.Weighted
	stopped          context.Context
	stop             context.CancelFunc
}

// New returns the assistant of a sandbox. It starts nothing.
func New(s Sandbox) *Assistant {
	a := &Assistant{sandbox: s, turn: semaphore.NewWeighted(1), rebuilding: semaphore.NewWeighted(1)}
	a.stopped, a.stop = context.WithCancel(context.Background())
	return a
}

// Hold waits for a rebuild that is under way, and lets no other start until release.
// Call it before pausing the sandbox's processes, since a rebuild runs among them.
func (a *Assistant) Hold(ctx context.Context) (release func(), err error) {
	if a == nil {
		return func() {}, nil
	}
	if err := a.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	return func() { a.turn.Release(1) }, nil
}

// Stop ends a rebuild that is under way at the next point where the tree is whole. Call
// it before ending the helper. A command can stall a rebuild, so Stop waits for at most
// a second.
func (a *Assistant) Stop() {
	if a == nil {
		return
	}
	a.stop()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if err := a.rebuilding.Acquire(ctx, 1); err == nil {
		a.rebuilding.Release(1)
	}
}

// Prepare makes the directories that a call of rename, renameat or renameat2 would move
// movable. It returns 0 to let the call continue, or the errno to fail it with. If a
// directory has to stay as it is, the kernel answers EXDEV and denials says why.
func (a *Assistant) Prepare(c seccomp.Call, denials *spec.Denials) unix.Errno {
	root, err := unix.Open(procPath(c.PID, "root"), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(root)
	for _, dir := range a.directories(c, root) {
		// Before Linux 5.19, any signal interrupts the call and restarts it. If that
		// ended the rebuild, frequent signals could keep it from ever finishing.
		err := a.makeMovable(c.PID, root, dir, func() bool { return c.Waiting() || alive(c.PID) })
		if err == nil {
			continue
		}
		if errors.Is(err, errAbandoned) || a.sandbox.Helper.Err() != nil {
			return 0
		}
		denials.Add(spec.Denial{
			Kind: spec.DeniedPath, Name: dir,
			Detail: fmt.Sprintf("an overlay has to rebuild this directory to rename it, but %v", err),
		})
		// A program answers EXDEV by copying, which would need the same space.
		if errno, _ := errors.AsType[unix.Errno](err); errno == unix.ENOSPC || errno == unix.EDQUOT {
			return errno
		}
		return 0
	}
	return 0
}

// PreparePaths is Prepare for a rename that the caller's process asks for, between two
// absolute paths. It also works on a nil Assistant.
func (a *Assistant) PreparePaths(ctx context.Context, from, to string) error {
	if a == nil {
		return nil
	}
	pid := a.sandbox.Helper.PID()
	reply, err := a.run(func(p *plan.Plan) {
		p.Open("open the root", plan.A, plan.CWD, "/", unix.OpenHow{Flags: unix.O_PATH})
		p.Return(plan.A)
	})
	if err != nil {
		return err
	}
	defer unix.Close(reply.FDs[0])
	for _, dir := range a.moved(reply.FDs[0], strings.TrimRight(from, "/"), strings.TrimRight(to, "/"), 0) {
		if err := a.makeMovable(pid, reply.FDs[0], dir, func() bool { return ctx.Err() == nil }); err != nil {
			return fmt.Errorf("an overlay has to rebuild this directory to rename it, but %w", err)
		}
	}
	return nil
}

// makeMovable rebuilds dir if the kernel would refuse to rename it for being in a lower
// layer. pid and root are as for checkUnused. The rebuild stops once it is not wanted.
func (a *Assistant) makeMovable(pid, root int, dir string, wanted func() bool) error {
	release, err := a.Hold(a.stopped)
	if err != nil {
		return errAbandoned
	}
	defer release()
	if err := a.rebuilding.Acquire(a.stopped, 1); err != nil {
		return errAbandoned
	}
	defer a.rebuilding.Release(1)
	parent, refused, err := a.probe(dir)
	if !refused {
		return failedAt(dir, err)
	}
	defer parent.Close()
	if err := checkUnused(pid, root, dir); err != nil {
		return err
	}
	r := &rebuilder{
		Assistant: a, parent: parent, base: path.Dir(dir), copied: map[fileID]string{},
		wanted: func() bool { return a.stopped.Err() == nil && wanted() },
	}
	return r.rebuild(parent, path.Base(dir), 0)
}

// run carries out the steps that build adds, as the command. A failed step is returned as
// its errno. There is no context, because a step that is given up on would still run.
func (a *Assistant) run(build func(*plan.Plan)) (client.Reply, error) {
	p := new(plan.Plan)
	a.sandbox.Become(p)
	build(p)
	reply, err := a.sandbox.Helper.Do(context.Background(), wire.RunInChild, p)
	if step, ok := errors.AsType[*client.StepError](err); ok {
		err = step.Errno
	}
	return reply, err
}

// do is run for steps that return nothing.
func (a *Assistant) do(build func(*plan.Plan)) error {
	_, err := a.run(build)
	return err
}

// undo is do for steps that put the tree back as it was. It tries a few times, because
// the child can be killed along with a command, or can fail to start.
func (a *Assistant) undo(build func(*plan.Plan)) (err error) {
	for range 3 {
		if err = a.do(build); err == nil {
			break
		}
	}
	return err
}
