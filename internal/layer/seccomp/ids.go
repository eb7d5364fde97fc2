package seccomp

// WatchedIDs selects the calls that name a user or a group which commands cannot use. The kernel
// refuses those with a bare EINVAL or EPERM. With Options.Notify, Sink.Observe sees them first.
// The zero value selects none.
type WatchedIDs struct {
	On bool
	// UID and GID are the commands' own ids.
	UID, GID uint32
	// Short says that every id of 16 bits can be used too.
	Short bool
}

// idCalls gives the indexes of each call's user ids and group ids.
var idCalls = map[string]struct{ users, groups []int }{
	"chown": {[]int{1}, []int{2}}, "fchown": {[]int{1}, []int{2}}, "lchown": {[]int{1}, []int{2}}, "fchownat": {[]int{2}, []int{3}},
	"setuid": {users: []int{0}}, "setreuid": {users: []int{0, 1}}, "setresuid": {users: []int{0, 1, 2}},
	"setgid": {groups: []int{0}}, "setregid": {groups: []int{0, 1}}, "setresgid": {groups: []int{0, 1, 2}},
	"setgroups": {},
}

// unchanged is the id -1.
const unchanged = low32

// watchIDs has to precede every other guard, since a later one takes precedence.
func (p *policy) watchIDs(o Options) {
	w := o.IDs
	if !w.On || !o.Notify {
		return
	}
	selected := verdict{action: actEPERM, reason: byID}
	watch := func(name string, own uint32, indexes []int) {
		for _, i := range indexes {
			r := when(selected, not(is(i, uint64(own), unchanged)))
			if w.Short {
				r.conds = append(r.conds, anyBit(i, 0xffff0000))
			}
			p.guard(name, r)
		}
	}
	for name, at := range idCalls {
		watch(name, w.UID, at.users)
		watch(name, w.GID, at.groups)
	}
	if !w.Short {
		p.guard("setgroups", when(selected))
	}
}

// namedIDs returns the ids at some indexes of a call's arguments.
func (c Call) namedIDs(indexes []int) (ids []uint32) {
	for _, i := range indexes {
		if id := uint32(c.Args[i]); id != unchanged {
			ids = append(ids, id)
		}
	}
	return ids
}

// IDs returns the users and the groups that a call names in its registers.
func (c Call) IDs() (users, groups []uint32) {
	at := idCalls[c.Name]
	return c.namedIDs(at.users), c.namedIDs(at.groups)
}
