package rootfs

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
)

// MountBase adds the steps that build the part of the root that depends on no
// grant, and pivot into it. The root must not be an image: an image's mount points
// have to be known before it is mounted, so all of it waits for MountGrants.
func (f *Files) MountBase(ctx context.Context, p *plan.Plan) {
	nodes := f.root.view.Base()
	if f.tree.Private {
		nodes = slices.DeleteFunc(nodes, checkpointed)
	}
	f.tree.Root(ctx, p, nodes)
}

func checkpointed(n *view.Node) bool { return mounts.PrivateName(n) != "" }

// MountGrants adds the steps that mount the rest of what Show took on.
func (f *Files) MountGrants(ctx context.Context, p *plan.Plan) {
	nodes := f.View.Nodes
	if f.root.config.Image != nil {
		f.tree.Root(ctx, p, nodes)
		return
	}
	if f.tree.Private {
		private := slices.DeleteFunc(f.root.view.Base(), func(n *view.Node) bool { return !checkpointed(n) || slices.Contains(nodes, n) })
		nodes = append(private, nodes...)
		slices.SortStableFunc(nodes, func(a, b *view.Node) int { return strings.Compare(a.Path, b.Path) })
		f.tree.MountPrivate(ctx, p, nodes)
	}
	f.tree.Attach(ctx, p, nodes)
}

// MountCgroups adds the steps that show commands their cgroups. They follow MountGrants.
func (f *Files) MountCgroups(p *plan.Plan, groups []view.Cgroup) {
	if f.Policy.ShowsCgroups() {
		f.tree.AttachCgroups(p, groups)
	}
}

// DetachHost adds the steps that put the host's root out of reach for good.
func (f *Files) DetachHost(p *plan.Plan) { f.tree.DetachHost(p) }

// DiagnoseStep returns an UnsupportedError if a step failed because the host cannot
// mount an overlay, and otherwise nil.
func DiagnoseStep(step *client.StepError) error {
	if step.Errno != unix.EINVAL && step.Errno != unix.ENODEV && step.Errno != unix.EPERM {
		return nil
	}
	if step.Tag == mounts.TagScreen {
		return &spec.UnsupportedError{
			Layer: spec.Namespaces, Cause: fmt.Errorf("without idmapped mounts, it takes an overlay to keep root's private files from commands: %w", step),
			Remedy: fmt.Sprintf("load the overlay module, run as an ordinary user, or pass %s", spec.Optional(spec.Namespaces)),
		}
	}
	if step.Tag != mounts.TagOverlay {
		return nil
	}
	return &spec.UnsupportedError{
		Layer: spec.Overlay, Cause: step,
		Remedy: fmt.Sprintf("load the overlay module, keep the state directory (%s) on a local file system "+
			"such as ext4 or XFS, and leave no mount point inside the overlaid directory", spec.WithStateDir),
	}
}

// NoUppers is the error for something that needs an overlay, where the state directory of s cannot
// hold its upper layer.
func NoUppers(what string, s *spec.Spec) error {
	dir := cmp.Or(s.StateDir, "/var/tmp")
	return errNoUppers(what, dir, fmt.Sprintf("mount a volume there, or name a directory on a local disk with %s", spec.WithStateDir))
}

func errNoUppers(what, dir, remedy string) error {
	return &spec.UnsupportedError{
		Layer: spec.Overlay, Remedy: remedy,
		Cause: fmt.Errorf("%s needs an overlay, whose changes cannot be stored in %s, because that is on overlayfs or NFS", what, dir),
	}
}
