package microvm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/microvm/copyin"
	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
)

// blank is a spec's shape with nothing in it: no variable, and of its paths only
// the fact that there are some.
func (m *Machine) blank(s spec.Spec) spec.Spec {
	paths := len(s.Grants) > 0 || s.Workspace != nil || m.hasTrust()
	if s.Env, s.Grants = nil, nil; s.Workspace != nil && !s.Workspace.InImage {
		s.Workspace = nil
	}
	if paths {
		s.Grants = []spec.Grant{{Path: proto.OwnDir, Access: spec.Hidden}}
	}
	return s
}

// rehearse takes the guest through a sandbox with nothing in it and a command
// that does nothing, which brings into memory what a real start will need.
func (m *Machine) rehearse(ctx context.Context, s spec.Spec) error {
	setup, err := m.setup(s)
	if err != nil {
		return err
	}
	setup.Once = true
	if err = m.client.Open(ctx, setup, func(io.Writer) error { return nil }); err == nil {
		var p backend.Process
		if p, err = m.client.Start(ctx, backend.Command{Args: []string{"sh", "-c", ""}, Shell: true, Stdout: io.Discard, Stderr: io.Discard, Last: true}); err == nil {
			// The image's shell is no more trusted than any command.
			limit := time.AfterFunc(m.engine.config.Timeout, func() { _ = p.SignalTree(syscall.SIGKILL) })
			defer limit.Stop()
			defer context.AfterFunc(ctx, func() { m.client.Fail(ctx.Err()) })()
			_, err = p.Wait()
		}
	}
	return unreported(err)
}

// unreported passes over a guest's refusal, which a real start will meet again
// if it matters. An image may have no shell, for one.
func unreported(err error) error {
	if proto.Reported(err) {
		return nil
	}
	return err
}

// warm rehearses a blank spec, and leaves an unused sandbox of its shape ready.
func (m *Machine) warm(ctx context.Context, s spec.Spec) error {
	if proto.Bare(&s) {
		return nil // which can be opened only once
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

// Session is an open machine. It implements backend.Session.
type Session struct {
	*proto.Client
	machine *Machine
	policy  *Policy
	source  changes.Source
}

// Open copies the grants in, as they are now, and opens the sandbox. The
// machine is the session's from here on, and is closed if that fails.
func (m *Machine) Open(ctx context.Context, p *Policy, once bool) (*Session, error) {
	s := &Session{Client: m.client, machine: m, policy: p}
	if err := s.open(ctx, once); err != nil {
		_ = m.Close()
		return nil, inGuest(err)
	}
	return s, nil
}

func (s *Session) open(ctx context.Context, once bool) error {
	m, p := s.machine, s.policy
	since := time.Now()
	seen, plan, err := p.look()
	if err != nil {
		return err
	}
	s.source = changes.Source{Ledger: new(changes.Ledger), Temp: m.engine.config.StateDir}
	if w := seen.Workspace; w != nil {
		s.source.Lower, s.source.Target, s.source.Since, s.source.Hidden = w.Source, w.Source, since, p.view.HiddenInWorkspace(seen)
		if !once {
			changes.AwaitFileClock(since)
			s.source.Opened, _ = os.Stat(w.Source) // without it, a swap goes unnoticed
		}
	}
	inside := p.spec
	inside.Env, inside.Grants = p.secrets.Conceal(inside.Env), p.guestGrants(seen, plan)
	if g := m.engine.config.Gateway; g != nil {
		if err := m.attach(ctx); err != nil {
			return fmt.Errorf("egress: %w", err)
		}
		inside.Env = spec.MergeEnv(g.Env(trustDir), inside.Env)
		if m.hasTrust() {
			inside.Grants, plan.Generated = append(inside.Grants, spec.Grant{Path: trustDir, Access: spec.ReadOnly}), map[string][]byte{}
			for name, content := range g.Files(nil) {
				plan.Generated[trustDir+"/"+name] = content
			}
		}
	}
	setup, err := m.setup(inside)
	if err != nil {
		return err
	}
	setup.Once = once
	return s.Open(ctx, setup, func(w io.Writer) error { return copyin.Pack(ctx, w, plan) })
}

func (m *Machine) hasTrust() bool {
	g := m.engine.config.Gateway
	return g != nil && g.HasFiles()
}

// Start implements backend.Session.
func (s *Session) Start(ctx context.Context, cmd backend.Command) (backend.Process, error) {
	cmd.Env = s.policy.secrets.Conceal(cmd.Env)
	n := s.machine.network
	if n == nil {
		return s.Client.Start(ctx, cmd)
	}
	stop := n.listen()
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
	source := s.source
	source.SkipIgnored = skipIgnored
	if w.InImage {
		if source.Lower, err = s.machine.imageFolder(ctx, w.Dir); err != nil {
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
func (s *Session) Save(ctx context.Context, dir string) (saved image.Image, err error) {
	err = s.Export(ctx, proto.ExportRoot, func(r io.Reader) (err error) {
		saved, err = image.SaveArchive(ctx, dir, r, s.machine.template.config)
		return err
	})
	return saved, inGuest(err)
}

// Close implements backend.Session.
func (s *Session) Close() error { return s.machine.Close() }
