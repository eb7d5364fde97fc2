package microvm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/layer/egress/ebpf"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// Options are a whole policy for microVMs.
type Options struct {
	Machine Config // what Spec, Image and Egress say is filled in
	Spec    spec.Spec
	Local   view.Local
	Image   *image.Image
	Egress  *egress.Policy
	Pool    int
}

// Backend implements backend.Engine.
type Backend struct {
	policy  *Policy
	engine  *Engine
	pool    *backend.Pool[*Machine]
	report  []spec.LayerStatus
	release []func() error

	cleanups chan struct{} // bounds the killed machines that are not yet gone
	cleaning sync.WaitGroup
}

// NewBackend proves the policy in a real guest, which then serves the first Open.
func NewBackend(ctx context.Context, o Options) (*Backend, error) {
	b := &Backend{cleanups: make(chan struct{}, 8)}
	if err := b.init(ctx, o); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *Backend) init(ctx context.Context, o Options) (err error) {
	if b.policy, err = NewPolicy(o.Spec, o.Local); err != nil {
		return err
	}
	c := o.Machine
	c.DiskLimit, c.StateDir, c.CgroupParent = o.Spec.DiskLimit, o.Spec.StateDir, o.Spec.Limits.Parent
	if err := c.applyDefaults(); err != nil {
		return named(err)
	}
	if o.Spec.Limits.Memory >= c.Memory {
		return spec.Conflict(fmt.Sprintf("a memory limit of %d MiB does not fit in a guest of %d MiB; raise firecracker.Config.Memory", o.Spec.Limits.Memory/mib, c.Memory/mib))
	}
	sweep()
	state.Sweep(c.StateDir)
	if o.Image != nil {
		if c.Root, err = o.Image.Acquire(ctx, ""); err != nil {
			return err
		}
		b.release = append(b.release, func() error { c.Root.Release(); return nil })
	}
	if o.Egress != nil {
		if err := b.startGateway(&o, &c); err != nil {
			return err
		}
	}
	if b.engine, err = New(ctx, c); err != nil {
		return err
	}
	m, err := b.engine.Prepare(ctx)
	if err != nil {
		return err
	}
	inside, err := m.Check(ctx, b.policy)
	if err != nil {
		return errors.Join(err, m.Close())
	}
	b.describe(m, inside)
	b.pool = backend.NewPool(o.Pool, b.prepareWarm)
	b.pool.Put(m)
	return nil
}

var sweep = sync.OnceFunc(cgroup.Sweep)

func (b *Backend) startGateway(o *Options, c *Config) (err error) {
	if !o.Spec.On(spec.EBPF) {
		return spec.Conflict("a microVM's egress policy needs the eBPF layer")
	}
	upstream := new(ebpf.Upstream)
	g, err := gateway.New(*o.Egress, gateway.Options{Logger: c.Logger, Upstream: upstream})
	if err != nil {
		return fmt.Errorf("egress: %w", err)
	}
	b.release = append(b.release, upstream.Close, g.Close)
	b.policy.secrets = g
	switch err := ebpf.Probe(); {
	case err == nil || !ids.Root(): // which New reports as the cause
		c.Gateway = g
	case o.Spec.MayDrop(spec.Egress):
		b.report = append(b.report, spec.Lacking(spec.Egress, err), spec.Lacking(spec.EBPF, err))
	default:
		why := spec.Lacking(spec.EBPF, err)
		return unsupported(errors.New("its network needs eBPF: "+why.Cause), why.Remedy)
	}
	return nil
}

const (
	gapSharedLayout  spec.GapID = "shared-memory-layout"
	gapGuestRoot     spec.GapID = "guest-root"
	gapUnfilteredVMM spec.GapID = "unfiltered-vmm"
)

func (b *Backend) describe(m *Machine, inside []spec.LayerStatus) {
	for _, l := range inside {
		if l.Layer == spec.Overlay {
			if b.policy.spec.DiskLimit == 0 {
				l.Gaps = nil // the guest does not know that its disk is a bound
			}
			l.How = fmt.Sprintf("copy-on-write, on a throwaway disk of %d GiB", b.engine.config.diskSize()>>30)
		} else if l.Enforced {
			l.How = "in the guest: " + l.How
		}
		b.report = append(b.report, l)
	}
	own := spec.LayerStatus{Layer: spec.MicroVM, Enforced: true, How: b.engine.String() + ", Linux " + proto.Printable(m.template.bundle.Release)}
	if b.engine.config.Start != Boot {
		own.AddGap(gapSharedLayout, "clones share the layout of the guest kernel's memory; firecracker.Boot avoids that")
	}
	if proto.Bare(&b.policy.spec) {
		own.AddGap(gapGuestRoot, "commands are the guest's root, so only the VM confines them")
	}
	if m.jail.Unfiltered() {
		own.AddGap(gapUnfilteredVMM, "this build of Firecracker has no seccomp filter of its own; its releases have one")
	}
	b.report = append(b.report, own)
	if n := m.network; n != nil {
		b.report = append(b.report,
			spec.LayerStatus{Layer: spec.Egress, Enforced: true, How: "a transparent gateway, the only thing on the guest's link"},
			spec.LayerStatus{Layer: spec.EBPF, Enforced: true, How: "a " + n.filter.Mechanism() + " filter on the TAP; cgroup hooks confine the VMM and the gateway's outgoing sockets"})
	} else {
		b.report = append(b.report, spec.LayerStatus{Layer: spec.Egress, How: "no network device"})
	}
}

// prepareWarm spends a pooled clone's waiting time on its page faults.
func (b *Backend) prepareWarm(ctx context.Context) (*Machine, error) {
	m, err := b.engine.Prepare(ctx)
	if err != nil {
		return nil, err
	}
	if err := m.warm(ctx, m.blank(b.policy.spec)); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	b.engine.config.Logger.DebugContext(ctx, "sandbox: a pooled microVM is ready")
	return m, nil
}

// Open implements backend.Engine.
func (b *Backend) Open(ctx context.Context, once bool) (backend.Session, error) {
	m, ready := b.pool.Take()
	for ready && !m.Alive() {
		_ = m.Close()
		m, ready = b.pool.Take()
	}
	var err error
	if !ready {
		if m, err = b.engine.Prepare(ctx); err != nil {
			return nil, err
		}
	}
	s, err := m.Open(ctx, b.policy, once)
	if err != nil {
		b.pool.Refill()
		return nil, err
	}
	if !once {
		b.pool.Refill()
		return s, nil
	}
	// Most such commands are short, and should not compete with a restore.
	return &single{s, b, time.AfterFunc(time.Second, b.pool.Refill)}, nil
}

// single is a session for one command.
type single struct {
	*Session
	backend *Backend
	refill  *time.Timer
}

// Close kills the VMM and does not wait: the kernel takes longer to dismantle a
// VM than to restore one.
func (s *single) Close() error {
	b := s.backend
	s.refill.Stop()
	s.Client.Close()
	s.machine.jail.Helper().Stop()
	b.cleanups <- struct{}{}
	b.cleaning.Go(func() {
		if err := s.Session.Close(); err != nil {
			b.engine.config.Logger.Warn("sandbox: clean-up failed", "error", err)
		}
		<-b.cleanups
	})
	b.pool.Refill()
	return nil
}

// Report implements backend.Engine.
func (b *Backend) Report() []spec.LayerStatus { return b.report }

// Close implements backend.Engine.
func (b *Backend) Close() error {
	if b.pool != nil {
		b.pool.Close()
	}
	b.cleaning.Wait()
	var errs []error
	for _, release := range slices.Backward(b.release) {
		errs = append(errs, release())
	}
	return errors.Join(errs...)
}

// Probe says what can be known of this host without a bundle.
func Probe(ctx context.Context) spec.LayerStatus {
	binaries, err := checkHost(ctx, &Config{Timeout: 10 * time.Second})
	if err != nil {
		return spec.Lacking(spec.MicroVM, err)
	}
	return spec.LayerStatus{
		Layer: spec.MicroVM,
		How:   "Firecracker " + binaries.Version + " is installed and KVM opens; only booting a bundle shows that it works",
	}
}
