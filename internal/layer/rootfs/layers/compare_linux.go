package layers

import (
	"context"
	"crypto/sha256"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// Difference is a path at which two stacks show different files.
type Difference struct {
	Name         string
	Dir, Removed bool
	// Was reads the earlier file, if that is a regular one. It works only during the callback.
	Was func() (baseline.State, error)
}

// manyNew is how many files of a new directory Compare lists, before it names only the directory.
const manyNew = 64

// Compare reports where two stacks over the same base show files of different types, modes or
// contents. The stacks are given top first, and base may be empty. It reads only what lies in the
// layers that they do not share. A path that cannot be read counts as different.
func Compare(ctx context.Context, m ids.Map, base, from, to []string, found func(Difference)) error {
	var unshared []string
	for _, layer := range slices.Concat(from, to) {
		if slices.Contains(from, layer) != slices.Contains(to, layer) {
			unshared = append(unshared, layer)
		}
	}
	agent := owner.New(m)
	defer agent.Close()
	var tops []*Dir
	for _, layers := range [][]string{unshared, slices.Concat(from, base), slices.Concat(to, base)} {
		stack, err := Open(agent, layers...)
		if err != nil {
			return err
		}
		defer stack.Close()
		if tops = append(tops, stack.dirs[0]); len(tops[0].fds) == 0 {
			return nil
		}
	}
	return comparison{found}.dir(ctx, ".", tops[0], tops[1], tops[2], 0)
}

type comparison struct{ found func(Difference) }

// dir compares a directory that both stacks have. unshared is that directory in the layers which
// only one of them has.
func (c comparison) dir(ctx context.Context, name string, unshared, from, to *Dir, depth int) error {
	if depth > owner.MaxDepth {
		return owner.ErrTooDeep
	}
	lists := []*Dir{unshared}
	if unshared.Opaque { // so any entry of the shared layers may be hidden on one side
		lists = []*Dir{from, to}
	}
	var names []string
	for _, d := range lists {
		more, err := d.Names()
		if err != nil {
			return err
		}
		names = append(names, more...)
	}
	slices.Sort(names)
	for _, entry := range slices.Compact(names) {
		full := path.Join(name, entry)
		if err := c.entry(ctx, full, unshared, from, to, depth); err != nil {
			c.found(Difference{Name: full})
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

// shown is Stat, with a zero status for what the stack lacks or hides.
func (d *Dir) shown(name string) (dir int, st unix.Stat_t, err error) {
	dir, st, err = d.Stat(name)
	if owner.Gone(err) || err == nil && owner.Whiteout(&st) {
		return -1, unix.Stat_t{}, nil
	}
	return dir, st, err
}

func (c comparison) entry(ctx context.Context, full string, unshared, from, to *Dir, depth int) error {
	name := path.Base(full)
	fromDir, was, err := from.shown(name)
	if err != nil {
		return err
	}
	toDir, is, err := to.shown(name)
	if err != nil {
		return err
	}
	d := Difference{Name: full, Dir: isDir(&is)}
	if was.Mode&unix.S_IFMT == unix.S_IFREG {
		d.Was = func() (baseline.State, error) {
			hash, err := contentOf(ctx, from.agent, fromDir, name, &was)
			return baseline.State{Mode: was.Mode, Size: was.Size, Hash: hash}, err
		}
	}
	switch {
	case was.Mode == 0 && is.Mode == 0:
	case is.Mode == 0:
		c.found(Difference{Name: full, Dir: isDir(&was), Removed: true})
	case isDir(&is) && !isDir(&was):
		c.added(ctx, full, to)
	case isDir(&is):
		if was.Mode != is.Mode {
			c.found(d)
		}
		return c.subdir(ctx, full, unshared, from, to, depth)
	case was.Mode != is.Mode, was.Size != is.Size:
		c.found(d)
	case was.Dev != is.Dev || was.Ino != is.Ino:
		old, err := contentOf(ctx, from.agent, fromDir, name, &was)
		if err != nil {
			return err
		}
		if now, err := contentOf(ctx, to.agent, toDir, name, &is); err != nil || now != old {
			c.found(d)
		}
	}
	return nil
}

func (c comparison) subdir(ctx context.Context, full string, unshared, from, to *Dir, depth int) error {
	name := path.Base(full)
	// These layers are of two stacks, so none of them hides another.
	sub := &Dir{agent: unshared.agent, Opaque: unshared.Opaque}
	defer sub.close()
	for _, fd := range unshared.fds {
		one, err := (&Dir{agent: unshared.agent, fds: []int{fd}}).enter(name)
		if err != nil {
			return err
		}
		sub.fds, sub.Opaque = append(sub.fds, one.fds...), sub.Opaque || one.Opaque
	}
	from, err := from.enter(name)
	if err != nil {
		return err
	}
	defer from.close()
	if to, err = to.enter(name); err != nil {
		return err
	}
	defer to.close()
	return c.dir(ctx, full, sub, from, to, depth+1)
}

// added reports the files and the empty directories in a new directory of parent.
func (c comparison) added(ctx context.Context, full string, parent *Dir) {
	var leaves []Difference
	var list func(full string, parent *Dir, depth int) bool
	list = func(full string, parent *Dir, depth int) bool {
		d, err := parent.enter(path.Base(full))
		if err != nil {
			return false
		}
		defer d.close()
		names, err := d.Names()
		before, ok := len(leaves), err == nil && depth < manyNew && ctx.Err() == nil
		for i := 0; i < len(names) && ok; i++ {
			_, st, err := d.shown(names[i])
			if name := path.Join(full, names[i]); isDir(&st) {
				ok = list(name, d, depth+1)
			} else if st.Mode != 0 {
				leaves = append(leaves, Difference{Name: name})
			}
			ok = ok && err == nil && len(leaves) <= manyNew
		}
		if len(leaves) == before {
			leaves = append(leaves, Difference{Name: full, Dir: true})
		}
		return ok
	}
	if !list(full, parent, 0) {
		leaves = []Difference{{Name: full, Dir: true}}
	}
	for _, d := range leaves {
		c.found(d)
	}
}

// contentOf returns the hash of a regular file or of a symlink's target, and otherwise zero.
func contentOf(ctx context.Context, agent *owner.Agent, dir int, name string, st *unix.Stat_t) (hash owner.Hash, err error) {
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return hashFile(ctx, agent, dir, name, func(int) error { return nil })
	case unix.S_IFLNK:
		target, err := agent.Readlink(dir, name)
		return sha256.Sum256([]byte(target)), err
	}
	return hash, nil
}
