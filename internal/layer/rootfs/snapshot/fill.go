package snapshot

import (
	"context"
	"maps"
	"os"
	"path"
	"slices"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/sys/nofollow"
)

// Filler copies files into a Dir that no command uses yet, and records them in the same pass.
type Filler struct {
	dir   *Dir
	tree  *nofollow.Tree
	part  *Writer
	meter *meter
	dirs  map[string]Entry
	files map[string]stamped
}

// Fill starts to fill the directory. If part is nil, nothing is recorded. The caller has to
// call Close.
func (d *Dir) Fill(ctx context.Context, part *Writer) (*Filler, error) {
	t, err := nofollow.Open(d.Path, nofollow.Write)
	if err != nil {
		return nil, err
	}
	return &Filler{d, t, part, newMeter(ctx), map[string]Entry{}, map[string]stamped{}}, nil
}

// Close ends the reports of progress.
func (f *Filler) Close() {
	f.tree.Close()
	f.meter.end()
}

// Copy adds a copy of src, whose directory must have been added. A directory is left empty.
// Without a part, the entry of a large file has no hash.
func (f *Filler) Copy(ctx context.Context, name string, src nofollow.File) (Entry, error) {
	e, c, err := read(ctx, src)
	if err != nil || !e.Exists() {
		return e, err
	}
	return f.add(ctx, name, e, c)
}

// Make is like Copy for a file that exists nowhere else.
func (f *Filler) Make(ctx context.Context, name string, m Made) (Entry, error) {
	return f.add(ctx, name, m.Entry(), content{data: m.Content})
}

func (f *Filler) add(ctx context.Context, name string, e Entry, c content) (Entry, error) {
	dir, err := f.tree.Dir(path.Dir(name))
	if err == nil {
		err = put(ctx, dir, path.Base(name), e, c, f.meter)
	}
	if err != nil {
		return e, err
	}
	if e.IsDir() {
		f.dirs[name] = e
	}
	if f.part == nil {
		return e, nil
	}
	// The source may have changed since it was copied, so the part gets the copy.
	if c.file != nil {
		made, err := f.tree.Look(name)
		if err != nil {
			return e, err
		}
		defer made.Close()
		c.file = made.Open
	}
	if err := f.part.store(ctx, &e, c); err != nil {
		return e, err
	}
	f.part.set(name, e)
	info, err := dir.Lstat(path.Base(name))
	if err == nil && !e.IsDir() {
		f.files[name] = stamped{baseline.StampOf(info), e}
	}
	return e, err
}

// Finish gives the directories their modes.
func (f *Filler) Finish() error {
	err := setDirectories(f.tree, slices.Collect(maps.Keys(f.dirs)), func(name string) Entry { return f.dirs[name] })
	now := time.Now() // no command has run so far
	for name, file := range f.files {
		f.dir.learn(name, file.stamp, file.entry, now)
	}
	return err
}

// Made is a generated file, symlink or empty directory.
type Made struct {
	Like    Entry // gives the mode, the owner and the time
	Content []byte
}

// Entry describes the file.
func (m Made) Entry() Entry {
	e := m.Like
	e.State = baseline.State{Mode: e.Mode}
	if e.IsBlob() {
		e.Size = int64(len(m.Content))
		e.Hash, _ = content{data: m.Content}.hash(context.Background(), e.Size) // memory cannot fail
	}
	return e
}

// Put creates the file in dir, under a name that is not in use.
func (m Made) Put(ctx context.Context, dir *os.Root, name string) error {
	e := m.Entry()
	err := put(ctx, dir, name, e, content{data: m.Content}, nil)
	if err == nil && e.IsDir() {
		err = setDirectory(dir, name, e)
	}
	return err
}
