// Package ids decides which host user and group ids a sandbox's ids map to, and looks up
// accounts. See user_namespaces(7) and subuid(5).
package ids

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Kind says how a Map is made, which depends on the caller's privileges.
type Kind string

const (
	// Single maps one user and one group to the caller's own.
	Single Kind = "single"
	// Subordinate maps one user and group to the caller's, and the rest to
	// its ranges in /etc/subuid and /etc/subgid, through newuidmap.
	Subordinate Kind = "subordinate"
	// Shifted maps every id to an unused range of host ids. Only root can do that.
	Shifted Kind = "shifted"
	// Borrowed maps one user and group to those that own the command's files on the host. It is
	// for a root caller who cannot have idmapped mounts, as in a container.
	Borrowed Kind = "borrowed"
)

// Count is the number of ids in a map that is not Single.
const Count = 65536

// Range is one line of a user namespace's map.
type Range struct{ Inside, Host, Count uint32 }

// Ranges is a whole map of users, or of groups.
type Ranges []Range

// Map is a user namespace's two maps.
type Map struct {
	Kind       Kind
	UIDs, GIDs Ranges
}

// ByRoot reports whether the map is one of those that only root can make. A helper then has
// other ids than its commands.
func (m Map) ByRoot() bool { return m.Kind == Shifted || m.Kind == Borrowed }

// ToHost translates an id of the sandbox.
func (rs Ranges) ToHost(id uint32) (uint32, bool) {
	for _, r := range rs {
		if id >= r.Inside && id-r.Inside < r.Count {
			return r.Host + id - r.Inside, true
		}
	}
	return 0, false
}

// ToInside translates an id of the host.
func (rs Ranges) ToInside(id uint32) (uint32, bool) {
	for _, r := range rs {
		if id >= r.Host && id-r.Host < r.Count {
			return r.Inside + id - r.Host, true
		}
	}
	return 0, false
}

// Ends returns the ids inside that have the lowest and the highest id on the host. The kernel
// compares host ids, so a range between these two holds the whole map.
func (rs Ranges) Ends() (first, last uint32) {
	byHost := func(a, b Range) int { return cmp.Compare(a.Host, b.Host) }
	top := slices.MaxFunc(rs, byHost)
	return slices.MinFunc(rs, byHost).Inside, top.Inside + top.Count - 1
}

// String is the format of /proc/PID/uid_map.
func (rs Ranges) String() string {
	var b strings.Builder
	for _, r := range rs {
		fmt.Fprintf(&b, "%d %d %d\n", r.Inside, r.Host, r.Count)
	}
	return b.String()
}

// around returns a map in which id maps to host. The other ids below Count map, in
// order, to the range that starts at rest.
func around(id, host, rest uint32) Ranges {
	rs := Ranges{{id, host, 1}}
	if below := min(id, Count-1); below > 0 {
		rs = append(rs, Range{0, rest, below})
	}
	if id < Count-1 {
		rs = append(rs, Range{id + 1, rest + id, Count - 1 - id})
	}
	return rs
}

// Owner is a user and a group of the host.
type Owner struct{ UID, GID uint32 }

func (o Owner) String() string { return fmt.Sprintf("%d:%d", o.UID, o.GID) }

// System reports whether either id is root's or a system account's, and so may open
// private files in the system's directories. See UID_MIN in login.defs(5).
func (o Owner) System() bool { return o.UID < 1000 || o.GID < 1000 }
