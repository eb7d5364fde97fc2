package microvm

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/layer/egress"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// maxCleanups bounds the killed machines that are not yet gone.
const maxCleanups = 8

// Engine implements backend.Engine.
type Engine struct {
	policy   *Policy
	image    *image.Lease
	egress   *egress.Layer
	launcher *launcher
	pool     *backend.Pool[*Machine]
	cleanups *backend.Cleanups
	report   []spec.LayerStatus
	// releaseForker is from client.Hold. Each jail has a helper.
	releaseForker func()
}

// New shows that the policy works in a real guest, which then serves the first Open.
func New(ctx context.Context, c backend.Config, vm firecracker.Config) (*Engine, error) {
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	e := &Engine{cleanups: backend.NewCleanups(maxCleanups, c.Logger), releaseForker: client.Hold()}
	if err := e.init(ctx, c, vm); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func (e *Engine) init(ctx context.Context, c backend.Config, vm firecracker.Config) (err error) {
	if e.policy, err = NewPolicy(c); err != nil {
		return err
	}
	machine := machineConfig{
		Config: vm, DiskLimit: c.Spec.DiskLimit, StateDir: c.Spec.StateDir, CgroupParent: c.Spec.Limits.Parent, Logger: c.Logger,
	}
	if err := machine.applyDefaults(); err != nil {
		return named(err)
	}
	if err := c.Spec.CheckGuestMemory(machine.Memory); err != nil {
		return err
	}
	cgroup.SweepOnce()
	state.Sweep(machine.StateDir)
	if c.Image != nil {
		if e.image, err = c.Image.Acquire(ctx, ""); err != nil {
			return err
		}
	}
	if err := e.startEgress(c); err != nil {
		return err
	}
	machine.Root, machine.Egress = e.image, e.egress
	if e.launcher, err = newLauncher(ctx, machine); err != nil {
		return err
	}
	m, err := e.launcher.Prepare(ctx)
	if err != nil {
		return err
	}
	inside, err := m.Check(ctx, e.policy)
	if err != nil {
		return errors.Join(err, m.Close())
	}
	e.describe(m, inside)
	e.pool = backend.NewPool(c.Pool, e.prepareWarm)
	e.pool.Put(m)
	return nil
}

// startEgress starts the gateway. Unlike a native sandbox, a guest can send any frame
// that it likes, so it gets no network without the eBPF filter on its device.
func (e *Engine) startEgress(c backend.Config) (err error) {
	e.egress, err = egress.Start(c.Egress, true, c.Spec.Namespaces.Hostname, c.Logger)
	if err != nil || !e.egress.Serves() {
		return err
	}
	lack := egress.CheckEBPF()
	switch {
	case lack == nil || !ids.Root(): // newLauncher will name the need for root as the cause
		return nil
	case c.Spec.MayDrop(spec.Egress):
		e.egress.CutOff()
		e.report = append(e.report, spec.Lacking(spec.Egress, lack), spec.Lacking(spec.EBPF, lack))
		return nil
	}
	why := spec.Lacking(spec.EBPF, lack)
	return unsupported(errors.New("its network needs eBPF: "+why.Cause), why.Remedy)
}

// prepareWarm has a pooled clone take its page faults while it waits.
func (e *Engine) prepareWarm(ctx context.Context) (*Machine, error) {
	m, err := e.launcher.Prepare(ctx)
	if err != nil {
		return nil, err
	}
	if err := m.warm(ctx, m.blank(e.policy.spec)); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	e.launcher.config.Logger.DebugContext(ctx, "sandbox: a pooled microVM is ready")
	return m, nil
}

// Open implements backend.Engine.
func (e *Engine) Open(ctx context.Context, r backend.Request) (backend.Session, error) {
	policy, err := e.policy.with(r)
	if err != nil {
		return nil, err
	}
	var s *Session
	switch {
	case r.At != "":
		return e.openAt(ctx, policy, r.At)
	case r.From != nil:
		s, err = e.launcher.resume(ctx, policy, r.From, withCommands)
		err = inGuest(err)
	default:
		s, err = e.open(ctx, policy, r.Once)
	}
	if err != nil {
		return nil, err
	}
	if !r.Once {
		return newRestorable(s), nil
	}
	// Most such commands are short, and should not have to compete with a restore.
	return &single{Session: s, engine: e, refill: time.AfterFunc(time.Second, e.pool.Refill)}, nil
}

// open opens a new guest. If that works and it is for one command, the caller refills the pool.
func (e *Engine) open(ctx context.Context, policy *Policy, once bool) (*Session, error) {
	m, err := e.pool.TakeOr(ctx, e.launcher.Prepare)
	if err != nil {
		return nil, err
	}
	s, err := m.Open(ctx, policy, once)
	if err != nil || !once {
		e.pool.Refill()
	}
	return s, err
}

// single is a session for one command.
type single struct {
	*Session
	backend.NoHistory
	engine *Engine
	refill *time.Timer
}

// Close kills the VMM, and leaves the rest to the background.
func (s *single) Close() error {
	s.refill.Stop()
	s.Client.Close()
	s.machine.jail.Helper().Stop()
	s.engine.cleanups.Go(s.Session.Close)
	s.engine.pool.Refill()
	return nil
}

// Close implements backend.Engine.
func (e *Engine) Close() error {
	if e.pool != nil {
		e.pool.Close()
	}
	e.releaseForker()
	e.cleanups.Wait()
	err := e.egress.Close()
	if e.image != nil {
		e.image.Release()
	}
	return err
}
