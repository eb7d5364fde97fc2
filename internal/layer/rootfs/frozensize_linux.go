package rootfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
func (w *Work) ownSize(ctx context.Context, p *checkpoint.Part, name string) (int64, error) {
	return p.Measured(name, func() (int64, error) {
		if _, err := os.Lstat(filepath.Join(p.Dir, name)); errors.Is(err, fs.ErrNotExist) {
			return 0, nil
		}
		usage, err := state.Meter{Map: w.root.config.IDs, Upper: true}.Measure(ctx, filepath.Join(p.Dir, name))
		return usage.Bytes, err
	})
}

// shownSize returns the disk space of the files that one overlay's layers in parts show together.
func (w *Work) shownSize(ctx context.Context, parts []*checkpoint.Part, name string) (int64, error) {
	if len(parts) == 0 {
		return 0, nil
	}
	// Whatever is merged beneath a part, it always lies over the same files.
	top, below := parts[len(parts)-1], parts[:len(parts)-1]
	return top.Measured("shown "+name, func() (int64, error) {
		own, errOwn := w.ownSize(ctx, top, name)
		beneath, errBeneath := w.shownSize(ctx, below, name)
		return own + w.unhidden(ctx, beneath, filepath.Join(top.Dir, name), below, name), cmp.Or(errOwn, errBeneath, ctx.Err())
	})
}

// unhidden returns shown, the shownSize of parts, less what the layer in upper hides. A failure
// can only make it too large.
func (w *Work) unhidden(ctx context.Context, shown int64, upper string, parts []*checkpoint.Part, name string) int64 {
	if shown == 0 {
		return 0
	}
	return max(0, shown-layers.Hidden(ctx, w.root.config.IDs, state.EntryCost, upper, layersOf(parts, name)))
}

// frozenSize measures the frozen layers of some overlays, and returns a function that tells how
// much of them still shows.
func (f *Files) frozenSize(ctx context.Context, names ...string) (func(context.Context) int64, error) {
	frozen, live := f.parts(checkpoint.Layers), f.liveDir()
	shown := make([]int64, len(names))
	for i, name := range names {
		var err error
		if shown[i], err = f.shownSize(ctx, frozen, name); err != nil {
			return nil, fmt.Errorf("count a checkpoint's files towards the disk limit: %w", err)
		}
	}
	return func(ctx context.Context) (size int64) {
		for i, name := range names {
			size += f.unhidden(ctx, shown[i], filepath.Join(live, name), frozen, name)
		}
		return size
	}, nil
}

// wasteful reports whether merging parts, which lie over below, would free more disk space than
// the session may use. It says so too if it cannot tell.
func (w *Work) wasteful(ctx context.Context, below, parts []*checkpoint.Part) bool {
	room := w.root.config.Spec.DiskLimit
	if room == 0 || len(parts) < 2 {
		return false
	}
	for _, name := range w.uppers() {
		// What a merge keeps is at most all that shows.
		shown, err := w.shownSize(ctx, slices.Concat(below, parts), name)
		room += shown
		for _, p := range parts {
			own, errOwn := w.ownSize(ctx, p, name)
			room, err = room-own, cmp.Or(err, errOwn)
		}
		if err != nil {
			return true
		}
	}
	return room < 0
}
