package snapshot

import (
	"context"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/nofollow"
	"github.com/sandbox/sandbox/internal/sys/owner"
)

// Dir is a directory whose states are recorded. It is not safe for concurrent use.
type Dir struct {
	Path string
	// Tops names the entries of Path that are recorded. The others are left alone.
	Tops []string
	// IDs maps the owners that commands can give to files.
	IDs ids.Map

	// known says what a file holds for as long as it keeps its stamp, which saves reading it.
	known map[string]stamped
	// learned says that known has more than the file of SaveStamps.
	learned bool
}

type stamped struct {
	stamp baseline.Stamp
	entry Entry
}

func (d *Dir) covers(name string) bool {
	top, _, _ := strings.Cut(name, "/")
	return slices.Contains(d.Tops, top)
}

// walk visits each of the Tops, and what is beneath them.
func (d *Dir) walk(ctx context.Context, t *nofollow.Tree, visit func(name string, info fs.FileInfo) (enter bool, err error)) error {
	return t.Walk(ctx, ".", func(name string, info fs.FileInfo) (bool, error) {
		if !d.covers(name) {
			return false, nil
		}
		return visit(name, info)
	})
}

// learn remembers what a file held when it was looked at, no earlier than seen.
func (d *Dir) learn(name string, stamp baseline.Stamp, e Entry, seen time.Time) {
	if d.known == nil {
		d.known = map[string]stamped{}
	}
	if stamp = Settled(stamp, seen); stamp != (baseline.Stamp{}) {
		d.known[name], d.learned = stamped{stamp, e}, true
	}
}

// Known returns a file's entry, if its stamp shows that it is as it was last read.
func (d *Dir) Known(name string, info fs.FileInfo) (Entry, bool) {
	k, ok := d.known[name]
	now := Outline(info)
	return k.entry, ok && k.stamp == baseline.StampOf(info) && k.entry.Mode == now.Mode && (!now.isFile() || k.entry.Size == now.Size)
}

// Describe returns the entry of a file in t, which is a tree of d.Path. info is the file's status.
func (d *Dir) Describe(ctx context.Context, t *nofollow.Tree, name string, info fs.FileInfo) (Entry, error) {
	return d.describe(ctx, t, name, info, nil)
}

// describe also stores the content, if w is not nil.
func (d *Dir) describe(ctx context.Context, t *nofollow.Tree, name string, info fs.FileInfo, w *Writer) (Entry, error) {
	if e, ok := d.Known(name, info); ok && (w == nil || w.has(e)) {
		return e, nil
	}
	seen := time.Now()
	f, err := t.Look(name)
	if err != nil || f.Info == nil {
		return Entry{}, err
	}
	defer f.Close()
	// A process that has mapped the file can change it again without changing its stamp.
	mapped := f.Info.Mode().IsRegular() && owner.OpenForWriting(f.Open)
	e, c, err := read(ctx, f)
	switch {
	case err != nil:
	case w != nil:
		err = w.store(ctx, &e, c)
	case c.file != nil:
		e.Hash, err = c.hash(ctx, e.Size)
	}
	if err == nil && !mapped {
		d.learn(name, baseline.StampOf(f.Info), e, seen)
	}
	return e, err
}

// Record writes to w how the directory differs from w's stack. It reads only the files
// whose stamps have changed.
func (d *Dir) Record(ctx context.Context, w *Writer) error {
	t, err := nofollow.Open(d.Path, nofollow.Read)
	if err != nil {
		return err
	}
	defer t.Close()
	found := make(map[string]bool, len(w.stack.entries))
	firstNames := map[uint64]record{} // by inode
	err = d.walk(ctx, t, func(name string, info fs.FileInfo) (bool, error) {
		inode := owner.SharedInode(info)
		first, linked := firstNames[inode]
		e := first.Entry
		e.Link = first.Path
		if !linked {
			var err error
			if e, err = d.describe(ctx, t, name, info, w); err != nil || !e.Exists() {
				return false, err
			}
			if inode != 0 && e.isFile() {
				firstNames[inode] = record{Path: name, Entry: e}
			}
		}
		found[name] = true
		w.set(name, e)
		return e.IsDir(), nil
	})
	if err != nil {
		return err
	}
	for name := range w.stack.entries {
		if !found[name] {
			w.set(name, Entry{})
			delete(d.known, name)
		}
	}
	return nil
}

// SaveStamps writes what d knows to a file, so that a later process need not read every
// file again. What the file says stays true whatever happens to the directory.
func (d *Dir) SaveStamps(name string) error {
	if !d.learned {
		return nil
	}
	var x index
	for name, k := range d.known {
		x.records = append(x.records, record{Path: name, Entry: k.entry, Stamp: &k.stamp})
	}
	draft := name + ".new"
	if err := x.write(draft); err != nil {
		_ = os.Remove(draft)
		return err
	}
	d.learned = false
	return os.Rename(draft, name)
}

// LoadStamps reads what SaveStamps wrote. A missing or damaged file costs only time.
func (d *Dir) LoadStamps(name string) {
	x, err := readIndex(name)
	if err != nil {
		return
	}
	d.known = make(map[string]stamped, len(x.records))
	for _, r := range x.records {
		if r.Stamp != nil {
			d.known[r.Path] = stamped{*r.Stamp, r.Entry}
		}
	}
}
