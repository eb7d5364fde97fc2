package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/layer/egress"
	"github.com/sandbox/sandbox/internal/layer/landlock"
	"github.com/sandbox/sandbox/internal/layer/namespaces"
	"github.com/sandbox/sandbox/internal/layer/rootfs"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// Config is a policy, with the two settings that only a microVM's guest uses.
type Config struct {
	backend.Config
	// Files are generated inside, by path, over the sandbox's own.
	Files map[string][]byte
	// Roots is as in rootfs.Config, for a guest, whose gateway is on the host.
	Roots func() [][]byte
	// PathsLater says that requests will bring paths which the spec does not have. A
	// guest compiles its engine before the host has sent any.
	PathsLater bool
}

// maxCleanups bounds the finished sandboxes whose remains are still being removed.
const maxCleanups = 64

// Engine implements backend.Engine.
type Engine struct {
	Config

	probing bool // the engine is Probe's, and opens no sandbox
	// commandIsNext is as in spec.CommandIsNext. The first Open then takes firstSight, from the survey.
	commandIsNext bool
	firstSight    atomic.Pointer[rootfs.Sight]

	// lacks says why the host cannot enforce a layer that was left out.
	lacks map[spec.Layer]error

	// The probes find these.
	landlockABI int          // 0 when Landlock is off or lacking
	askedCgroup cgroup.Layer // with only the limits that the policy asks for
	image       *image.Lease
	egress      *egress.Layer
	// borrowed is the host ids of a root caller's commands, if it has no idmapped mounts.
	borrowed *ids.Owner

	compiled

	pool     *backend.Pool[*session]
	cleanups *backend.Cleanups
	// expecting is held during Expect.
	expecting sync.Mutex
	// releaseForker is from client.Hold.
	releaseForker func()
}

// compiled is all that depends on whether there are namespaces. It is made a second
// time if they are optional and turn out not to work.
type compiled struct {
	inForce   spec.InForce
	setUp     setUp
	user      *namespaces.User
	root      *rootfs.Root
	cgroup    cgroup.Layer // askedCgroup, with the default process ceiling added
	landlock  *landlock.Policy
	filter    *seccomp.Filter
	coreDumps *seccomp.CoreDumps
	noBroker  error // why a sandbox without namespaces has no broker of sockets
	env       []string
}

// New decides which layers hold, compiles the policy, and shows that it works on this host.
func New(ctx context.Context, c Config) (*Engine, error) {
	c.Local.Caches, c.Local.Online = spec.CachesOf(ctx), c.Spec.HostNetwork || c.Spec.Disabled || c.Egress != nil
	e := newEngine(c)
	e.commandIsNext = spec.CommandIsNext(ctx)
	if err := e.init(ctx); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	if e.commandIsNext {
		e.firstSight.Store(&e.root.Surveyed)
	}
	e.startPool()
	return e, nil
}

func newEngine(c Config) *Engine {
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	e := &Engine{Config: c, lacks: map[spec.Layer]error{}, cleanups: backend.NewCleanups(maxCleanups, c.Logger)}
	e.pool = backend.NewPool(0, e.prepareAndWait)
	e.releaseForker = client.Hold()
	return e
}

func (e *Engine) init(ctx context.Context) error {
	if err := checkHelper(); err != nil {
		return err
	}
	// These remove what dead processes have left. Close waits for the first, or a
	// short program would exit before it ends.
	e.cleanups.Go(func() error { cgroup.SweepOnce(); return nil })
	state.Sweep(e.Spec.StateDir)

	if err := e.probeLayers(ctx); err != nil {
		return err
	}
	if e.uses(spec.Namespaces) {
		err := e.compileIsolated(ctx)
		if err == nil {
			return e.probeNetworks(ctx)
		}
		if !spec.Lacks(err, spec.Namespaces) {
			return err
		}
		if err := e.leaveOut(spec.Namespaces, err); err != nil {
			return cmp.Or(e.checkWithoutNamespaces(ctx), err)
		}
		e.discard()
	}
	err := e.compile(ctx, false)
	if lack, ok := errors.AsType[*spec.UnsupportedError](e.lacks[spec.Namespaces]); ok && err != nil && !spec.Lacks(err, "") {
		// The lack's own remedy would advise the option that has led here.
		return fmt.Errorf("%w (this host lacks namespaces: %s; `sandbox doctor` says how to get them)", err, lack.Cause.Error())
	}
	return err
}

// uses reports whether a layer is neither switched off nor lacking.
func (e *Engine) uses(l spec.Layer) bool { return e.Spec.On(l) && e.lacks[l] == nil }

// leaveOut takes the error of a layer's probe. It returns nil, and records the layer
// as lacking, if the host lacks the layer and the policy makes it optional.
// Otherwise it returns err.
func (e *Engine) leaveOut(l spec.Layer, err error) error {
	if !spec.Lacks(err, l) {
		return err
	}
	e.lacks[l] = err
	if e.Spec.MayDrop(l) {
		return nil
	}
	return err
}

// probeLayers checks the layers that need no sandbox to show whether they work.
func (e *Engine) probeLayers(ctx context.Context) (err error) {
	if e.Spec.On(spec.Landlock) {
		e.landlockABI, err = landlock.Check(e.Spec.Landlock)
		if err := e.leaveOut(spec.Landlock, err); err != nil {
			return err
		}
	}
	if e.Spec.On(spec.Seccomp) {
		if err := e.leaveOut(spec.Seccomp, seccomp.Check()); err != nil {
			return err
		}
	}
	if e.Spec.On(spec.Cgroup) {
		e.askedCgroup, err = cgroup.Check(&e.Spec)
		if err := e.leaveOut(spec.Cgroup, err); err != nil {
			return err
		}
	}
	// Outside a microVM, eBPF is a second wall where the host has it, and never required.
	if e.Egress != nil && e.Spec.On(spec.EBPF) {
		e.lacks[spec.EBPF] = egress.CheckEBPF()
	}
	e.egress, err = egress.Start(e.Egress, e.uses(spec.EBPF), e.Spec.Namespaces.Hostname, e.Logger)
	return err
}

// imageName tells the image from others: by its digest, or else by its path.
func (e *Engine) imageName() string {
	if e.image == nil {
		return ""
	}
	resolved, _ := filepath.EvalSymlinks(e.Image.Path())
	return cmp.Or(e.image.Digest, resolved, e.Image.Path())
}

// compile compiles every layer for one of the two set-ups.
func (e *Engine) compile(ctx context.Context, withNamespaces bool) (err error) {
	e.compiled = compiled{inForce: spec.InForce{
		Namespaces: withNamespaces, Seccomp: e.uses(spec.Seccomp), Landlock: landlock.Powers(e.landlockABI),
	}}
	if e.leavesLandlockOut() {
		e.inForce.Landlock = spec.LandlockPowers{}
	}
	e.landlock = landlock.New(&e.Spec, e.inForce)
	e.coreDumps = seccomp.PrepareCoreDumps(&e.Spec)
	if withNamespaces {
		e.setUp, err = newIsolated(e)
	} else {
		e.setUp, err = newShared(e)
	}
	if err != nil {
		return err
	}
	if e.nests() {
		if err := e.checkNesting(); err != nil {
			return spec.Conflict(fmt.Sprintf("%s cannot be allowed: %v", spec.Nesting, err))
		}
	}
	e.inForce.Egress = e.egress.Serves()
	if err := e.setUp.compile(ctx, e.compileForCommands); err != nil {
		return err
	}
	return e.rehearse(ctx)
}

func (e *Engine) leavesLandlockOut() bool {
	return e.inForce.Namespaces && landlock.InTheWay(e.landlockABI, e.Spec.Landlock, e.nests())
}

// discard undoes a compile that has failed.
func (e *Engine) discard() {
	e.pool.Close() // it may hold the sandbox that tried the namespaces
	e.pool = backend.NewPool(0, e.prepareAndWait)
	if e.root != nil {
		e.root.Close()
	}
}

// compileForCommands compiles what the prepare and seal stages do not read.
func (e *Engine) compileForCommands(seen *view.View) (err error) {
	e.env = e.root.Env(seen, e.user.Name, e.inForce)
	e.filter, err = seccomp.NewFilter(&e.Spec, e.inForce, seccomp.Options{
		NoSetID:         namespaces.SetIDReachesRoot(&e.Spec, e.inForce),
		NoFileCaps:      namespaces.FileCapsReachHost(&e.Spec, e.inForce),
		HasEgressPolicy: e.Egress != nil,
		Reserve:         e.root.MeasuresDisk(),
		Opens:           e.supervisedOpens(),
		IDs:             e.watchedIDs(),
		Habits:          e.couldActAsDocker(),
		Obstacles:       e.obstacles(),
	})
	if err != nil {
		return fmt.Errorf("seccomp: %w", err)
	}
	return nil
}

func (e *Engine) startPool() {
	if e.Pool == 0 {
		return
	}
	spare, ok := e.pool.Take()
	e.pool = backend.NewPool(e.Pool, e.prepareAndWait)
	if ok {
		e.pool.Put(spare)
	}
}

// Close implements backend.Engine.
func (e *Engine) Close() error {
	e.pool.Close()
	e.releaseForker()
	e.cleanups.Wait()
	err := e.egress.Close()
	if e.root != nil {
		e.root.Close()
	}
	if e.image != nil {
		e.image.Release()
	}
	return err
}
