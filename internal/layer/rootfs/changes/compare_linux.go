package changes

import (
	"context"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
)

// compare adds an entry if now is a change, and returns what the lower layer has that
// the comparison has to go on beneath. mark is the spool's size before now's content was
// added, so that unchanged content can be dropped again.
func (c *collector) compare(ctx context.Context, name string, now version, mark int64) (snapshot, error) {
	old, err := c.lower.look(ctx, name, c.holdOld)
	if err != nil {
		return old, err
	}
	base, known := c.source.Ledger.lookup(name)
	untouched := known && now.is(base)
	switch {
	case old.identity == now.identity:
		if known && !untouched { // both sides have made the same change
			c.source.Ledger.record(name, now, c.content)
		}
		return old, c.forget(mark)
	case untouched && !now.isDir():
		return snapshot{}, c.forget(mark) // only the host has changed it
	case untouched && old.isDir():
		return old, c.forget(mark)
	}
	e := entry{path: name, old: old.version, new: now}
	if known {
		e.stale = !old.is(base, now.isDir()) && (!untouched || old.exists())
		e.base.mode = base.Mode
		if !base.Unknown { // or else it has an edit of the host's, which a merge would undo
			e.base.size, e.base.hash = base.Size, base.Hash
		}
	} else {
		// A directory's ctime changes whenever its entries do, and those are checked one by
		// one. So it counts only if both versions are directories: they then differ in mode,
		// and the host may be the side that changed it.
		late := old.exists() && ((!old.isDir() || now.isDir()) && c.late(old.stat.Ctim) || c.movedIn(name))
		e.stale = late && !c.source.Ledger.has(name, old.version)
	}
	c.entries = append(c.entries, e)
	return old, nil
}

// is reports whether the host's file is still its baseline. A directory's mode matters
// only if the session has one too.
func (s snapshot) is(base baseline.Record, modeMatters bool) bool {
	switch {
	case s.isDir() && base.IsDir():
		return !modeMatters || !base.Unknown && s.mode == base.Mode
	case base.Unread():
		return !base.Unknown && s.mode == base.Mode && stampOf(&s.stat) == base.Stamp
	}
	return !base.Unknown && s.state() == base.State
}

func stampOf(st *unix.Stat_t) baseline.Stamp {
	return baseline.Stamp{Inode: st.Ino, Changed: st.Ctim.Nano(), Modified: st.Mtim.Nano()}
}

// late reports whether a timestamp is from after the sandbox opened.
func (s *Set) late(stamp unix.Timespec) bool {
	return !s.source.Since.IsZero() && stamp.Nano() > s.source.Since.UnixNano()
}

// movedIn reports whether the host may have renamed a directory above name into place.
// That updates the directory's ctime, but neither its mtime nor the timestamps of the
// files in it. The caller must just have looked up name in the lower layer, so that the
// directories on the way are open.
func (c *collector) movedIn(name string) bool {
	if c.source.Since.IsZero() {
		return false
	}
	dir := path.Dir(name)
	for _, fd := range slices.Backward(c.lower.fds[1:]) {
		var st unix.Stat_t
		if unix.Fstat(fd, &st) == nil && c.late(st.Ctim) && !c.late(st.Mtim) &&
			!c.source.Ledger.has(dir, version{identity: identity{mode: st.Mode}}) {
			return true
		}
		dir = path.Dir(dir)
	}
	return false
}
