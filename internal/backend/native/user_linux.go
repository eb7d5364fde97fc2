package native

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// standIn is a root caller's id inside. Tools treat uid 0 as able to do things
// that a command here cannot.
const standIn = 1000

// imageRootCaps let an image's root manage its files and users, as package
// managers do. CAP_SETFCAP is not one: through an idmapped mount it would put
// real file capabilities on the host.
const imageRootCaps = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID |
	1<<unix.CAP_KILL | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID

// user is who commands are, inside.
type user struct {
	name, home string
	uid, gid   uint32
	groups     []uint32
	caps       uint32
	ids        ids.Map // zero without namespaces
}

func (e *Engine) findUser() (user, error) {
	if l := e.lease; l != nil {
		u := user{name: cmp.Or(l.Name, "sandbox"), home: l.Home, uid: l.UID, gid: l.GID, groups: l.Groups, ids: l.Map}
		if u.uid == 0 {
			u.caps = imageRootCaps
		}
		return u, nil
	}
	me := ids.Caller()
	u := user{name: cmp.Or(me.Name, "sandbox"), uid: me.UID, gid: me.GID}
	if !e.namespaces {
		return u, nil
	}
	if u.uid == 0 {
		u = user{name: "sandbox", uid: standIn, gid: standIn}
	}
	if e.Spec.User != "" {
		if err := u.parse(e.Spec.User); err != nil {
			return u, fmt.Errorf("WithUser: %w", err)
		}
	}
	u.ids = ids.For(u.uid, u.gid, false)
	return u, nil
}

// parse reads "user[:group]", with names from the host's files.
func (u *user) parse(text string) error {
	name, group, hasGroup := strings.Cut(text, ":")
	passwd, _ := os.ReadFile("/etc/passwd")
	uid, numeric := parseID(name)
	*u = user{name: "sandbox", uid: uid, gid: uid}
	known := false
	for _, a := range ids.Accounts(passwd) {
		if known = numeric && a.UID == uid || !numeric && a.Name == name; known {
			*u = user{name: a.Name, uid: a.UID, gid: a.GID}
			break
		}
	}
	if !known && !numeric {
		return fmt.Errorf("no user %q in /etc/passwd", name)
	}
	if !hasGroup {
		return nil
	}
	if u.gid, numeric = parseID(group); numeric {
		return nil
	}
	groups, _ := os.ReadFile("/etc/group")
	for line := range strings.Lines(string(groups)) {
		if f := strings.Split(line, ":"); len(f) > 2 && f[0] == group {
			if u.gid, numeric = parseID(f[2]); numeric {
				return nil
			}
		}
	}
	return fmt.Errorf("no group %q in /etc/group", group)
}

func parseID(s string) (uint32, bool) {
	id, err := strconv.ParseUint(s, 10, 31)
	return uint32(id), err == nil
}

// accountFiles returns a passwd and a group file that name nobody of the host's.
func (u *user) accountFiles() (passwd, group []byte) {
	passwd = fmt.Appendf(nil, "%s:x:%d:%d::%s:/bin/sh\n", u.name, u.uid, u.gid, u.home)
	group = fmt.Appendf(nil, "%s:x:%d:\n", u.name, u.gid)
	for _, other := range []struct {
		id          uint32
		user, group string
	}{{0, "root", "root"}, {65534, "nobody", "nogroup"}} {
		if u.uid != other.id {
			passwd = fmt.Appendf(passwd, "%s:x:%d:%[2]d::/nonexistent:/bin/sh\n", other.user, other.id)
		}
		if u.gid != other.id {
			group = fmt.Appendf(group, "%s:x:%d:\n", other.group, other.id)
		}
	}
	return passwd, group
}

// become adds the steps by which a child of the helper takes the user's rights.
// The helper keeps the caller's own ids, which placing a child in a cgroup needs.
func (u *user) become(p *plan.Plan) {
	if u.ids.Kind == ids.Shifted || u.ids.Kind == ids.Subordinate {
		groups := p.Bytes(make([]byte, 4*len(u.groups)))
		for i, g := range u.groups {
			p.Store(groups.Plus(uintptr(4*i)), plan.Int(g))
		}
		p.Call("set the groups", unix.SYS_SETGROUPS, plan.Int(len(u.groups)), groups)
		p.Call("set the group", unix.SYS_SETRESGID, plan.Int(u.gid), plan.Int(u.gid), plan.Int(u.gid))
		p.Call("set the user", unix.SYS_SETRESUID, plan.Int(u.uid), plan.Int(u.uid), plan.Int(u.uid))
		// A change of ids resets this, for the memory that the helper shares too.
		p.Prctl("stay undumpable", unix.PR_SET_DUMPABLE, 0)
	}
	p.Call("drop capabilities", unix.SYS_CAPSET,
		plan.Struct(p, unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}),
		plan.Struct(p, [2]unix.CapUserData{{Effective: u.caps, Permitted: u.caps}}))
}

// limitPrivileges adds the steps that keep any later execve from gaining rights.
func (u *user) limitPrivileges(p *plan.Plan, inNamespace bool) {
	p.Prctl("set no_new_privs", unix.PR_SET_NO_NEW_PRIVS, 1)
	if !inNamespace && os.Geteuid() != 0 {
		return
	}
	var drops []plan.Step
	for c := range 64 {
		if c >= 32 || u.caps&(1<<c) == 0 {
			// The end of the kernel's list gives EINVAL. Root in a container may lack
			// the right, but no_new_privs already keeps execve from using the set.
			drops = append(drops, p.Prctl("empty the bounding set", unix.PR_CAPBSET_DROP, c).Tolerate(unix.EINVAL, unix.EPERM))
		}
	}
	for _, drop := range drops {
		drop.SkipToHere()
	}
}
