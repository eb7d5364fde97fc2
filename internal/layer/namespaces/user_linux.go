package namespaces

import (
	"cmp"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// unprivilegedID is a root caller's user and group id inside. Tools expect uid 0 to
// be able to do things that a command here cannot.
const unprivilegedID = 1000

// imageRootCaps let an image's root manage its files and users, as package
// managers do. CAP_SETFCAP is left out: through an idmapped mount it would put
// real file capabilities on the host.
const imageRootCaps = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID |
	1<<unix.CAP_KILL | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID

// defaultName is the name of a user whom no passwd file lists.
const defaultName = "sandbox"

// User is who commands run as, as seen from inside.
type User struct {
	Name     string
	UID, GID uint32
	// IDs maps the ids inside to the host's. It is zero without namespaces.
	IDs ids.Map
	// Borrowed is the host ids of a user whose map is ids.Borrowed, and otherwise nil.
	Borrowed *ids.Owner

	groups      []uint32
	caps        uint32 // the capabilities that commands keep, as a bit mask
	inNamespace bool
	keepsRights bool // the sandbox is disabled
}

// Caller is the user of a sandbox that has no user namespace.
func Caller(s *spec.Spec) *User {
	me := ids.Caller()
	return &User{Name: cmp.Or(me.Name, defaultName), UID: me.UID, GID: me.GID, keepsRights: s.Disabled}
}

// FindUser returns the user of a sandbox with namespaces. That is the image's, if
// img is not nil, or else the one that the policy names, or else the caller. borrowed
// is nil, or the host ids that the user is to have. img must have been acquired with it.
func FindUser(s *spec.Spec, img *image.Lease, borrowed *ids.Owner) (*User, error) {
	if img != nil {
		u := &User{Name: cmp.Or(img.Name, defaultName), UID: img.UID, GID: img.GID, IDs: img.Map, Borrowed: borrowed, groups: img.Groups, inNamespace: true}
		if u.UID == 0 {
			u.caps = imageRootCaps
		}
		return u, nil
	}
	account := ids.Caller()
	switch {
	case s.User != "":
		var err error
		if account, err = ids.LookUpHost(s.User); err != nil {
			return nil, fmt.Errorf("%s: %w", spec.WithUser, err)
		}
	case account.UID == 0:
		account = ids.Account{UID: unprivilegedID, GID: unprivilegedID}
	}
	u := &User{Name: cmp.Or(account.Name, defaultName), UID: account.UID, GID: account.GID, Borrowed: borrowed, inNamespace: true}
	if borrowed != nil {
		u.IDs = ids.Borrow(u.UID, u.GID, *borrowed)
	} else {
		u.IDs = ids.For(u.UID, u.GID, false)
	}
	return u, nil
}

// ReachesRoot reports whether commands have a root caller's own uid, or can switch to it.
func (u *User) ReachesRoot() bool { return u.Borrowed != nil && (u.Borrowed.UID == 0 || u.caps != 0) }

// Privileged reports whether the commands' ids could open private files of the system.
func (u *User) Privileged() bool { return u.ReachesRoot() || u.Borrowed != nil && u.Borrowed.System() }

// AccountFiles returns a passwd and a group file that name none of the host's
// users, by their paths inside.
func (u *User) AccountFiles(home string) map[string][]byte {
	passwd := fmt.Appendf(nil, "%s:x:%d:%d::%s:/bin/sh\n", u.Name, u.UID, u.GID, home)
	group := fmt.Appendf(nil, "%s:x:%d:\n", u.Name, u.GID)
	for _, other := range []struct {
		id          uint32
		user, group string
	}{{0, "root", "root"}, {65534, "nobody", "nogroup"}} {
		if u.UID != other.id {
			passwd = fmt.Appendf(passwd, "%s:x:%d:%[2]d::/nonexistent:/bin/sh\n", other.user, other.id)
		}
		if u.GID != other.id {
			group = fmt.Appendf(group, "%s:x:%d:\n", other.group, other.id)
		}
	}
	return map[string][]byte{"/etc/passwd": passwd, "/etc/group": group}
}

// LimitPrivileges adds the steps that keep any later execve from gaining rights:
// no_new_privs, and an empty capability bounding set. Commands inherit both from
// the helper.
func (u *User) LimitPrivileges(p *plan.Plan) {
	if u.keepsRights {
		return
	}
	p.Prctl("set no_new_privs", unix.PR_SET_NO_NEW_PRIVS, 1)
	if !u.inNamespace && os.Geteuid() != 0 {
		return // an ordinary user may not change the bounding set
	}
	var drops []plan.Step
	for c := range 64 {
		if c >= 32 || u.caps&(1<<c) == 0 {
			// The end of the kernel's list gives EINVAL. Root in a container may get
			// EPERM, but no_new_privs already keeps execve from using the set.
			drops = append(drops, p.Prctl("empty the bounding set", unix.PR_CAPBSET_DROP, c).Tolerate(unix.EINVAL, unix.EPERM))
		}
	}
	for _, drop := range drops {
		drop.SkipToHere()
	}
}

// Become adds the steps by which a child of the helper takes the user's ids and
// drops its capabilities. The helper itself keeps the caller's ids, which it needs
// to place a child in a cgroup.
func (u *User) Become(p *plan.Plan) {
	if u.keepsRights {
		return
	}
	if u.IDs.ByRoot() || u.IDs.Kind == ids.Subordinate {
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
	p.Call("drop capabilities", unix.SYS_CAPSET,
		plan.Struct(p, unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}),
		plan.Struct(p, [2]unix.CapUserData{{Effective: u.caps, Permitted: u.caps}}))
}

// AsOwner surrounds the steps that build adds, so that the files which they make
// belong to the user and have exactly the modes that they ask for.
func (u *User) AsOwner(p *plan.Plan, build func()) {
	callersUmask := plan.Temp(0)
	p.Call("clear the umask", unix.SYS_UMASK).Into(callersUmask)
	if u.IDs.ByRoot() {
		p.Call("take the command's group", unix.SYS_SETFSGID, plan.Int(u.GID))
		p.Call("take the command's user", unix.SYS_SETFSUID, plan.Int(u.UID))
	}
	build()
	if u.IDs.ByRoot() {
		// The host's root may have no id in this namespace for setfsuid to name.
		// This call changes nothing else, but resets the file system uid.
		p.Call("return to the caller's user", unix.SYS_SETREUID, plan.Int(-1), plan.Int(-1))
		p.Prctl("stay undumpable", unix.PR_SET_DUMPABLE, 0)
	}
	p.Call("restore the umask", unix.SYS_UMASK, callersUmask.Arg())
}
