package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/egress"
	"github.com/sandbox/sandbox/internal/layer/namespaces"
	"github.com/sandbox/sandbox/internal/layer/network"
	"github.com/sandbox/sandbox/internal/layer/rootfs"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// isolated is the set-up with namespaces. A sandbox has a root, processes and a
// network of its own, and what it may not have is simply not there.
type isolated struct {
	e          *Engine
	namespaces *namespaces.Set
	uid        int // the caller's, for which the id maps were made
}

// newIsolated also sets the engine's user and root, and adds to its inForce.
func newIsolated(e *Engine) (*isolated, error) {
	e.inForce.NoUppers = !state.HoldsUppers(e.Spec.StateDir)
	user, err := namespaces.FindUser(&e.Spec, e.inForce, e.image, e.borrowed)
	if err != nil {
		return nil, err
	}
	e.inForce.RootID = user.ReachesRoot() && ids.Root()
	e.cgroup = e.askedCgroup.WithCeiling(&e.Spec, e.inForce).WithMounts()
	set := &namespaces.Set{Spec: &e.Spec, User: user, Gateway: e.egress.Address(), HasCgroup: e.cgroup.HasGroups()}
	for _, m := range e.Networks {
		set.NameServer = network.NameServer
		set.NamedOnNetwork = set.NamedOnNetwork || strings.EqualFold(m.Name, e.Spec.Namespaces.Name())
	}
	roots := e.Roots
	if e.egress.HasFiles() {
		roots = e.egress.Roots
	}
	root := rootfs.New(rootfs.Config{
		Spec: &e.Spec, Local: e.Local, Image: e.image, ImageName: e.imageName(), Mounts: true, UID: user.UID, GID: user.GID, IDs: user.IDs,
		Privileged: user.Privileged(), NoUppers: e.inForce.NoUppers, Roots: roots,
	})
	root.AddFiles(set.NetworkFiles())
	if e.image == nil {
		root.AddFiles(user.AccountFiles(root.Home()))
	}
	var top []string
	if e.image != nil {
		top = e.image.Lower.Dirs
	}
	root.AddFiles(e.egress.FilesOver(top, egress.TrustDir))
	root.AddFiles(e.Files)
	e.user, e.root = user, root
	return &isolated{e, set, os.Geteuid()}, nil
}

func (i *isolated) compile(ctx context.Context, rest func(*view.View) error) error {
	// The trial mostly waits for its helper, so the rest is compiled meanwhile.
	trial := i.namespaces.Trial(i.e.root.NeedsOverlay())
	var s *session
	var errTrial error
	if !trial.Passed() {
		s, errTrial = i.e.begin(ctx)
	}
	seen, err := i.e.root.Survey()
	var trying sync.WaitGroup
	switch {
	case err != nil && s != nil:
		_ = s.Close()
		return err
	case err != nil:
		return err
	case s != nil:
		trying.Go(func() { errTrial = i.try(ctx, trial, s) })
	}
	errRest := rest(seen)
	errMaps := i.e.root.CheckGrants(ctx, seen)
	if errors.Is(errMaps, client.ErrUserNamespace) {
		errMaps = namespaces.DiagnoseStart(errMaps)
	}
	trying.Wait()
	if errors.Is(errTrial, client.ErrHelperGone) || errors.Is(errTrial, syscall.ENOSYS) {
		errTrial = i.e.blameStart(ctx, errTrial)
	}
	// A host that has no namespaces at all should say that, and not that it cannot map ids.
	return cmp.Or(errRest, errTrial, errMaps)
}

// try sets up one real sandbox, which has begun. If it can, it leaves that sandbox in the pool
// for the first Open, even with a Pool of 0.
func (i *isolated) try(ctx context.Context, trial namespaces.Trial, s *session) error {
	e := i.e
	s, err := s.prepared(ctx)
	if err != nil {
		return err
	}
	// Overlays are mounted only when a sandbox is sealed.
	sealForTrial := e.root.NeedsOverlay() && !s.sealQueued()
	if sealForTrial {
		tried := e.Spec
		if tried.Copies() {
			tried.Workspace = nil // copying it could take long, and would show nothing
		}
		s.sight = new(e.root.Look(&tried))
		err = s.seal(ctx, &tried)
	}
	if err == nil {
		err = s.awaitSetUp(ctx)
	}
	if err != nil {
		_ = s.Close()
		return err
	}
	trial.Pass()
	if sealForTrial {
		_ = s.Close() // its view of the host would be out of date by the first Open
	} else {
		e.pool.Put(s)
	}
	return nil
}

func (*isolated) admit(*spec.Spec) error { return nil }

func (i *isolated) start(ctx context.Context) (*client.Helper, error) {
	if uid := os.Geteuid(); uid != i.uid {
		return nil, fmt.Errorf("this Sandbox was made by user %d, and the program now runs as user %d; make a new one", i.uid, uid)
	}
	helper, err := client.Start(ctx, i.namespaces.HelperConfig())
	return helper, namespaces.DiagnoseStart(err)
}

func (i *isolated) isolate(ctx context.Context, p *plan.Plan, files *rootfs.Files) {
	i.namespaces.Configure(p)
	if i.e.image == nil {
		i.e.user.AsOwner(p, func() { files.MountBase(ctx, p) })
	}
}

// connect seals first, because attaching the gateway waits for the helper.
func (i *isolated) connect(ctx context.Context, s *session) (err error) {
	if err := s.sealEarly(ctx); err != nil {
		return err
	}
	s.link, err = i.e.egress.Attach(ctx, s.helper.Socket, s.denyEgress)
	if err != nil {
		return s.blameSetUp(ctx, err)
	}
	return nil
}

func (i *isolated) grant(ctx context.Context, p *plan.Plan, s *session) {
	user, cgroups := i.e.user, s.cgroup.Shown()
	if gid, ok := user.IDs.GIDs.ToHost(user.GID); ok && user.IDs.ByRoot() && len(cgroups) > 0 {
		s.cgroup.LetList(gid)
	}
	user.AsOwner(p, func() {
		s.files.MountGrants(ctx, p)
		s.files.MountCgroups(p, cgroups)
	})
	s.files.DetachHost(p)
}

func (i *isolated) diagnose(step *client.StepError) error {
	if err := rootfs.DiagnoseStep(step); err != nil {
		return err
	}
	return i.namespaces.DiagnoseStep(step)
}

func (i *isolated) env(*rootfs.Files) []string { return i.e.egress.Env(egress.TrustDir) }

func (*isolated) openTerminal(p *plan.Plan, cmd *process) (plan.Arg, error) {
	return cmd.openTerminalInside(p), nil
}

func (*isolated) checkDial(string) error { return nil }

func (*isolated) writableUnseen(*rootfs.Files, string) bool { return false }

func (*isolated) commandEnded(cmd *process, status backend.Status) error {
	if status.Exited {
		cmd.scratch = cmd.s.files.CheckScratch(cmd.s.openPath)
	}
	return nil
}

func (i *isolated) describe(row *spec.LayerStatus) {
	namespaces.Describe(row, &i.e.Spec, i.e.inForce, nil)
	i.e.user.Describe(row, i.e.inForce, i.e.image != nil)
	network.Describe(row, i.e.Networks)
}
