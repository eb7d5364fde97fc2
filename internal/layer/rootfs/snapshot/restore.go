package snapshot

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/sys/nofollow"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// stagingName is the entry of a Dir in which a Restoration writes its new files.
const stagingName = ".staging"

// Restoration takes a Dir to a state in two steps. Stage writes every new file aside, so a
// full disk, a damaged part or a cancellation changes nothing. Commit renames them into
// place. If the process dies in Commit, a new Restoration finishes the work.
//
// No command may run from Stage until Close.
type Restoration struct {
	dir   *Dir
	stack *Stack
	tree  *nofollow.Tree

	kept    map[string]bool
	removed []string          // what the state lacks, or has as another type
	staged  map[string]string // where each new file is, by its path
	moved   []string          // the staged paths whose directory exists already
	linked  []string
	dirs    []string // those that need their status set
	files   map[string]stamped
}

// Stage prepares to restore a state. It writes only the files that differ.
func (d *Dir) Stage(ctx context.Context, to *Stack) (*Restoration, error) {
	t, err := nofollow.Open(d.Path, nofollow.Write)
	if err != nil {
		return nil, err
	}
	r := &Restoration{dir: d, stack: to, tree: t, kept: map[string]bool{}, staged: map[string]string{}, files: map[string]stamped{}}
	err = r.remove(stagingName)
	if err == nil {
		err = r.compare(ctx)
	}
	if err == nil {
		err = r.stage(ctx)
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Close removes what is still staged.
func (r *Restoration) Close() {
	_ = r.remove(stagingName) // the next Stage tries again
	r.tree.Close()
}

// remove goes by path, which is safe while no command runs.
func (r *Restoration) remove(name string) error {
	if _, err := r.tree.Dir(path.Dir(name)); err != nil {
		return err
	}
	return state.Remove(filepath.Join(r.dir.Path, name), r.dir.IDs)
}

// compare finds the files that can stay.
func (r *Restoration) compare(ctx context.Context) error {
	firstNames := map[uint64]string{} // by inode
	return r.dir.walk(ctx, r.tree, func(name string, info fs.FileInfo) (bool, error) {
		want, have := r.stack.entries[name], Outline(info)
		if !want.Exists() || want.IsDir() != have.IsDir() {
			r.removed = append(r.removed, name)
			return false, nil
		}
		if have.Mode == want.Mode && have.Modified == want.Modified {
			// A file that cannot be read is replaced.
			have, _ = r.dir.Describe(ctx, r.tree, name, info)
		}
		inode := owner.SharedInode(info)
		have.Link = firstNames[inode]
		switch {
		case want.IsDir() && have != want:
			r.dirs = append(r.dirs, name)
		case have != want:
			return false, nil
		case inode != 0 && have.Link == "":
			firstNames[inode] = name
		}
		r.kept[name] = true
		return want.IsDir(), nil
	})
}

// stage writes a new directory with its entries, so that one rename puts all of it in place.
func (r *Restoration) stage(ctx context.Context) error {
	var missing []string
	for name := range r.stack.entries {
		if !r.kept[name] && r.dir.covers(name) {
			missing = append(missing, name)
		}
	}
	slices.Sort(missing)
	if err := r.tree.Top().Mkdir(stagingName, 0o700); err != nil {
		return err
	}
	contents, m := r.stack.Reader(), newMeter(ctx)
	defer contents.Close()
	defer m.end()
	for i, name := range missing {
		e := r.stack.entries[name]
		if e.Link != "" && r.dir.covers(e.Link) {
			r.linked = append(r.linked, name)
			continue
		}
		parent, nested := r.staged[path.Dir(name)]
		if nested {
			r.staged[name] = parent + "/" + path.Base(name)
		} else {
			r.staged[name], r.moved = stagingName+"/"+strconv.Itoa(i), append(r.moved, name)
		}
		if err := r.stageOne(ctx, name, contents, m); err != nil {
			return pathError(name, err)
		}
	}
	return nil
}

func (r *Restoration) stageOne(ctx context.Context, name string, contents *Reader, m *meter) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	e, at := r.stack.entries[name], r.staged[name]
	c, err := contents.content(ctx, e.State)
	if err != nil {
		return err
	}
	dir, err := r.tree.Dir(path.Dir(at))
	if err == nil {
		err = put(ctx, dir, path.Base(at), e, c, m)
	}
	if err != nil {
		return err
	}
	if e.IsDir() {
		r.dirs = append(r.dirs, name)
	} else if info, err := dir.Lstat(path.Base(at)); err == nil && e.Link == "" {
		r.files[name] = stamped{baseline.StampOf(info), e}
	}
	return nil
}

// Commit makes the directory hold the state. It cannot be cancelled.
func (r *Restoration) Commit() error {
	for _, name := range r.removed {
		if err := r.remove(name); err != nil {
			return err
		}
	}
	for _, name := range r.moved {
		if err := r.place(r.staged[name], name); err != nil {
			return pathError(name, err)
		}
	}
	for _, name := range r.linked {
		if err := r.link(name); err != nil {
			return pathError(name, err)
		}
	}
	// Changing a directory's entries has changed its time.
	for _, name := range slices.Concat(r.removed, r.moved, r.linked) {
		if dir := path.Dir(name); dir != "." {
			r.dirs = append(r.dirs, dir)
		}
	}
	if err := setDirectories(r.tree, r.dirs, func(name string) Entry { return r.stack.entries[name] }); err != nil {
		return err
	}
	now := time.Now()
	for name, file := range r.files {
		r.dir.learn(name, file.stamp, file.entry, now)
	}
	return nil
}

func (r *Restoration) place(staged, name string) error {
	// This lifts the modes of the directories on the way.
	if _, err := r.tree.Dir(path.Dir(name)); err != nil {
		return err
	}
	err := r.tree.Top().Rename(staged, name)
	if errors.Is(err, os.ErrPermission) { // Windows does not replace a read-only file
		if errRemove := r.remove(name); errRemove == nil {
			err = r.tree.Top().Rename(staged, name)
		}
	}
	return err
}

func (r *Restoration) link(name string) error {
	const staged = stagingName + "/link"
	first := r.stack.entries[name].Link
	if _, err := r.tree.Dir(path.Dir(first)); err != nil {
		return err
	}
	// A rename onto another name of the same file does nothing, and leaves this name.
	_ = r.tree.Top().Remove(staged)
	if err := r.tree.Top().Link(first, staged); err != nil {
		return err
	}
	return r.place(staged, name)
}
