package mounts

import (
	"context"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// With Layers.Private, the home and the temporary directories are subdirectories of one
// overlay. Its lowest layer lies in the scratch and holds the mount points beneath them, so
// that those are no part of a checkpoint.
const (
	privateSkeleton = "private"
	privateMerged   = "private-merged"
)

// defaultScratchPercent is the share of the host's memory that the scratch may take, unless the
// policy gives a size.
const defaultScratchPercent = 25

// DefaultScratchSize returns that share in bytes.
func DefaultScratchSize() (int64, error) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return 0, fmt.Errorf("find the size of the private directories: %w", err)
	}
	return int64(info.Totalram) * int64(info.Unit) * defaultScratchPercent / 100, nil
}

// PrivateName returns the name under which checkpoints hold a node, or "" if it is not a
// private directory that they hold.
func PrivateName(n *view.Node) string {
	switch {
	case n.Kind != view.Private, n.Path == "/dev/shm", n.Path == view.RunDir, n.Cache != "", n.Size > 0:
		return ""
	case n.Path == "/tmp":
		return "tmp"
	case n.Path == "/var/tmp":
		return "var-tmp"
	}
	return "home"
}

// MountPrivate mounts the overlay of the private directories in the scratch, for Attach to
// take them from. It gets the same nodes as Attach.
func (t *Tree) MountPrivate(ctx context.Context, p *plan.Plan, nodes []*view.Node) {
	t.mkdirAll(p, privateSkeleton)
	t.mkdirAll(p, privateMerged)
	// Overlayfs forbids changing a layer while it is mounted, so all mount points are
	// created first.
	mounted := view.Nodes{}
	for _, n := range nodes {
		if above := mounted.Above(n.Path); above != nil && PrivateName(above) != "" {
			t.makeTarget(p, n)
		}
		if name := PrivateName(n); name != "" {
			dir := privateSkeleton + "/" + name
			mkdir(p, dir, n.Mode)
			t.backing[n.Path], t.made[dir] = dir, true
		}
		if n.Kind != view.Guard && n.Kind != view.Dir {
			mounted[n.Path] = n
		}
	}
	home := &view.Node{Path: "the private directories", Mode: fs.ModeDir | 0o755}
	t.mountWork(ctx, p, home, state.PrivateUpper, []string{privateSkeleton}, privateMerged)
	delete(t.Uppers, home.Path) // they have a size limit of their own
}
