package layers

import (
	"cmp"
	"context"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

// Seen is what a snapshot saw of one entry. The next snapshot copies only what differs.
type Seen struct {
	stamp
	// racy says that the entry could change and keep its stamp. Either it changed within
	// the clock's last tick, or a process may have it mapped for writing. A regular file
	// then has a hash.
	racy bool
	hash *owner.Hash

	opaque bool
	// children is nil unless it is a directory. It has an element for each of the sorted
	// names, which is nil if that entry was skipped.
	names    []string
	children []*Seen
}

type stamp struct {
	inode   uint64
	mode    uint32
	size    int64
	changed int64
}

func stampOf(st *unix.Stat_t) stamp { return stamp{st.Ino, st.Mode, st.Size, st.Ctim.Nano()} }

// snapshot is one run of Snapshot.
type snapshot struct {
	*copying
	tick int64 // the clock that stamps files, at the start
}

// Snapshot writes the changes of the layer src since an earlier snapshot to a new layer,
// the directory name in dst. If nothing has changed it makes no directory. Laid over the
// earlier snapshots, the new layer shows what src does. last is nil for the first one.
//
// If dst is empty it writes nothing, and fails if anything has changed.
//
// It reads the status of every entry, and the content of those that changed. Commands
// should be paused, but one that is not can only spoil its own files.
func (c Copier) Snapshot(ctx context.Context, dst, name, src string, last *Seen) (now *Seen, err error) {
	var tick unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &tick); err != nil {
		return nil, err
	}
	err = c.run(dst, func(r *copying) error {
		stack, err := Open(r.agent, src)
		if err != nil {
			return err
		}
		defer stack.Close()
		top := stack.dirs[0]
		if len(top.fds) == 0 {
			return nil
		}
		var st unix.Stat_t
		if err := unix.Fstat(top.fds[0], &st); err != nil {
			return err
		}
		now, err = snapshot{r, tick.Nano()}.dir(ctx, r.top.child(name), top, &st, last, 0)
		return err
	})
	return now, err
}

func (s snapshot) dir(ctx context.Context, to *target, from *Dir, st *unix.Stat_t, last *Seen, depth int) (*Seen, error) {
	defer to.close()
	if depth > owner.MaxDepth {
		return nil, at(to.path, owner.ErrTooDeep)
	}
	now := &Seen{stamp: stampOf(st), racy: st.Ctim.Nano() >= s.tick, opaque: from.Opaque}
	// A directory that was replaced is written whole, and hides what was there.
	whole := last == nil || last.children == nil || last.opaque != now.opaque
	opaque := whole && (now.opaque || last != nil)
	if opaque && !now.opaque {
		s.hid(to.path)
	}
	if whole {
		last = &Seen{}
	}
	var names []string
	var err error
	if last.stamp == now.stamp && !last.racy {
		names = last.names
	} else if names, err = from.Names(); err != nil {
		return nil, at(to.path, err)
	}
	if last.stamp != now.stamp && (depth > 0 || !whole) { // an empty layer is left out
		if err := s.open(to); err != nil {
			return nil, at(to.path, err)
		}
	}
	now.names, now.children = names, make([]*Seen, len(names))
	older := 0 // both lists are sorted
	for i, name := range names {
		for ; older < len(last.names) && last.names[older] < name; older++ {
			if err := s.gone(to, last.names[older], last.children[older]); err != nil {
				return nil, err
			}
		}
		var was *Seen
		if older < len(last.names) && last.names[older] == name {
			was = last.children[older]
			older++
		}
		now.children[i], err = s.entry(ctx, to, from, name, was, depth)
		if err == nil && now.children[i] == nil {
			err = s.gone(to, name, was)
		}
		if err != nil {
			return nil, err
		}
	}
	for ; older < len(last.names); older++ {
		if err := s.gone(to, last.names[older], last.children[older]); err != nil {
			return nil, err
		}
	}
	return now, cmp.Or(ctx.Err(), at(to.path, s.finish(to, from.fds[0], st, opaque)))
}

// gone hides an entry that src no longer has, if an earlier snapshot has it.
func (s snapshot) gone(to *target, name string, was *Seen) error {
	if was == nil {
		return nil
	}
	full := path.Join(to.path, name)
	s.hid(full)
	return at(full, s.whiteout(to, name))
}

func (s snapshot) hid(name string) {
	if s.Hid != nil {
		s.Hid(name)
	}
}

// entry returns nil for an entry that is gone or skipped.
func (s snapshot) entry(ctx context.Context, to *target, from *Dir, name string, last *Seen, depth int) (*Seen, error) {
	dir, st, err := from.Stat(name)
	switch {
	case owner.Gone(err), err == nil && s.Skip != nil && s.Skip(path.Join(to.path, name), &st):
		return nil, nil
	case err != nil:
		return nil, at(path.Join(to.path, name), err)
	case isDir(&st):
		sub, err := from.enter(name)
		if err != nil || len(sub.fds) == 0 {
			return nil, at(path.Join(to.path, name), err)
		}
		defer sub.close()
		return s.dir(ctx, to.child(name), sub, &st, last, depth+1)
	}
	unchanged := last != nil && last.stamp == stampOf(&st)
	if unchanged && !last.racy {
		return last, nil
	}
	now, err := s.see(ctx, dir, name, &st, unchanged)
	unchanged = unchanged && err == nil && now.hash != nil && *now.hash == *last.hash
	if err == nil && !unchanged {
		err = s.copyEntry(ctx, to, dir, name, &st)
	}
	if owner.Gone(err) {
		return nil, nil
	}
	return now, at(path.Join(to.path, name), err)
}

// see describes anything but a directory. It hashes a regular file that is racy, or if asked to.
func (s snapshot) see(ctx context.Context, dir int, name string, st *unix.Stat_t, hash bool) (*Seen, error) {
	now := &Seen{stamp: stampOf(st), racy: st.Ctim.Nano() >= s.tick}
	if st.Mode&unix.S_IFMT != unix.S_IFREG {
		return now, nil
	}
	f, _, err := s.agent.OpenFile(dir, name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	now.racy = now.racy || s.InMemory || owner.OpenForWriting(f)
	if now.racy || hash {
		now.hash = new(owner.Hash)
		*now.hash, err = owner.HashOf(ctx, f, st.Size)
	}
	return now, err
}
