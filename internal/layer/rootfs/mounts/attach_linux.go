package mounts

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

const (
	cloneTree = unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC | unix.AT_RECURSIVE | unix.AT_EMPTY_PATH

	source = plan.A
	target = plan.B
)

// Attach mounts nodes in the new root. They must be sorted parents first.
func (t *Tree) Attach(ctx context.Context, p *plan.Plan, nodes []*view.Node) {
	for _, n := range nodes {
		if n.Copy != "" {
			bound := *n
			bound.Kind, bound.Source = view.Bind, n.Copy
			n = &bound
		}
		ours := t.makeTarget(p, n)
		// makeTarget has already created these in place, so they need no mount.
		if n.Kind == view.Symlink || n.Kind == view.Dir || n.Kind == view.File && ours && t.Image == "" {
			continue
		}
		t.attach(ctx, p, n)
	}
}

// attach adds the steps that mount one node.
func (t *Tree) attach(ctx context.Context, p *plan.Plan, n *view.Node) {
	// The node's content is created in the scratch first. The steps after the search for
	// the mount point are skipped if an optional node's mount point is missing.
	var name string
	layered := t.Private && PrivateName(n) != ""
	if layered {
		name = privateMerged + "/" + PrivateName(n)
	} else if n.Kind != view.Bind && n.Kind != view.Guard {
		name = t.newName()
		switch {
		case n.Kind == view.File:
			write(p, name, n)
			if n.Writable && t.Map.Kind != ids.Single {
				p.Call("give "+n.Path+" to root", unix.SYS_FCHOWNAT, plan.Scratch.Arg(), p.String(name), plan.Int(0), plan.Int(0))
			}
		case n.Size > 0:
			t.mountTmpfs(p, name, n)
		case n.Kind == view.Private:
			mkdir(p, name, n.Mode)
		case n.Mode.IsDir():
			mkdir(p, name, cmp.Or(n.Perm, 0o755))
		case n.Perm != 0:
			write(p, name, &view.Node{Path: n.Path, Mode: n.Perm})
		default:
			t.touch(p, name)
		}
		t.made[name] = true
	}
	switch {
	case n.Kind == view.Overlay:
		t.backing[n.Path] = ""
		t.overlay(ctx, p, n, name)
	case n.Kind == view.Guard: // the same files stay behind the path
	case layered:
		t.backing[n.Path] = privateSkeleton + "/" + PrivateName(n)
	default:
		t.backing[n.Path] = name
	}

	// The mount point is opened without following symlinks, and the mount goes onto that
	// descriptor, so a symlink cannot redirect it. If the mount point is itself a
	// symlink, the mount covers the symlink.
	find := p.Open("find the mount point "+n.Path, target, plan.Root.Arg(), relative(n.Path),
		unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW, Resolve: unix.RESOLVE_NO_SYMLINKS})
	label := "mount " + n.Path
	switch n.Kind {
	case view.Bind:
		p.Call(label, unix.SYS_MOVE_MOUNT, t.hostTree(ctx, p, n), p.String(""), target.Arg(), p.String(""), plan.Int(moveByDescriptor))
	case view.Guard:
		p.Call(label, unix.SYS_OPEN_TREE, target.Arg(), p.String(""), plan.Int(cloneTree)).Opens(source)
	default:
		p.Call(label, unix.SYS_OPEN_TREE, plan.Scratch.Arg(), p.String(name), plan.Int(cloneTree)).Opens(source)
	}
	if n.Kind != view.Bind {
		if n.Kind == view.Empty || (n.Kind == view.File || n.Kind == view.Guard) && !n.Writable {
			restrict(p, label+" read-only", source.Arg(), "", unix.MOUNT_ATTR_RDONLY)
		}
		p.Call(label, unix.SYS_MOVE_MOUNT, source.Arg(), p.String(""), target.Arg(), p.String(""), plan.Int(moveByDescriptor))
	}
	if n.Optional {
		find.Tolerate(unix.ENOENT).SkipToHere()
	}
}

// mountTmpfs mounts a node's own file system in the scratch.
func (t *Tree) mountTmpfs(p *plan.Plan, at string, n *view.Node) {
	mkdir(p, at, 0o755)
	p.Call("enter the scratch file system", unix.SYS_FCHDIR, plan.Scratch.Arg())
	options := fmt.Sprintf("mode=%o,size=%d,nr_inodes=%d", modeBits(n.Mode), n.Size, ScratchFiles(n.Size)+1)
	mount(p, "mount a tmpfs at "+n.Path, "tmpfs", at, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options)
}

const moveByDescriptor = unix.MOVE_MOUNT_F_EMPTY_PATH | unix.MOVE_MOUNT_T_EMPTY_PATH

// hostTree returns a detached copy of the mount tree at a node's source, with its flags
// set, ready for move_mount(2).
func (t *Tree) hostTree(ctx context.Context, p *plan.Plan, n *view.Node) plan.Arg {
	if t.Map.Kind == ids.Shifted {
		tree, err := t.OpenTree(ctx, n)
		if err != nil {
			p.Fail(err)
			return plan.Null
		}
		return p.Give(tree)
	}
	label := "open " + n.Source
	p.Open(label, source, plan.HostRoot.Arg(), relative(n.Source), unix.OpenHow{Flags: unix.O_PATH, Resolve: unix.RESOLVE_NO_SYMLINKS}).
		Tagged(TagOpenSource)
	p.Call(label, unix.SYS_OPEN_TREE, source.Arg(), p.String(""), plan.Int(cloneTree)).Opens(source).Tagged(TagOpenSource)
	flags := flagsOf(n)
	if t.Privileged && n.Mode&fs.ModeDevice != 0 {
		// A device still takes writes on a read-only mount, but its owner cannot change its mode.
		flags |= unix.MOUNT_ATTR_RDONLY
	}
	restrict(p, "set the mount flags of "+n.Source, source.Arg(), "", flags)
	return source.Arg()
}

// flagsOf returns the mount flags for a node's source. An overlay's source is its lower
// layer, which is never written to.
func flagsOf(n *view.Node) uint64 {
	flags := uint64(unix.MOUNT_ATTR_NOSUID)
	if _, device := pathname.Cut(n.Source, "/dev"); !device {
		flags |= unix.MOUNT_ATTR_NODEV
	}
	if !n.Writable || n.Kind == view.Overlay {
		flags |= unix.MOUNT_ATTR_RDONLY
	}
	return flags
}
