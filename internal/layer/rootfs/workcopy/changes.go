package workcopy

import (
	"context"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
	"github.com/sandbox/sandbox/internal/layer/rootfs/snapshot"
	"github.com/sandbox/sandbox/internal/sys/nofollow"
)

// Changes returns how the workspace's copy differs from its baseline.
func (c *Copy) Changes(ctx context.Context, skipIgnored bool) (*changes.Set, error) {
	if err := c.lock(ctx); err != nil {
		return nil, err
	}
	defer c.unlock()
	t, err := nofollow.Open(c.Dir(), nofollow.Read)
	if err != nil {
		return nil, err
	}
	defer t.Close()
	originals := c.stack.Reader()
	defer originals.Close()
	var sources []*changes.Source
	for _, s := range c.config.Sources {
		f := finder{dir: &c.dir, tree: t, top: s.Name, base: c.ledgers[s.Name].Baseline, found: map[string]bool{}}
		if err := f.find(ctx); err != nil {
			return nil, err
		}
		source := &changes.Source{Lower: s.Dir, Map: c.config.IDs, Temp: c.config.StateDir, Ledger: c.ledgers[s.Name], Portable: c.config.Portable}
		if len(sources) == 0 {
			source.Target, source.SkipIgnored = s.Dir, skipIgnored
		}
		source.Hidden = slices.Concat(s.Hidden, f.standIns)
		source.Copy = &changes.Copy{
			Paths: f.paths, Original: originals.Open,
			Look: f.look,
		}
		sources = append(sources, source)
	}
	if len(sources) > 1 {
		sources[0].Git = sources[1]
	}
	return changes.Compare(ctx, *sources[0])
}

// finder lists the paths at which one source's copy may differ from its baseline. It reads
// a file only if its status cannot tell.
type finder struct {
	dir  *snapshot.Dir
	tree *nofollow.Tree
	top  string
	base *baseline.Baseline

	found    map[string]bool // the paths that the copy has
	paths    []string
	standIns []string // patterns
}

func (f *finder) find(ctx context.Context) error {
	err := f.tree.Walk(ctx, f.top, func(full string, info fs.FileInfo) (bool, error) {
		name, now := strings.TrimPrefix(full, f.top+"/"), snapshot.Outline(info)
		if !now.Exists() || path.Base(name) == baseline.Draft {
			return false, nil
		}
		f.found[name] = true
		base, _ := f.base.Lookup(name)
		isFile := info.Mode().IsRegular()
		if now.IsBlob() && now.Mode == base.Mode && (now.Size == base.Size || !isFile) {
			var err error
			if now, err = f.dir.Describe(ctx, f.tree, full, info); err != nil {
				return false, err
			}
		}
		if now.State != base.State {
			f.paths = append(f.paths, name)
		}
		return now.IsDir(), nil
	})
	f.findDeleted(".")
	return err
}

// look goes by the walk, since a file system that ignores case would find a file under its
// old spelling too.
func (f *finder) look(name string) (nofollow.File, error) {
	if name != "." && !f.found[name] {
		return nofollow.File{}, nil
	}
	return f.tree.Look(path.Join(f.top, name))
}

func (f *finder) findDeleted(dir string) {
	for name, r := range f.base.In(dir, baseline.Record.Exists) {
		name = path.Join(dir, name)
		if !f.found[name] {
			f.paths = append(f.paths, name)
		}
		if r.Stamp == standIn {
			f.standIns = append(f.standIns, glob.Escape(name))
		}
		if r.IsDir() {
			f.findDeleted(name)
		}
	}
}
