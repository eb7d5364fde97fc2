package rootfs

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/layers"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// A limit on disk covers the files that a session has now, in whichever layer they lie. Each
// frozen layer is measured once, so the cost of a count still follows the upper directory.

// ownSize returns the disk space of one overlay's layer in a part.
func (w *Work) ownSize(ctx context.Context, p *checkpoint.Part, name string) int64 {
	size, _ := p.Measured(name, func() (int64, error) { // after a failure it is a lower bound
		if _, err := os.Lstat(filepath.Join(p.Dir, name)); errors.Is(err, fs.ErrNotExist) {
			return 0, nil
		}
		usage, err := state.Meter{Map: w.root.config.IDs, Upper: true}.Measure(ctx, filepath.Join(p.Dir, name))
		return usage.Bytes, err
	})
	return size
}

// shownSize returns the disk space of the files that one overlay's layers in parts show together.
func (w *Work) shownSize(ctx context.Context, parts []*checkpoint.Part, name string) int64 {
	if len(parts) == 0 {
		return 0
	}
	// Whatever is merged beneath a part, it always lies over the same files.
	top, below := parts[len(parts)-1], parts[:len(parts)-1]
	size, _ := top.Measured("shown "+name, func() (int64, error) {
		return w.ownSize(ctx, top, name) + w.shownBeneath(ctx, filepath.Join(top.Dir, name), below, name), ctx.Err()
	})
	return size
}

// shownBeneath is shownSize, less what the layer in upper hides.
func (w *Work) shownBeneath(ctx context.Context, upper string, parts []*checkpoint.Part, name string) int64 {
	size := w.shownSize(ctx, parts, name)
	if size == 0 {
		return 0
	}
	return max(0, size-layers.Hidden(ctx, w.root.config.IDs, state.EntryCost, upper, layersOf(parts, name)))
}

// frozenSize returns a function that measures what the frozen layers still show of some overlays.
func (f *Files) frozenSize(names ...string) func(context.Context) int64 {
	frozen, live := f.parts(checkpoint.Layers), f.liveDir()
	return func(ctx context.Context) (size int64) {
		for _, name := range names {
			size += f.shownBeneath(ctx, filepath.Join(live, name), frozen, name)
		}
		return size
	}
}

// wasteful reports whether merging parts, which lie over below, would free more disk space than
// the session may use.
func (w *Work) wasteful(ctx context.Context, below, parts []*checkpoint.Part) bool {
	room := w.root.config.Spec.DiskLimit
	if room == 0 || len(parts) < 2 {
		return false
	}
	for _, name := range w.uppers() {
		// What a merge keeps is at most all that shows.
		room += w.shownSize(ctx, slices.Concat(below, parts), name)
		for _, p := range parts {
			room -= w.ownSize(ctx, p, name)
		}
	}
	return room < 0
}
