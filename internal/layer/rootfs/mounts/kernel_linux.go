package mounts

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
)

// This file mounts what a sandbox has in /sys and /run.

// imageSys is the directory of the scratch in which an image's /sys is put together. It is no
// part of the skeleton, which must not change once it is an overlay's layer.
const imageSys = "image-sys"

// inert are the flags of every mount in /sys.
const inert = unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOEXEC

// mountNetwork shows the sandbox's own interfaces beneath root. A new sysfs has those of the
// network namespace that mounts it, and all of the host's other devices. So it stays in the
// scratch, and only the interfaces are taken from it.
func (t *Tree) mountNetwork(p *plan.Plan, root string) {
	if !t.Network {
		return
	}
	whole := t.newName()
	t.mkdirAll(p, whole)
	for _, dir := range view.NetworkDirs {
		t.mkdirAll(p, root+dir)
	}
	fresh := mount(p, "mount sysfs", "sysfs", whole, "sysfs", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC|atimeOf(view.SysDir), "")
	for _, dir := range view.NetworkDirs {
		bind(p, "mount "+dir, whole+dir[len(view.SysDir):], root+dir)
	}
	// The kernel refuses if the host covers a part of its own /sys, as containers do.
	fresh.Tolerate(unix.EPERM, unix.EACCES, unix.ENODEV).SkipToHere()
}

// mountImageSys mounts a /sys over the image's, unless that is not a real directory.
func (t *Tree) mountImageSys(p *plan.Plan) {
	for _, dir := range t.Hardware {
		t.mkdirAll(p, imageSys+dir)
		t.bindSys(p, imageSys, dir)
	}
	t.mountNetwork(p, imageSys)
	find := p.Open("find the image's /sys", plan.A, plan.CWD, merged+view.SysDir, unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY, Resolve: unix.RESOLVE_NO_SYMLINKS})
	bind(p, "mount /sys", imageSys+view.SysDir, merged+view.SysDir)
	restrict(p, "make /sys read-only", plan.CWD, merged+view.SysDir, inert)
	find.Tolerate(unix.ELOOP, unix.ENOTDIR).SkipToHere()
}

// bindSys mounts a directory of the host's /sys beneath root.
func (t *Tree) bindSys(p *plan.Plan, root, dir string) {
	bind(p, "mount "+dir, dir, root+dir)
	if t.Privileged {
		t.coverPrivate(p, root, dir)
	}
}

// AttachCgroups mounts the commands' control groups, read-only. That flag is what keeps an
// ordinary caller's commands, which have their owner's id, from changing them.
func (t *Tree) AttachCgroups(p *plan.Plan, groups []view.Cgroup) {
	for _, g := range groups {
		t.makeTarget(p, &view.Node{Path: g.Path, Mode: fs.ModeDir})
		for _, alias := range g.Aliases {
			t.makeTarget(p, &view.Node{Path: alias, Kind: view.Symlink, Source: path.Base(g.Path)})
		}
		var cover string
		if g.Shared {
			cover = t.newName()
			t.mkdirAll(p, cover)
			for _, name := range slices.Sorted(maps.Keys(g.Files)) {
				write(p, cover+"/"+name, &view.Node{Path: g.Path + "/" + name, Mode: 0o444, Content: []byte(g.Files[name])})
				t.made[cover+"/"+name] = true
			}
		}

		label := "mount " + g.Path
		exactly := unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY, Resolve: unix.RESOLVE_NO_SYMLINKS}
		move := func() {
			restrict(p, label+" read-only", source.Arg(), "", inert)
			p.Call(label, unix.SYS_MOVE_MOUNT, source.Arg(), p.String(""), target.Arg(), p.String(""), plan.Int(moveByDescriptor))
		}
		findTarget := p.Open(label, target, plan.Root.Arg(), relative(g.Path), exactly)
		findSource := p.Open(label, source, plan.HostRoot.Arg(), relative(g.Source), exactly)
		p.Call(label, unix.SYS_OPEN_TREE, source.Arg(), p.String(""), plan.Int(cloneTree)).Opens(source)
		move()
		if g.Shared {
			p.Open(label, target, plan.Root.Arg(), relative(g.Path), exactly)
			p.Call(label, unix.SYS_OPEN_TREE, plan.Scratch.Arg(), p.String(cover), plan.Int(cloneTree)).Opens(source)
			move()
		}
		// The limits hold whether or not commands can read them.
		findTarget.Tolerate(unix.ENOENT, unix.ELOOP, unix.ENOTDIR).SkipToHere()
		findSource.Tolerate(unix.ENOENT, unix.EACCES).SkipToHere()
	}
}

// mountRun makes the skeleton's /run a mount of its own, for unlockRun. Unlike the other private
// directories it comes before the system's, some of which may lie in it.
func (t *Tree) mountRun(p *plan.Plan) {
	for _, dir := range view.RunDirs() {
		t.mkdirAll(p, skeleton+dir)
	}
	if own := skeleton + view.UserRunDir(t.UID); t.made[path.Dir(own)] {
		mkdir(p, own, 0o700)
		t.made[own] = true
	}
	t.mkdirAll(p, skeleton+view.RunDir)
	bind(p, "mount /run", skeleton+view.RunDir, skeleton+view.RunDir)
}

// unlockRun makes /run writable again, but not the mounts beneath it.
func unlockRun(p *plan.Plan) {
	attr := unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}
	p.Call("make /run writable", unix.SYS_MOUNT_SETATTR, plan.CWD, p.String(skeleton+view.RunDir), plan.Null,
		plan.Struct(p, attr), plan.Int(unsafe.Sizeof(attr)))
}
