package layers

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// visitor is called for each entry of a layer. sub is the open directory, if the entry is one.
type visitor func(d *Dir, name string, st *unix.Stat_t, sub *Dir, depth int) error

func walk(ctx context.Context, layer string, m ids.Map, visit visitor) error {
	agent := owner.New(m)
	defer agent.Close()
	stack, err := Open(agent, layer)
	if err != nil {
		return err
	}
	defer stack.Close()
	var top unix.Stat_t
	if fds := stack.dirs[0].fds; len(fds) > 0 {
		err = unix.Fstat(fds[0], &top)
	}
	if err != nil {
		return err
	}
	return stack.dirs[0].walk(ctx, 0, func(d *Dir, name string, st *unix.Stat_t, sub *Dir, depth int) error {
		if st.Dev != top.Dev && sub != nil { // a mount in a private directory that is still in memory
			return fs.SkipDir
		}
		return visit(d, name, st, sub, depth)
	})
}

func (d *Dir) walk(ctx context.Context, depth int, visit visitor) error {
	if depth > owner.MaxDepth {
		return owner.ErrTooDeep
	}
	names, err := d.Names()
	for i := 0; i < len(names) && err == nil; i++ {
		err = d.walkEntry(ctx, names[i], depth, visit)
	}
	return err
}

func (d *Dir) walkEntry(ctx context.Context, name string, depth int, visit visitor) error {
	_, st, err := d.Stat(name)
	if err := errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	if !isDir(&st) {
		return visit(d, name, &st, nil, depth)
	}
	sub, err := d.enter(name)
	if err != nil {
		return err
	}
	defer sub.close()
	if err := visit(d, name, &st, sub, depth); errors.Is(err, fs.SkipDir) {
		return nil
	} else if err != nil {
		return err
	}
	return sub.walk(ctx, depth+1, visit)
}

// Smaller reports whether a layer takes at most limit bytes, counting at least a block for
// each entry. It reads no more of the layer than it needs to. A layer that cannot be read
// to its end is not smaller than anything.
func Smaller(ctx context.Context, layer string, m ids.Map, limit int64) bool {
	const block = 4096
	return walk(ctx, layer, m, func(_ *Dir, _ string, st *unix.Stat_t, _ *Dir, _ int) error {
		limit -= max(st.Blocks*512, block)
		if limit < 0 {
			return io.EOF
		}
		return nil
	}) == nil
}

// Hidden returns the disk space of the entries that a layer hides in those beneath it, which are
// given top first. Each entry takes its blocks and entryCost. What cannot be read is left out.
func Hidden(ctx context.Context, m ids.Map, entryCost int64, layer string, beneath []string) int64 {
	agent := owner.New(m)
	defer agent.Close()
	above, err := Open(agent, layer)
	if err != nil {
		return 0
	}
	defer above.Close()
	below, err := Open(agent, beneath...)
	if err != nil {
		return 0
	}
	defer below.Close()
	return hidden(ctx, entryCost, above.dirs[0], below.dirs[0], 0)
}

// hidden counts all of below if above is nil.
func hidden(ctx context.Context, entryCost int64, above, below *Dir, depth int) (bytes int64) {
	if depth > owner.MaxDepth {
		return 0
	}
	names, _ := cmp.Or(above, below).Names()
	for _, name := range names {
		_, st, err := below.shown(name)
		if err != nil || st.Mode == 0 || ctx.Err() != nil {
			continue
		}
		if isDir(&st) {
			bytes += hiddenDir(ctx, entryCost, entryCost+st.Blocks*512, above, below, name, depth)
		} else {
			bytes += entryCost + st.Blocks*512/max(1, int64(st.Nlink))
		}
	}
	return bytes
}

// hiddenDir is hidden for a subdirectory of below, whose own cost is given.
func hiddenDir(ctx context.Context, entryCost, own int64, above, below *Dir, name string, depth int) int64 {
	below, err := below.enter(name)
	if err != nil {
		return 0
	}
	defer below.close()
	if above != nil {
		if above, err = above.enter(name); err != nil {
			return 0
		}
		defer above.close()
		if !above.Opaque {
			return hidden(ctx, entryCost, above, below, depth+1)
		}
	}
	return own + hidden(ctx, entryCost, nil, below, depth+1)
}

// HasHardLinks reports whether a layer has a regular file with several names.
func HasHardLinks(ctx context.Context, layer string, m ids.Map) bool {
	return errors.Is(walk(ctx, layer, m, func(_ *Dir, _ string, st *unix.Stat_t, _ *Dir, _ int) error {
		if st.Mode&unix.S_IFMT == unix.S_IFREG && st.Nlink > 1 {
			return io.EOF
		}
		return nil
	}), io.EOF)
}

// Digest returns a hash of all that a layer shows to a command, except times. It is stored
// in saved checkpoints, so what it covers is part of their format.
func Digest(ctx context.Context, layer string, m ids.Map) (string, error) {
	sum := sha256.New()
	addXattrs := func(d *Dir, fd int) error {
		attrs, err := d.agent.Xattrs(fd)
		for _, attr := range attrs {
			fmt.Fprintf(sum, "attribute %x %x\n", attr.Name, attr.Value)
		}
		return err
	}
	err := walk(ctx, layer, m, func(d *Dir, name string, st *unix.Stat_t, sub *Dir, depth int) error {
		if st.Mode&unix.S_IFMT == unix.S_IFCHR {
			fmt.Fprintf(sum, "whiteout %d %x %d\n", depth, name, st.Rdev)
			return nil
		}
		fmt.Fprintf(sum, "entry %d %x %o %d %d\n", depth, name, st.Mode, st.Uid, st.Gid)
		switch st.Mode & unix.S_IFMT {
		case unix.S_IFDIR:
			fmt.Fprintln(sum, "opaque", sub.Opaque)
			return addXattrs(d, sub.fds[0])
		case unix.S_IFLNK:
			to, err := d.agent.Readlink(d.fds[0], name)
			fmt.Fprintf(sum, "target %x\n", to)
			return err
		case unix.S_IFREG:
			content, err := hashFile(ctx, d.agent, d.fds[0], name, func(fd int) error { return addXattrs(d, fd) })
			fmt.Fprintf(sum, "content %d %x\n", st.Size, content)
			return err
		}
		return nil
	})
	return fmt.Sprintf("sha256:%x", sum.Sum(nil)), err
}

// hashFile hashes a regular file's content. It calls opened with its descriptor first.
func hashFile(ctx context.Context, agent *owner.Agent, dir int, name string, opened func(fd int) error) (hash owner.Hash, err error) {
	f, st, err := agent.OpenFile(dir, name)
	if err != nil {
		return hash, err
	}
	defer f.Close()
	if err := opened(int(f.Fd())); err != nil {
		return hash, err
	}
	return owner.HashOf(ctx, f, st.Size)
}
