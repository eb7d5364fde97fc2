package namespaces

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/spec"
)

// This file decides which capabilities commands have, and which they can gain. All of them count
// only in the sandbox's user namespace. See capabilities(7).

// imageRootCaps let an image's root manage its files and users, as package managers do.
const imageRootCaps = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID |
	1<<unix.CAP_KILL | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID

// dockerCaps are Docker's default set.
const dockerCaps = imageRootCaps | 1<<unix.CAP_SETPCAP | 1<<unix.CAP_NET_BIND_SERVICE | 1<<unix.CAP_NET_RAW |
	1<<unix.CAP_SYS_CHROOT | 1<<unix.CAP_MKNOD | 1<<unix.CAP_AUDIT_WRITE | 1<<unix.CAP_SETFCAP

// capsOfRoot returns the capabilities of an image's root.
func capsOfRoot(s *spec.Spec, f spec.InForce) uint32 {
	switch {
	case !s.DockerCompat:
		return imageRootCaps
	case FileCapsReachHost(s, f) && !f.Seccomp:
		return dockerCaps &^ (1 << unix.CAP_SETFCAP) // nothing else would keep them off the host's files
	}
	return dockerCaps
}

// caps returns the capabilities that the user's commands start with.
func (u *User) caps() uint32 {
	if u.UID != 0 {
		return 0
	}
	return u.rootCaps
}

// LimitPrivileges adds the steps that keep any later execve from gaining rights:
// no_new_privs, and a bounding set with no more than an image's root may have. Commands
// inherit both from the helper. Under WithDockerCompat, the bounding set alone is the limit.
func (u *User) LimitPrivileges(p *plan.Plan) {
	if u.keepsRights {
		return
	}
	if !u.gains {
		p.Prctl("set no_new_privs", unix.PR_SET_NO_NEW_PRIVS, 1)
	}
	if !u.inNamespace && os.Geteuid() != 0 {
		return // an ordinary user may not change the bounding set
	}
	var drops []plan.Step
	for c := range 64 {
		if c < 32 && u.rootCaps&(1<<c) != 0 {
			continue
		}
		// The end of the kernel's list gives EINVAL.
		drop := p.Prctl("empty the bounding set", unix.PR_CAPBSET_DROP, c).Tolerate(unix.EINVAL)
		if !u.gains {
			// Root in a container may get EPERM, but no_new_privs keeps execve from using the set.
			drop.Tolerate(unix.EPERM)
		}
		drops = append(drops, drop)
	}
	for _, drop := range drops {
		drop.SkipToHere()
	}
}

// Become adds the steps by which a child of the helper takes the user's ids and
// drops its capabilities. The helper itself keeps the caller's ids, which it needs
// to place a child in a cgroup.
func (u *User) Become(p *plan.Plan) { u.become(p, u.caps(), u.caps()) }

// BecomeMover is Become for a child that rebuilds a directory, so that a command can rename it.
// Where any command may have become root, that has to be root too.
func (u *User) BecomeMover(p *plan.Plan) {
	if u.gains && u.switchesIDs() {
		u.BecomeThread(p, 0, 0, nil, imageRootCaps)
		return
	}
	u.Become(p)
}

// BecomeCommand is Become for a child that goes on to AllowFilter and execve.
func (u *User) BecomeCommand(p *plan.Plan) {
	if u.gains {
		u.become(p, u.caps(), u.caps()|1<<unix.CAP_SYS_ADMIN)
		return
	}
	for c := range 32 {
		if u.rootCaps&^u.caps()&(1<<c) != 0 {
			p.Prctl("empty the bounding set", unix.PR_CAPBSET_DROP, c)
		}
	}
	u.Become(p)
}

// AllowFilter adds the step that lets a child without no_new_privs load a seccomp filter, which
// takes CAP_SYS_ADMIN. execve then removes that capability, since it is in neither the bounding
// set nor the inheritable one.
func (u *User) AllowFilter(p *plan.Plan) {
	if u.gains {
		setCaps(p, u.caps()|1<<unix.CAP_SYS_ADMIN, u.caps()|1<<unix.CAP_SYS_ADMIN)
	}
}

// BecomeThread is Become for a child that acts for one of a command's threads. It takes that
// thread's ids, as seen inside, and those of its capabilities that a command can have.
func (u *User) BecomeThread(p *plan.Plan, uid, gid uint32, groups []uint32, caps uint64) {
	thread, held := *u, uint32(caps)&u.rootCaps
	thread.UID, thread.GID, thread.groups = uid, gid, groups
	thread.become(p, held, held)
}

func (u *User) become(p *plan.Plan, effective, permitted uint32) {
	if u.keepsRights {
		return
	}
	if u.switchesIDs() {
		if u.UID != 0 && permitted != 0 {
			p.Prctl("keep capabilities", unix.PR_SET_KEEPCAPS, 1) // until execve
		}
		groups := p.Bytes(make([]byte, 4*len(u.groups)))
		for i, g := range u.groups {
			p.Store(groups.Plus(uintptr(4*i)), plan.Int(g))
		}
		p.Call("set the groups", unix.SYS_SETGROUPS, plan.Int(len(u.groups)), groups)
		p.Call("set the group", unix.SYS_SETRESGID, plan.Int(u.GID), plan.Int(u.GID), plan.Int(u.GID))
		p.Call("set the user", unix.SYS_SETRESUID, plan.Int(u.UID), plan.Int(u.UID), plan.Int(u.UID))
		// A change of ids resets the dumpable flag. The flag belongs to the memory,
		// which this child still shares with the helper.
		p.Prctl("stay undumpable", unix.PR_SET_DUMPABLE, 0)
	}
	setCaps(p, effective, permitted)
}

// setCaps also empties the inheritable set, and with it the ambient one.
func setCaps(p *plan.Plan, effective, permitted uint32) {
	p.Call("drop capabilities", unix.SYS_CAPSET,
		plan.Struct(p, unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}),
		plan.Struct(p, [2]unix.CapUserData{{Effective: effective, Permitted: permitted}}))
}
