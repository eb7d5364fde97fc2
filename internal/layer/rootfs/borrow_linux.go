package rootfs

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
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
		for _, dir := range img.Lower.Dirs {
			top, _ := img.Lower.Shorten(dir)
			if !slices.ContainsFunc(nodes, func(n *view.Node) bool { return n.FromImage && n.Source == top }) {
				nodes = append(nodes, &view.Node{Kind: view.Overlay, Source: top, FromImage: true})
			}
		}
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
	for _, n := range nodes {
		if n.FromImage {
			continue
		}
		if r.config.Privileged {
			if err := r.checkPrivileged(n, mounted); err != nil {
				return err
			}
		}
		if err := r.checkOwner(n); err != nil {
			return err
		}
	}
	return nil
}

// checkOwner finds out whether the one borrowed owner is enough for a grant.
func (r *Root) checkOwner(n *view.Node) error {
	switch commands, warn := r.config.commandsOwner(), r.config.Local.Warn; {
	case mounts.IsDevice(n.Source):
	case n.Writable && !permits(n, commands, 0o2):
		return errBorrowed(fmt.Sprintf("run `chown -R %s` on it", commands),
			"commands can write as only one owner, which is %s, and %s belongs to %s", commands, n.Source, ids.Owner{UID: n.UID, GID: n.GID})
	case !n.Writable && !permits(n, commands, 0o4) && warn != nil:
		warn(fmt.Sprintf("commands cannot read %s, because they run as %s and it cannot be idmapped", n.Source, commands))
	}
	return nil
}

// checkPrivileged refuses a grant in which the ids of root or of a system account would open
// more than the grant does to the unused ids of other root callers' commands.
func (r *Root) checkPrivileged(n *view.Node, mounted []*mountinfo.Info) error {
	commands, kernels := r.config.commandsOwner(), kernelMountIn(mounted, n.Source)
	switch {
	case kernels != nil && n.Writable:
		return errBorrowed(fmt.Sprintf("grant %s read-only", n.Source),
			"commands run as %s, and could change the kernel's settings in %s", commands, kernels.Mountpoint)
	case !ids.Root():
		// The root of a user namespace owns neither the kernel's files nor the devices.
	case mounts.IsDevice(n.Source):
		if device := firstIn(n.Source, isDevice); device != "" && n.Mode.IsDir() {
			return errBorrowed("grant each device that they need by its own path",
				"commands run as %s, and could use every device in %s, such as %s", commands, n.Source, device)
		}
	case kernels != nil:
		// Such a tree is never idmapped, so elsewhere it shows only what is public.
		if private := firstIn(n.Source, isPrivate); private != "" {
			return errBorrowed("grant only the paths in it that they need",
				"commands run as %s, and could read the private files in %s, such as %s", commands, n.Source, private)
		}
	case r.config.Spec.DockerCompat && n.Kind == view.Bind && n.Writable:
		return errBorrowed(fmt.Sprintf("make it a workspace with %s, or read-only", spec.WorkspaceCopyOnWrite),
			"an image's root, which %s lets any user become, could give the files in %s to other owners", spec.WithDockerCompat, n.Source)
	case r.config.Image != nil && r.config.UID == 0 && n.Kind == view.Bind && n.Writable:
		// Even a well-meaning command does that: tar restores owners when root runs it.
		return errBorrowed(fmt.Sprintf("make it a workspace with %s, or name another user with %s", spec.WorkspaceCopyOnWrite, spec.WithUser),
			"an image's root could give the files in %s to other owners", n.Source)
	}
	return nil
}

func errBorrowed(remedy, format string, args ...any) error {
	return &spec.UnsupportedError{Layer: spec.Namespaces, Cause: fmt.Errorf("without idmapped mounts "+format, args...), Remedy: remedy}
}

func isDevice(mode fs.FileMode) bool { return mode&fs.ModeDevice != 0 }

// isPrivate reports whether the owner or the group may read a file that others may not.
func isPrivate(mode fs.FileMode) bool { return mode&0o440 != 0 && mode&0o004 == 0 }

// firstIn returns the first path in a tree whose mode matches, or "".
func firstIn(tree string, matches func(fs.FileMode) bool) (found string) {
	_ = filepath.WalkDir(tree, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil // what root cannot list, its commands cannot either
		}
		if info, err := entry.Info(); err == nil && matches(info.Mode()) {
			found = name
			return fs.SkipAll
		}
		return nil
	})
	return found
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
