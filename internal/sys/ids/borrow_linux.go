package ids

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// nobody is the id that the kernel shows for an owner whom a namespace does not map.
const nobody = 65534

// Holds reports whether the caller has all of the capabilities.
func Holds(capabilities ...int) bool {
	var sets [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) // a failure leaves them empty
	return !slices.ContainsFunc(capabilities, func(c int) bool { return sets[c/32].Effective&(1<<(c%32)) == 0 })
}

// ownRanges returns the ids that exist in the caller's user namespace, as Inside.
var ownRanges = sync.OnceValues(func() (uids, gids Ranges) {
	read := func(file string) (rs Ranges) {
		data, err := os.ReadFile(file)
		if err != nil {
			return Ranges{{0, 0, 1<<32 - 1}} // a kernel without user namespaces
		}
		for line := range strings.Lines(string(data)) {
			var r Range
			if _, err := fmt.Sscan(line, &r.Inside, &r.Host, &r.Count); err == nil {
				rs = append(rs, r)
			}
		}
		return rs
	}
	return read("/proc/self/uid_map"), read("/proc/self/gid_map")
})

// Exists reports whether the caller's user namespace has both of an owner's ids.
func (o Owner) Exists() bool {
	uids, gids := ownRanges()
	_, hasUID := uids.ToHost(o.UID)
	_, hasGID := gids.ToHost(o.GID)
	return hasUID && hasGID
}

// CanShift reports whether the unused ids of a Shifted map exist for the caller. They do
// not in a container that has a user namespace of its own.
func CanShift() bool {
	return Root() && Owner{othersBase, othersBase}.Exists() && Owner{strangerBase + Count, strangerBase + Count}.Exists()
}

// Stranger returns ids that own nothing, and that the caller can give to another process
// if it is root. It returns false if its user namespace has none to spare.
var Stranger = sync.OnceValues(func() (Owner, bool) {
	if CanShift() {
		return Owner{strangerBase, strangerBase}, true
	}
	// Containers get the ids below Count, and Debian's policy reserves this one.
	last := Owner{nobody - 1, nobody - 1}
	setgroups, _ := os.ReadFile("/proc/self/setgroups")
	return last, last.Exists() && strings.TrimSpace(string(setgroups)) != "deny"
})

// Borrow returns the Borrowed map in which the command's uid and gid are owner's. The caller
// must be root, and have a Stranger.
//
// The map also holds the host's other accounts, which a command without capabilities
// cannot switch to. With them, set-up passes through directories as root would, and an
// overlay can copy up a file of any owner.
func Borrow(uid, gid uint32, owner Owner) Map {
	uids, gids := ownRanges()
	stranger, _ := Stranger()
	return Map{Borrowed, borrow(uid, owner.UID, stranger.UID, uids), borrow(gid, owner.GID, stranger.GID, gids)}
}

func borrow(id, owner, stranger uint32, existing Ranges) Ranges {
	rs, aside := withRoot(Ranges{{id, owner, 1}}, id, owner, nobody), asideOf(id)
	add := func(from, to uint32) {
		if from < to {
			rs = append(rs, Range{aside + from, from, to - from})
		}
	}
	for _, r := range existing {
		from, to := max(r.Inside, 1), uint32(min(uint64(r.Inside)+uint64(r.Count), Count))
		if owner >= from && owner < to {
			add(from, owner)
			from = owner + 1
		}
		add(from, to)
	}
	if _, mapped := rs.ToInside(stranger); !mapped {
		rs = append(rs, Range{aside + Count, stranger, 1})
	}
	return rs
}

// BorrowMany is Borrow for an image, whose root can switch to every id of the map. So the
// other ids are unused ones, as in a Shifted map, and only root joins them, for set-up.
// It needs CanShift.
func BorrowMany(uid, gid uint32, owner Owner) Map {
	many := func(id, owner uint32) Ranges { return withRoot(around(id, owner, shiftBase), id, owner, asideOf(id)) }
	return Map{Borrowed, many(uid, owner.UID), many(gid, owner.GID)}
}

// asideOf returns the start of a span of ids that holds neither id nor any below Count.
func asideOf(id uint32) uint32 { return (id/Count + 1) * Count }

// withRoot maps the host's root at the id at, unless root is the owner. That id is never 0,
// since the kernel takes capabilities from a process whose ids leave a namespace's 0.
func withRoot(rs Ranges, id, owner, at uint32) Ranges {
	if owner == 0 {
		return rs
	}
	if at == id {
		at--
	}
	return append(rs, Range{at, 0, 1})
}
