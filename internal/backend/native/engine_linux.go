package native

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/layer/egress/ebpf"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/layer/landlock"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// Config is a spec with what cannot be plain data.
type Config struct {
	Spec   spec.Spec
	Local  view.Local
	Image  *image.Image
	Egress *egress.Policy
	// Files are generated inside, by path, over the sandbox's own.
	Files  map[string][]byte
	Logger *slog.Logger
	Pool   int
}

// maxCleanups bounds the finished sandboxes whose remains are still being removed.
const maxCleanups = 64

// Engine implements backend.Engine.
type Engine struct {
	Config

	// lacks says why the host cannot enforce a layer that was left out.
	lacks map[spec.Layer]error

	abi      int // Landlock's; 0 when it is off
	cgroup   *cgroup.Parent
	limits   cgroup.Limits
	lease    *image.Lease
	gateway  *gateway.Gateway
	upstream *ebpf.Upstream

	*compiled

	pool     *backend.Pool[*session]
	cleanups chan struct{}
	cleaning sync.WaitGroup
}

// compiled is all that depends on whether there are namespaces.
type compiled struct {
	namespaces bool
	egress     bool
	user       user
	view       *view.Policy
	mounts     *mounts.Host
	ruleset    *landlock.Policy
	filter     *loadedFilter
	env        []string
	lost       []string
	needsState bool
	cores      coreDumps
	// ceiling says that RLIMIT_NPROC bounds the processes, in place of a cgroup.
	ceiling bool
}

// sweepGroups starts in the background at the first New. Close waits for it, or
// a short program would exit before it ends.
var sweepGroups = sync.OnceFunc(cgroup.Sweep)

// New decides which layers hold, compiles the policy, and proves it on this host.
func New(ctx context.Context, c Config) (*Engine, error) {
	e, err := start(ctx, c)
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	e.startPool()
	return e, nil
}

// start returns an engine to close even with an error, so that Probe can report
// how far it came.
func start(ctx context.Context, c Config) (*Engine, error) {
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	e := &Engine{Config: c, lacks: map[spec.Layer]error{}, cleanups: make(chan struct{}, maxCleanups)}
	e.pool = backend.NewPool(0, e.prepareAndWait)
	if err := client.Usable(); err != nil {
		return e, &spec.UnsupportedError{Cause: fmt.Errorf("helper: %w", err), Remedy: "run the sandbox command as a program of its own"}
	}
	e.cleaning.Go(sweepGroups)
	state.Sweep(c.Spec.StateDir)
	for _, step := range []func(context.Context) error{e.probeLandlock, e.probeSeccomp, e.findCgroup, e.leaseImage, e.startGateway} {
		if err := step(ctx); err != nil {
			return e, err
		}
	}
	if e.uses(spec.Namespaces) {
		if err := e.compile(ctx, true); err == nil || e.drop(spec.Namespaces, err) != nil {
			return e, err
		}
		if spare, ok := e.pool.Take(); ok { // made with namespaces, to prove them
			_ = spare.Close()
		}
	}
	err := e.compile(ctx, false)
	if lack := e.lacks[spec.Namespaces]; err != nil && lack != nil {
		err = fmt.Errorf("%w (this host lacks %s)", err, lack.Error())
	}
	return e, err
}

func (e *Engine) startPool() {
	if e.Pool == 0 {
		return
	}
	spare, ok := e.pool.Take()
	if e.pool = backend.NewPool(e.Pool, e.prepareAndWait); ok {
		e.pool.Put(spare)
	}
}

// uses reports whether a layer is neither switched off nor lacking.
func (e *Engine) uses(l spec.Layer) bool { return e.Spec.On(l) && e.lacks[l] == nil }

// drop leaves a layer out if err says that the host lacks it and the caller
// allows that. Otherwise it returns err.
func (e *Engine) drop(l spec.Layer, err error) error {
	if !spec.Lacks(err, l) {
		return err
	}
	if e.lacks[l] = err; e.Spec.MayDrop(l) {
		return nil
	}
	return err
}

func (e *Engine) probeLandlock(context.Context) (err error) {
	if e.uses(spec.Landlock) {
		e.abi, err = landlock.Check(e.Spec.Landlock)
	}
	return e.drop(spec.Landlock, err)
}

func (e *Engine) probeSeccomp(context.Context) error {
	if !e.uses(spec.Seccomp) {
		return nil
	}
	return e.drop(spec.Seccomp, seccompSupport().err)
}

func (e *Engine) findCgroup(context.Context) (err error) {
	if e.uses(spec.Cgroup) && e.Spec.Limits != (cgroup.Limits{Parent: e.Spec.Limits.Parent}) {
		e.limits = e.Spec.Limits
		e.cgroup, err = cgroup.Find(e.limits)
	}
	return e.drop(spec.Cgroup, err)
}

func (e *Engine) leaseImage(ctx context.Context) (err error) {
	if e.Image != nil {
		if e.lease, err = e.Image.Acquire(ctx, e.Spec.User); err != nil {
			return fmt.Errorf("image: %w", err)
		}
	}
	return nil
}

func (e *Engine) startGateway(context.Context) (err error) {
	if e.Egress == nil {
		return nil
	}
	options := gateway.Options{Logger: e.Logger}
	// Outside a microVM eBPF is a second wall for those who can have it, not a requirement.
	if e.uses(spec.EBPF) {
		if e.lacks[spec.EBPF] = ebpf.Probe(); e.lacks[spec.EBPF] == nil {
			e.upstream = new(ebpf.Upstream)
			options.Upstream = e.upstream
		}
	}
	if e.gateway, err = gateway.New(*e.Egress, options); err != nil {
		return fmt.Errorf("egress: %w", err)
	}
	return nil
}

// Open implements backend.Engine.
func (e *Engine) Open(ctx context.Context, once bool) (backend.Session, error) {
	s, err := e.open(ctx, once)
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (e *Engine) open(ctx context.Context, once bool) (*session, error) {
	s, ready := e.pool.Take()
	for ready && s.helper.Err() != nil {
		_ = s.Close()
		s, ready = e.pool.Take()
	}
	var err error
	if !ready {
		if s, err = e.prepare(ctx); err != nil {
			return nil, err
		}
	}
	s.once = once
	if err = s.bind(ctx); err == nil && !once {
		// For a single command, its start is queued behind the set-up instead.
		err = s.awaitSetUp(ctx)
		e.pool.Refill()
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

// cleanLater runs clean in the background, unless too much is waiting already.
func (e *Engine) cleanLater(clean func() error) {
	e.cleanups <- struct{}{}
	e.cleaning.Go(func() {
		defer func() { <-e.cleanups }()
		if err := clean(); err != nil {
			e.Logger.Warn("sandbox: clean-up failed", "error", err)
		}
	})
}

// Close implements backend.Engine.
func (e *Engine) Close() error {
	e.pool.Close()
	e.cleaning.Wait()
	var errs []error
	if e.gateway != nil {
		errs = append(errs, e.gateway.Close())
	}
	if e.upstream != nil {
		errs = append(errs, e.upstream.Close())
	}
	e.closeMounts()
	if e.lease != nil {
		e.lease.Release()
	}
	return errors.Join(errs...)
}

func (c *compiled) closeMounts() {
	if c != nil && c.mounts != nil {
		c.mounts.Close()
	}
}
