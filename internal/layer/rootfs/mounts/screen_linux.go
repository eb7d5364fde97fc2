package mounts

import (
	"fmt"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// A screen keeps the private files of the system's directories from a command that has
// their owner's id.
//
// overlayfs checks each access twice: with the process's credentials, and then with those of
// whoever mounted it (see "Permission model" in the kernel's overlayfs.rst). So a read-only
// overlay that a stranger has mounted opens only what every user may read. That needs no
// search of the directory, and holds for files that appear later.
type screen struct {
	t      *Tree
	p      *plan.Plan
	mounts []*mountinfo.Info // the host's
	dirs   []string          // to be mounted
}

func (t *Tree) newScreen(p *plan.Plan) *screen {
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		p.Fail(fmt.Errorf("list the host's mounts: %w", err))
	}
	return &screen{t: t, p: p, mounts: mounts}
}

// mustRebuild reports whether something is mounted beneath dir, as Docker does in /etc. In a user
// namespace, such a directory cannot be an overlay's layer.
func (s *screen) mustRebuild(dir string) bool {
	return !pathname.Within(dir, view.SysDir) && slices.ContainsFunc(s.mounts, func(m *mountinfo.Info) bool {
		return m.Mountpoint != dir && pathname.Within(m.Mountpoint, dir)
	})
}

// add shows a host directory on the skeleton, where its mount point must exist.
func (s *screen) add(dir string) {
	if !pathname.Within(dir, view.SysDir) {
		s.dirs = append(s.dirs, dir)
		return
	}
	// sysfs cannot be an overlay's layer either, but the kernel alone makes its files.
	s.t.bindSys(s.p, skeleton, dir)
}

// mount mounts the overlays for all that was added.
func (s *screen) mount() {
	p, t := s.p, s.t
	stranger, _ := ids.Stranger()
	uid, _ := t.Map.UIDs.ToInside(stranger.UID)
	gid, _ := t.Map.GIDs.ToInside(stranger.GID)

	// An overlay without an upper layer needs two lower ones. The second is the stranger's
	// alone, because setfsuid reports no failure: after one, every look-up fails there.
	empty := t.newName()
	mkdir(p, empty, 0o700)
	t.made[empty] = true
	const label = "mount as a user without rights"
	p.Call(label, unix.SYS_FCHOWNAT, plan.Scratch.Arg(), p.String(empty), plan.Int(uid), plan.Int(gid))

	header := plan.Struct(p, unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3})
	all, onlyMounting := plan.Struct(p, [2]unix.CapUserData{}), plan.Struct(p, [2]unix.CapUserData{})
	p.Call(label, unix.SYS_CAPGET, header, all)
	p.Call(label, unix.SYS_CAPGET, header, onlyMounting)
	p.Store(onlyMounting, plan.Int(1<<unix.CAP_SYS_ADMIN)) // the effective set comes first
	p.Call(label, unix.SYS_SETGROUPS, plan.Int(0), plan.Null)
	p.Call(label, unix.SYS_SETFSGID, plan.Int(gid))
	p.Call(label, unix.SYS_SETFSUID, plan.Int(uid))
	p.Call(label, unix.SYS_CAPSET, header, onlyMounting)
	for _, dir := range s.dirs {
		// The layer is named ".", so that the options hold no name of the host's. A directory
		// that the stranger cannot enter is left as its closed mount point.
		enter := p.Call("enter "+dir, unix.SYS_CHDIR, p.String(dir))
		mount(p, "mount an overlay on "+dir, "overlay", scratchAt+"/"+skeleton+dir, "overlay", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV,
			"lowerdir=.:"+scratchAt+"/"+empty+",xino=off").Tagged(TagScreen)
		enter.Tolerate(unix.ENOENT, unix.EACCES).SkipToHere()
	}
	p.Call(label, unix.SYS_CAPSET, header, all)
	p.Call(label, unix.SYS_SETFSUID, plan.Int(t.UID))
	p.Call(label, unix.SYS_SETFSGID, plan.Int(t.GID))
	p.Call("enter the scratch file system", unix.SYS_FCHDIR, plan.Scratch.Arg())
}
