package native

import (
	"context"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/rootfs"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
)

// stage is one of the three plans that lead to a running command.
type stage int

const (
	// prepareStage runs in the helper. It depends on no grant, so a pool does it in advance.
	prepareStage stage = iota
	// sealStage runs in the helper when the sandbox is opened. Nothing can be added to the
	// sandbox afterwards.
	sealStage
	// spawnStage runs in a new child of the helper, for each command.
	spawnStage
)

// steps returns the plan of one stage. cmd is nil except for spawnStage.
//
// This order is the security argument: each step needs a right that a later one
// takes away. That is why the layers are called by name, and are not plug-ins.
func (s *session) steps(ctx context.Context, stage stage, cmd *process) *plan.Plan {
	e, p := s.e, new(plan.Plan)
	switch stage {
	case prepareStage:
		e.user.LimitPrivileges(p)
		e.setUp.isolate(ctx, p, s.files)
	case sealStage:
		e.setUp.grant(ctx, p, s)
		// Landlock forbids mounting, so it follows the last mount.
		e.landlock.Enforce(p, s.reachable(), s.landlockPorts())
		s.watchMasks(p)
	case spawnStage:
		// Joining a cgroup needs the helper's ids, and hiding it needs capabilities.
		cmd.cgroup.Join(p)
		cmd.cpu.join(p)
		e.setUp.hideCgroups(p, s)
		leaveCallersTerminal(p)
		entered := cmd.enterAsOwner(p)
		cmd.user.BecomeCommand(p)
		// From here on, each step has only the command's own rights. Until execve the
		// child shares the helper's descriptor table, and the steps below still add to
		// it, so the limit on open files comes after them.
		if !entered {
			s.enterDir(p, cmd.Dir)
		}
		cmd.mark.set(p)
		e.coreDumps.Forbid(p)
		cmd.cgroup.SetCeiling(p)
		cmd.connectStreams(ctx, p)
		cmd.passScript(p)
		cmd.setLimits(p)
		cmd.user.AllowFilter(p)
		// A seccomp profile may refuse any call, so only execve follows the filter.
		s.filter.Load(p)
		cmd.exec(p)
	}
	return p
}

// setUp is all that differs between sandboxes with namespaces (isolated) and those
// without (shared).
type setUp interface {
	// compile finishes the set-up's own part of the policy, and shows that the host can
	// run it. Meanwhile it calls rest, which compiles what only commands need.
	compile(ctx context.Context, rest func(seen *view.View) error) error
	// admit refuses the paths of a request that this set-up could not confine.
	admit(s *spec.Spec) error

	// start starts a sandbox's helper.
	start(ctx context.Context) (*client.Helper, error)
	// isolate adds the steps that separate the sandbox from the host.
	isolate(ctx context.Context, p *plan.Plan, files *rootfs.Files)
	// connect links the sandbox to the egress gateway. It also calls s.sealEarly, before
	// or after that.
	connect(ctx context.Context, s *session) error
	// grant gives the sandbox its workspace and grants, and takes the rest of the host away.
	grant(ctx context.Context, p *plan.Plan, s *session)
	// diagnose returns an UnsupportedError if the host is to blame for a step, or else nil.
	diagnose(step *client.StepError) error
	// env returns the variables that depend on the sandbox.
	env(files *rootfs.Files) []string

	// shareCgroups runs before each command that gets a cgroup beneath the sandbox's.
	shareCgroups(ctx context.Context, s *session) error
	// hideCgroups adds the steps that hide the host's cgroups from a command.
	hideCgroups(p *plan.Plan, s *session)
	// openTerminal returns the command's end of a new terminal.
	openTerminal(p *plan.Plan, cmd *process) (plan.Arg, error)
	// checkDial says why no command could be listening on a network, or is nil.
	checkDial(network string) error
	// writableUnseen reports whether commands can write to a path that the view omits.
	writableUnseen(files *rootfs.Files, path string) bool
	// commandEnded runs after each command.
	commandEnded(cmd *process, status backend.Status) error

	// describe fills in the namespaces row of a report.
	describe(row *spec.LayerStatus)
}
