package image

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
)

// Each lower directory adds to the time of every start, so in an image of over manyLayers,
// neighbours that are small are copied into one. A run ends at each multiple of runLength, so
// that the images built on this one share the copy.
const (
	manyLayers   = 16
	runLength    = 8
	smallBytes   = 2 << 20
	smallEntries = 500
)

// An overlay's layers have to fit in one page of mount options, beside those of checkpoints. If
// over maxLowers are left, the lowest layers are copied into one, in multiples of mergeStep.
const (
	maxLowers = 48
	mergeStep = 4 * runLength
)

// span is the layers from one position up to another, which it leaves out.
type span struct{ from, to int }

// spans divides the layers, each of which has a tree, among an overlay's lower directories.
func (o *opened) spans() []span {
	small := func(i int) bool {
		l := o.layers[i]
		whole := i/runLength < len(o.layers)/runLength
		return len(o.layers) > manyLayers && whole && l.facts.Bytes <= smallBytes && l.facts.Entries <= smallEntries && len(l.homes()) > 0
	}
	over := func(bottom int) []span {
		all := []span{{0, bottom}}
		for i := bottom; i < len(o.layers); i++ {
			if i > bottom && i%runLength > 0 && small(i-1) && small(i) {
				all[len(all)-1].to++
			} else {
				all = append(all, span{i, i + 1})
			}
		}
		return all
	}
	bottom := 1
	for i, l := range o.layers {
		if l.facts.Unstackable {
			bottom = i + 1
		}
	}
	if all := over(bottom); len(all) <= maxLowers {
		return all
	}
	return over(max(bottom, (len(o.layers)-1)/mergeStep*mergeStep))
}

// lowers returns the layers to mount, bottom first.
func (o *opened) lowers(ctx context.Context, m ids.Map) (all []*layer, err error) {
	for _, s := range o.spans() {
		l := o.layers[s.from]
		if s.to-s.from > 1 {
			if l, err = o.merge(ctx, s, "/", m); err != nil {
				return nil, err
			}
		}
		if l.facts.Unstackable {
			l, err = o.merge(ctx, span{0, s.to}, "/", m)
			if all = nil; err != nil {
				return nil, err
			}
		}
		all = append(all, l)
	}
	return all, nil
}

// merge returns a layer whose tree stands for several. If those start at the bottom, it has only
// what they show at a resolved path.
func (o *opened) merge(ctx context.Context, s span, at string, m ids.Map) (*layer, error) {
	top := o.layers[s.to-1]
	merged := &layer{dir: top.dir, shared: top.shared}
	name := fmt.Sprintf("%s%d-%.8x-%s", mergedPrefix, s.from, sha256.Sum256([]byte(at)), mapName(m))
	if merged.find(ctx, name, m) {
		return merged, nil
	}
	from, below := newTree(o.sources()[:s.to]...), newTree(o.sources()[:s.from]...)
	defer from.Close()
	defer below.Close()
	err := o.makeTree(ctx, merged, treeJob{merged.homes(), name, m, below, func(b *Builder) error {
		if s.from > 0 {
			return b.copyLayers(ctx, from, s)
		}
		if err := from.load(ctx); err != nil {
			return err
		}
		return b.copyTree(ctx, from, at)
	}})
	if err != nil {
		return nil, fmt.Errorf("merge its layers: %w", err)
	}
	return merged, nil
}

// copyLayers applies some layers of another tree, one after the other.
func (b *Builder) copyLayers(ctx context.Context, from *Tree, s span) error {
	for i := s.from; i < s.to; i++ {
		err := from.sources[i].records(ctx, b.applier(ctx, func(h *tar.Header) (*os.File, error) {
			return from.content(child{layer: int32(i + 1)}, h.Name)
		}))
		if err != nil {
			return err
		}
	}
	return nil
}

// applier returns a function that applies the records of one index, in order. open returns the
// content of a regular file.
func (b *Builder) applier(ctx context.Context, open func(*tar.Header) (*os.File, error)) func(int, *record) error {
	var names trail
	var paths []string
	return func(_ int, r *record) (err error) {
		h := r.header(names.path(r))
		paths = append(paths, h.Name)
		var content *os.File
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case r.kind() == unix.S_IFCHR:
			return b.remove(h.Name)
		case r.twin > 0:
			h.Typeflag, h.Linkname, h.Size = tar.TypeLink, paths[r.twin-1], 0
		case h.Typeflag == tar.TypeReg:
			if content, err = open(h); err != nil {
				return entryError(h.Name, err)
			}
			defer content.Close()
		}
		return entryError(h.Name, b.add(ctx, h, content, 0))
	}
}
