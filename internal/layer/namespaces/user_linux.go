package namespaces

import (
	"cmp"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// unprivilegedID is a root caller's user and group id inside. Tools expect uid 0 to
// be able to do things that a command here cannot.
const unprivilegedID = 1000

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
	rootCaps    uint32 // the capabilities of a command that runs as root, as a bit mask
	gains       bool   // set-id programs and file capabilities take effect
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
func FindUser(s *spec.Spec, f spec.InForce, img *image.Lease, borrowed *ids.Owner) (*User, error) {
	if img != nil {
		u := &User{Name: cmp.Or(img.Name, defaultName), UID: img.UID, GID: img.GID, IDs: img.Map, Borrowed: borrowed, groups: img.Groups, inNamespace: true}
		u.rootCaps, u.gains = capsOfRoot(s, f), s.DockerCompat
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
func (u *User) ReachesRoot() bool { return u.Borrowed != nil && (u.Borrowed.UID == 0 || u.HasRoot()) }

// HasRoot reports whether commands are an image's root by default, or can become it by themselves.
func (u *User) HasRoot() bool { return u.caps() != 0 || u.gains }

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

// switchesIDs reports whether the map has more ids than the caller's own.
func (u *User) switchesIDs() bool { return u.IDs.ByRoot() || u.IDs.Kind == ids.Subordinate }

// Other returns the user of a command that runs as another account. It returns false if the
// sandbox lacks that account's ids, or if they would give more of the host than its own do.
func (u *User) Other(account image.User) (*User, bool) {
	if account.UID == u.UID && account.GID == u.GID && !u.switchesIDs() {
		return u, true
	}
	other := *u
	other.Name, other.UID, other.GID = cmp.Or(account.Name, defaultName), account.UID, account.GID
	unmapped := func(gid uint32) bool {
		_, ok := u.IDs.GIDs.ToHost(gid)
		return !ok
	}
	other.groups = slices.DeleteFunc(slices.Clone(account.Groups), unmapped)
	_, hasUID := u.IDs.UIDs.ToHost(other.UID)
	if u.Borrowed != nil && (other.UID != u.UID || other.GID != u.GID || u.rootCaps == 0 && len(other.groups) > 0) {
		// The map has ids of the host's accounts. The mounts are ready for those only if
		// commands could switch to them anyway.
		hasUID = hasUID && u.HasRoot()
	}
	return &other, hasUID && !unmapped(other.GID)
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
