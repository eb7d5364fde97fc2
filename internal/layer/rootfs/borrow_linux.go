package rootfs

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/moby/sys/mountinfo"

	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// This file is about a root caller's grants. Its commands reach them through idmapped mounts,
// or else borrow the ids of their owner.

// OwnerToBorrow returns the ids that commands need for the paths of s, where those cannot be
// idmapped. That is the owner of the workspace, or else of the first writable grant, or else of the
// first grant that not everyone may read. Without any of those, it is a stranger.
func OwnerToBorrow(s *spec.Spec) ids.Owner {
	grants := s.Grants
	if w := s.Workspace; w != nil && !w.InImage {
		grants = slices.Concat([]spec.Grant{{Path: w.Dir, Access: spec.ReadWrite}}, grants)
	}
	for _, access := range []spec.Access{spec.ReadWrite, spec.ReadOnly} {
		for _, g := range grants {
			if g.Access != access || mounts.IsDevice(g.Path) {
				continue
			}
			info, err := os.Stat(g.Path)
			if err != nil || access == spec.ReadOnly && info.Mode()&0o004 != 0 {
				continue // the view reports an error
			}
			if uid, gid := owner.Of(info); (ids.Owner{UID: uid, GID: gid}).Exists() {
				return ids.Owner{UID: uid, GID: gid}
			}
			return ids.Owner{} // the owner is outside the container, and may have let its root in
		}
	}
	stranger, _ := ids.Stranger()
	return stranger
}

// CheckGrants finds out whether a root caller's commands can use the grants. It does so ahead
// of the first sandbox, while another set-up can still be chosen. seen is from Survey.
func (r *Root) CheckGrants(ctx context.Context, seen *view.View) error {
	needed := slices.DeleteFunc(slices.Clone(seen.Nodes), func(n *view.Node) bool {
		return !n.Shows() || n.Kind == view.System || n.Optional
	})
	switch r.config.IDs.Kind {
	case ids.Shifted:
		return r.checkIDMaps(ctx, seen, needed)
	case ids.Borrowed:
		return r.checkBorrowed(needed)
	}
	return nil
}

func (r *Root) checkIDMaps(ctx context.Context, seen *view.View, nodes []*view.Node) error {
	if img := r.config.Image; img != nil {
		nodes = append(nodes, &view.Node{Kind: view.Overlay, Source: img.Dir, FromImage: true})
	}
	for _, n := range nodes {
		if slices.Contains(seen.Copies, n) {
			root, err := state.Open(r.config.Spec.StateDir)
			if err != nil {
				return err
			}
			n = &view.Node{Kind: view.Bind, Source: root.Base(), UID: n.UID, GID: n.GID, Writable: true}
		}
		tree, err := r.mounts.OpenTree(ctx, n)
		if err != nil {
			return err
		}
		_ = tree.Close()
	}
	return nil
}

// kernelFileSystems hold the kernel's settings, most of which ask only for root's uid.
var kernelFileSystems = []string{
	"proc", "sysfs", "cgroup", "cgroup2", "debugfs", "tracefs", "securityfs", "configfs", "binfmt_misc",
	"bpf", "efivarfs", "pstore", "selinuxfs", "smackfs", "fusectl", "resctrl", "nfsd", "rpc_pipefs",
}

func (r *Root) checkBorrowed(nodes []*view.Node) error {
	mounted, err := mountinfo.GetMounts(nil)
	if err != nil {
		return fmt.Errorf("list the host's mounts: %w", err)
	}
	commands := r.config.commandsOwner()
	for _, n := range nodes {
		if n.FromImage || mounts.IsDevice(n.Source) {
			continue
		}
		if !n.Writable {
			if warn := r.config.Local.Warn; warn != nil && !permits(n, commands, 0o4) {
				warn(fmt.Sprintf("commands cannot read %s, because they run as %s and it cannot be idmapped", n.Source, commands))
			}
			continue
		}
		if m := kernelMountIn(mounted, n.Source); m != nil && r.config.Privileged {
			return &spec.UnsupportedError{
				Layer:  spec.Namespaces,
				Cause:  fmt.Errorf("without idmapped mounts commands run as %s, and could change the kernel's settings in %s", commands, m.Mountpoint),
				Remedy: fmt.Sprintf("grant %s read-only", n.Source),
			}
		}
		if !permits(n, commands, 0o2) {
			return &spec.UnsupportedError{
				Layer: spec.Namespaces,
				Cause: fmt.Errorf("without idmapped mounts commands can write as only one owner, which is %s, and %s belongs to %s",
					commands, n.Source, ids.Owner{UID: n.UID, GID: n.GID}),
				Remedy: fmt.Sprintf("run `chown -R %s` on it", commands),
			}
		}
	}
	return nil
}

// kernelMountIn returns a mount of the kernel's settings that holds dir or lies in it, or nil.
func kernelMountIn(mounts []*mountinfo.Info, dir string) *mountinfo.Info {
	var holder *mountinfo.Info
	for _, m := range mounts {
		switch {
		case pathname.Within(dir, m.Mountpoint):
			if holder == nil || len(m.Mountpoint) >= len(holder.Mountpoint) {
				holder = m
			}
		case pathname.Within(m.Mountpoint, dir) && slices.Contains(kernelFileSystems, m.FSType):
			return m
		}
	}
	if holder != nil && slices.Contains(kernelFileSystems, holder.FSType) {
		return holder
	}
	return nil
}

// permits reports whether who has a permission on a node's source, or may give it to itself.
// right is the permission's bit for "others".
func permits(n *view.Node, who ids.Owner, right fs.FileMode) bool {
	if n.GID == who.GID {
		right <<= 3
	}
	return n.UID == who.UID || n.Mode&right != 0
}

// writesCache reports whether commands could write to an overlay of a toolchain's cache.
func (r *Root) writesCache(n *view.Node) bool {
	switch r.config.IDs.Kind {
	case ids.Borrowed:
		return n.UID == r.config.commandsOwner().UID
	case ids.Shifted:
		tree, err := r.mounts.OpenTree(context.Background(), n)
		if err != nil {
			return false
		}
		_ = tree.Close()
	}
	return true
}

// commandsOwner returns the host ids that commands run under.
func (c *Config) commandsOwner() ids.Owner {
	uid, _ := c.IDs.UIDs.ToHost(c.UID)
	gid, _ := c.IDs.GIDs.ToHost(c.GID)
	return ids.Owner{UID: uid, GID: gid}
}
