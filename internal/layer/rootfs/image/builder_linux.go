package image

import (
	"archive/tar"
	"cmp"
	"context"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// Builder writes new layers over existing ones, from tar entries. Every file stays writable and
// owned by the caller until its layer is sealed.
type Builder struct {
	*Tree
	work   string // the state directory that holds the image directory
	limits Limits
	used   totals
	notes  int      // see maxNotes
	layers []*layer // bottom first
	m      ids.Map  // set by sealTree

	store   *Store // nil unless the image is for one
	claimed bool   // see Reuse
	cleanup []func()

	// These describe the layer that is being written, if rootFD is open.
	layer    int32
	rootFD   int
	hiding   map[string]bool  // the directories in which it has removed inherited names
	copies   map[*node]string // see copyUp
	textACLs []textACL

	// The last directory that open returned. It is cached because archives list a
	// directory's files together.
	openPath string
	openFD   int
}

// draft is the part of a new layer that is in memory.
type draft struct {
	before      totals // what the builder had used
	pack        *Pack  // nil if the builder is to write the pack, or there is to be none
	records     []record
	unstackable bool
	packless    bool
}

// NewBuilder starts an image in a new state directory beneath base. The caller
// must Close it.
func NewBuilder(base string, limits Limits) (*Builder, error) {
	root, err := state.At(base)
	if err != nil {
		return nil, err
	}
	b := &Builder{Tree: newTree(), rootFD: -1, openFD: -1}
	b.limits = Limits{cmp.Or(limits.Bytes, DefaultBytes), cmp.Or(limits.Entries, DefaultEntries)}
	b.work, err = root.New()
	if err != nil {
		return nil, err
	}
	// The image's files would inherit the ACL of the directory that it is written in.
	_ = unix.Removexattr(b.work, aclPrefix+"default")
	if err := os.MkdirAll(filepath.Join(b.dir(), layersName), 0o700); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Builder) dir() string { return filepath.Join(b.work, "image") }

func (b *Builder) top() *layer { return b.layers[len(b.layers)-1] }

// Close removes whatever was not published.
func (b *Builder) Close() {
	b.closeLayer()
	b.Tree.Close()
	_ = state.Remove(b.work, b.m) // a later sweep tries again
	for _, undo := range b.cleanup {
		undo()
	}
	b.cleanup = nil
}

func (b *Builder) closeLayer() {
	b.forget()
	if b.rootFD >= 0 {
		unix.Close(b.rootFD)
		b.rootFD = -1
		if pack := b.top().draft.pack; pack != nil {
			pack.file.Close()
		}
	}
}

// nextDir is the directory of the next layer, within the image's.
func (b *Builder) nextDir() string {
	return filepath.Join(b.dir(), layersName, strconv.Itoa(len(b.layers)))
}

// push lays a layer that has a tree over those so far.
func (b *Builder) push(l *layer) {
	b.layers, b.sources = append(b.layers, l), append(b.sources, l.source())
}

// begin ends the current layer, if there is one, and starts an empty one.
func (b *Builder) begin(ctx context.Context) error {
	if err := cmp.Or(b.end(ctx), b.load(ctx)); err != nil {
		return err
	}
	l := &layer{dir: b.nextDir(), tree: filepath.Join(b.nextDir(), "tree"), draft: &draft{before: b.used}}
	top := filepath.Join(l.tree, treeName)
	if err := os.MkdirAll(top, 0o700); err != nil {
		return err
	}
	fd, err := unix.Open(top, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	b.push(l)
	b.loaded++
	b.layer, b.rootFD, b.hiding, b.copies = int32(b.loaded), fd, map[string]bool{}, map[*node]string{}
	return nil
}

// end completes the current layer's files and its pack, if a layer is being written.
func (b *Builder) end(ctx context.Context) error {
	if b.rootFD < 0 {
		return nil
	}
	defer b.closeLayer()
	if err := cmp.Or(b.relink(), b.applyTextACLs()); err != nil {
		return err
	}
	for dir := range b.hiding {
		if n, real, _ := b.findDir(dir); n != nil && real == dir && len(n.hidden) > 0 {
			if _, _, err := b.makeDirs(dir); err != nil {
				return err
			}
		}
	}
	l := b.top()
	if err := b.list(l.draft, b.root, "", 0, map[*node]int{}); err != nil {
		return err
	}
	l.totals = describe(l.draft.records).totals
	l.Cost = totals{b.used.Bytes - l.draft.before.Bytes, b.used.Entries - l.draft.before.Entries}
	if l.draft.packless {
		return nil
	}
	return b.endPack(ctx, l)
}

// list records what the current layer has in a directory, and makes its whiteouts.
func (b *Builder) list(d *draft, n *node, dir string, depth int, first map[*node]int) error {
	for _, name := range slices.Sorted(maps.Keys(n.hidden)) {
		if n.children[name].node != nil {
			continue
		}
		fd, err := b.open(dir)
		if err != nil {
			return err
		}
		// Some file systems take no whiteouts, above all an overlay, as in a container.
		d.unstackable = unix.Mknodat(fd, name, unix.S_IFCHR, 0) != nil || d.unstackable
		d.records = append(d.records, record{depth: depth, name: name, attrs: attrs{mode: unix.S_IFCHR}})
	}
	n.hidden = nil
	var names []string
	for name, c := range n.children {
		if c.layer == b.layer {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	for _, name := range names {
		c := n.children[name].node
		d.records = append(d.records, record{depth, name, first[c], c.attrs})
		if c.is(unix.S_IFDIR) {
			if err := b.list(d, c, path.Join(dir, name), depth+1, first); err != nil {
				return err
			}
		} else if first[c] == 0 {
			first[c] = len(d.records)
		}
	}
	return nil
}

// copyUp copies a file of an earlier layer, for a hard link of the current one to lead to. It
// returns the copy's path, which is beside the layer's root until the layer ends.
func (b *Builder) copyUp(ctx context.Context, c child, name string) (string, error) {
	if b.copies[c.node] != "" {
		return b.copies[c.node], nil
	}
	var content io.Reader
	if c.is(unix.S_IFREG) {
		f, err := b.content(c, name)
		if err != nil {
			return "", err
		}
		defer f.Close()
		content = f
	}
	if err := b.spend(totals{Bytes: c.size}); err != nil {
		return "", err
	}
	at := "../copy-" + strconv.Itoa(len(b.copies))
	b.copies[c.node] = at
	_, err := create(ctx, b.rootFD, at, &c.attrs, content, c.size)
	return at, err
}

// relink moves the earlier names of each copied file to the copy, so that all are still one file.
func (b *Builder) relink() error {
	if len(b.copies) == 0 {
		return nil
	}
	var visit func(n *node, dir string) error
	visit = func(n *node, dir string) error {
		for _, name := range slices.Collect(maps.Keys(n.children)) {
			var err error
			if c := n.children[name]; c.is(unix.S_IFDIR) {
				err = visit(c.node, path.Join(dir, name))
			} else if from := b.copies[c.node]; from != "" && c.layer != b.layer {
				if _, _, err = b.makeDirs(dir); err == nil {
					err = b.link(n, dir, name, c.node, from)
				}
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	err := visit(b.root, "")
	for _, at := range b.copies {
		err = cmp.Or(err, unix.Unlinkat(b.rootFD, at, 0))
	}
	return err
}

// copyTree adds what another tree has at a resolved path, with the directories above that.
func (b *Builder) copyTree(ctx context.Context, from *Tree, top string) error {
	for i, c := range top {
		if c == '/' && i > 0 {
			h, err := from.Lstat(top[:i])
			if err == nil {
				err = b.add(ctx, h, nil, 0)
			}
			if err != nil {
				return err
			}
		}
	}
	return from.Walk(ctx, top, func(h *tar.Header, content io.Reader) error {
		cost := h.Size
		var st unix.Stat_t
		if f, ok := content.(*os.File); ok && unix.Fstat(int(f.Fd()), &st) == nil {
			cost = min(cost, st.Blocks*512) // holes are neither read nor written
		}
		return entryError(h.Name, b.add(ctx, h, content, cost))
	})
}
