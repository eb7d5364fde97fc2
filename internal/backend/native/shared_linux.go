package native

import (
	"context"
	"fmt"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/egress"
	"github.com/sandbox/sandbox/internal/layer/namespaces"
	"github.com/sandbox/sandbox/internal/layer/rootfs"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/layer/seccomp/sockets"
	"github.com/sandbox/sandbox/internal/spec"
)

// shared is the set-up without namespaces. Commands share the host's files,
// processes and network, and Landlock and seccomp refuse what they may not have. A
// disabled sandbox uses this set-up too, with those layers off.
type shared struct{ e *Engine }

// newShared also sets the engine's user and root.
func newShared(e *Engine) (*shared, error) {
	h := &shared{e}
	if err := h.admit(&e.Spec); err != nil {
		return nil, err
	}
	if err := h.chooseStateDir(); err != nil {
		return nil, err
	}
	if e.inForce.Seccomp {
		e.inForce.Broker, e.noBroker = sockets.Check(&e.Spec, seccomp.CanListen())
	}
	if e.egress.Serves() {
		if lack := egress.Check(e.inForce); lack != nil {
			e.egress.CutOff()
			if err := e.leaveOut(spec.Egress, lack); err != nil {
				return nil, err
			}
		}
	}
	e.cgroup = e.askedCgroup.WithCeiling(&e.Spec, e.inForce)
	e.user = namespaces.Caller(&e.Spec)
	e.root = rootfs.New(rootfs.Config{Spec: &e.Spec, Local: e.Local, Landlock: e.inForce.Landlock.On()})
	return h, nil
}

func (h *shared) compile(_ context.Context, rest func(*view.View) error) error {
	seen, err := h.e.root.Survey()
	if err != nil {
		return err
	}
	h.e.root.WarnWithoutMounts(seen, h.e.lacks[spec.Namespaces] != nil)
	return rest(seen)
}

func (h *shared) admit(s *spec.Spec) error {
	return s.CheckWithoutNamespaces(h.e.Extras(), h.e.inForce.Landlock.On())
}

// start adds a warden, which does what a PID namespace would: it kills every process
// that is left when the helper ends.
func (*shared) start(ctx context.Context) (*client.Helper, error) {
	return client.Start(ctx, client.Config{Warden: true})
}

func (*shared) isolate(context.Context, *plan.Plan, *rootfs.Files) {}

// connect seals last, because Landlock's rules name the gateway's port.
func (h *shared) connect(ctx context.Context, s *session) (err error) {
	if s.link, err = h.e.egress.Listen(s.denyEgress); err != nil {
		return err
	}
	return s.sealEarly(ctx)
}

// grant adds no step. The grants are in place already, and Landlock takes the rest away.
func (h *shared) grant(_ context.Context, p *plan.Plan, s *session) {
	files := s.files
	if h.e.sharesScratch() {
		if err := checkScratchState(files); err != nil {
			p.Fail(err)
			return
		}
	}
	if err := files.MakePrivateDirs(h.e.egress.Files(trustDir(files))); err != nil {
		p.Fail(fmt.Errorf("private directories: %w", err))
	}
}

func trustDir(files *rootfs.Files) string { return files.PrivateDir() + "/trust" }

func (*shared) diagnose(*client.StepError) error { return nil }

func (h *shared) env(files *rootfs.Files) []string {
	return append(files.PrivateEnv(), h.e.egress.Env(trustDir(files))...)
}

func (*shared) shareCgroups(context.Context, *session) error { return nil }

func (*shared) hideCgroups(*plan.Plan, *session) {}

func (*shared) openTerminal(p *plan.Plan, cmd *process) (plan.Arg, error) {
	return cmd.openTerminalOnHost(p)
}

func (h *shared) checkDial(network string) error {
	if s := &h.e.Spec; s.Disabled || h.e.inForce.Broker.On || s.HostNetwork && network != "unix" {
		return nil
	}
	return fmt.Errorf("without namespaces, commands on this host can listen only on TCP, and only with %s", spec.WithHostNetwork)
}

func (h *shared) writableUnseen(files *rootfs.Files, path string) bool {
	return files.InState(path) || !h.e.inForce.Landlock.On()
}

func (*shared) commandEnded(cmd *process, _ backend.Status) error { return cmd.s.files.MendHomeLinks() }

func (h *shared) describe(row *spec.LayerStatus) {
	namespaces.Describe(row, &h.e.Spec, h.e.inForce, h.e.root.Unprotected())
	h.e.root.DescribeDiskLimit(row)
	h.describeScratch(row)
}
