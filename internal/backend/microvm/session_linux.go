package microvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/microvm/copyin"
	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/layer/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
)

// blank returns a spec without its variables and paths, for a guest that is not
// yet anyone's.
func (m *Machine) blank(s spec.Spec) spec.Spec {
	return proto.Blank(s, s.HasPaths() || m.launcher.config.Egress.HasFiles())
}

// rehearse takes the guest through a sandbox with nothing in it and a command
// that does nothing, which brings into memory what a real start will need.
func (m *Machine) rehearse(ctx context.Context, s spec.Spec) error {
	setup, err := m.setup(s)
	if err != nil {
		return err
	}
	setup.Once = true
	if err := m.client.Open(ctx, setup, func(io.Writer) error { return nil }); err != nil {
		return unreported(err)
	}
	p, err := m.client.Start(ctx, backend.Command{Args: []string{"sh", "-c", ""}, Shell: true, Stdout: io.Discard, Stderr: io.Discard, Last: true})
	if err != nil {
		return unreported(err)
	}
	// The image's shell is no more trusted than any command.
	limit := time.AfterFunc(m.launcher.config.Timeout, func() { _ = p.SignalTree(syscall.SIGKILL) })
	defer limit.Stop()
	defer context.AfterFunc(ctx, func() { m.client.Fail(ctx.Err()) })()
	_, err = p.Wait()
	return unreported(err)
}

// unreported drops an error that the guest reported, such as that the image has no
// shell. If the error matters, a real start will meet it again.
func unreported(err error) error {
	if proto.Reported(err) {
		return nil
	}
	return err
}

// warm rehearses a blank spec, and leaves an unused sandbox of its shape ready.
func (m *Machine) warm(ctx context.Context, s spec.Spec) error {
	if proto.Bare(&s) {
		return nil // such a guest can be opened only once
	}
	err := m.rehearse(ctx, s)
	if err == nil {
		err = m.client.Reset(ctx)
	}
	if err == nil {
		_, err = m.prepare(ctx, s)
	}
	return unreported(err)
}

func (m *Machine) prepare(ctx context.Context, s spec.Spec) ([]spec.LayerStatus, error) {
	setup, err := m.setup(s)
	if err != nil {
		return nil, err
	}
	return m.client.Prepare(ctx, setup)
}

// Check proves that the guest can enforce the policy, and says how. It gives
// the guest none of the policy's files or variables, and leaves it unused.
func (m *Machine) Check(ctx context.Context, p *Policy) ([]spec.LayerStatus, error) {
	// The guest is shown a blank spec, so a setting of the paths would wait until Open.
	whole, err := m.setup(p.spec)
	if err != nil {
		return nil, err
	}
	if err := m.client.CheckSetup(whole); err != nil {
		return nil, named(err)
	}
	s := m.blank(p.spec)
	if proto.Bare(&s) {
		return []spec.LayerStatus{{Layer: spec.Overlay, Enforced: true}}, nil
	}
	layers, err := m.prepare(ctx, s)
	if err != nil {
		return nil, inGuest(err)
	}
	for _, l := range []spec.Layer{spec.Namespaces, spec.Landlock, spec.Seccomp} {
		holds := slices.ContainsFunc(layers, func(s spec.LayerStatus) bool { return s.Layer == l && s.Enforced })
		if s.On(l) && !s.MayDrop(l) && !holds {
			return nil, named(errors.New("the guest does not enforce " + string(l)))
		}
	}
	return layers, nil
}

func inGuest(err error) error {
	if proto.Reported(err) {
		err = fmt.Errorf("in the guest: %w", err)
	}
	return named(err)
}

// Session is an open machine. It implements backend.Inside and backend.Work.
type Session struct {
	*proto.Client
	machine *Machine
	policy  *Policy
	copied  []byte                      // the encoded copyin.Copied of the workspace, if it is the host's
	trust   string                      // as in record
	env     []string                    // in a fork, the variables of its own gateway
	masks   atomic.Pointer[[]view.Mask] // nil until they are needed

	mu     sync.Mutex // guards the fields of source that sync changes
	source changes.Source
}

// Open copies the grants in, as they are now, and opens the sandbox. The
// machine is the session's from here on, and is closed if that fails.
func (m *Machine) Open(ctx context.Context, p *Policy, once bool) (*Session, error) {
	s := &Session{Client: m.client, machine: m, policy: p}
	if err := s.open(ctx, once); err != nil {
		_ = m.Close()
		return nil, inGuest(err)
	}
	s.Observe(p.watch)
	return s, nil
}

func (s *Session) open(ctx context.Context, once bool) error {
	m, p := s.machine, s.policy
	since := time.Now()
	seen, plan, err := p.look()
	if err != nil {
		return err
	}
	s.source = changes.Source{Ledger: new(changes.Ledger), Temp: m.launcher.config.StateDir}
	if w := seen.Workspace; w != nil {
		s.source.Lower, s.source.Target, s.source.Since, s.source.Hidden = w.Source, w.Source, since, p.view.HiddenInWorkspace(seen)
		if !once {
			changes.AwaitFileClock(since)
			s.source.Opened, _ = os.Stat(w.Source) // lets Apply notice that the directory was replaced
			if !p.spec.Workspace.InImage {
				plan.Tracking = &copyin.Tracking{Top: w.Source, Now: since, After: copyin.Copied{}}
			}
		}
	}
	inside := p.spec
	network := m.launcher.config.Egress
	inside.Env = spec.MergeEnv(network.Env(egress.TrustDir), network.Conceal(inside.Env))
	inside.Grants = p.guestGrants(seen, plan)
	if network.Serves() {
		if err := m.attach(ctx, gateway.Told{}, p.watch); err != nil {
			return err
		}
	}
	if network.HasFiles() {
		plan.Generated = network.Files(egress.TrustDir)
		s.trust = trustDigest(plan.Generated)
		inside.Grants = append(inside.Grants, spec.Grant{Path: egress.TrustDir, Access: spec.ReadOnly})
	}
	setup, err := m.setup(inside)
	if err != nil {
		return err
	}
	setup.Once, setup.Image.WorkingDir = once, cmp.Or(p.dir, setup.Image.WorkingDir)
	err = s.Open(ctx, setup, func(w io.Writer) error { return copyin.Pack(ctx, w, plan) })
	if err == nil && plan.Tracking != nil {
		s.copied, err = plan.Tracking.After.Encode()
	}
	return err
}

// Start implements backend.Session.
func (s *Session) Start(ctx context.Context, cmd backend.Command) (backend.Process, error) {
	cmd.Env = slices.Concat(s.env, s.machine.launcher.config.Egress.Conceal(cmd.Env))
	n := s.machine.network
	if n == nil {
		return s.Client.Start(ctx, cmd)
	}
	stop := n.listen(s.policy.watch.DeniedTo(cmd.ID))
	p, err := s.Client.Start(ctx, cmd)
	if err != nil {
		stop(nil)
		return nil, err
	}
	return &networked{p, stop}, nil
}

// networked adds the host's refusals to the guest's.
type networked struct {
	backend.Process
	stop func([]spec.Denial) []spec.Denial
}

func (p *networked) Wait() (backend.Status, error) {
	status, err := p.Process.Wait()
	status.Denials = p.stop(status.Denials)
	return status, err
}

// Changes fetches the workspace's changes, and trusts none of them.
func (s *Session) Changes(ctx context.Context, skipIgnored bool) (set *changes.Set, err error) {
	w := s.policy.spec.Workspace
	if w == nil {
		return nil, spec.Conflict("Changes needs a workspace")
	}
	source := s.workspace()
	source.SkipIgnored = skipIgnored
	if w.InImage {
		if source.Lower, err = s.machine.imageDir(ctx, w.Dir); err != nil {
			return nil, named(err)
		}
	}
	what := proto.ExportChanges
	if skipIgnored {
		what = proto.ExportUnignored
	}
	err = s.Export(ctx, what, func(r io.Reader) (err error) {
		set, err = changes.Import(ctx, r, source)
		return err
	})
	if err != nil && set != nil {
		set.Close()
		set = nil
	}
	return set, inGuest(err)
}

// Save writes the guest's files as a new image, and trusts none of them.
func (s *Session) Save(ctx context.Context, to image.Destination) (saved image.Image, err error) {
	err = s.Export(ctx, proto.ExportRoot, func(r io.Reader) (err error) {
		saved, err = image.SaveArchive(ctx, to, r, s.machine.template.config)
		return err
	})
	return saved, inGuest(err)
}

// Close implements backend.Session.
func (s *Session) Close() error { return s.machine.Close() }
