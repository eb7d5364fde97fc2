package rootfs

import (
	"context"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/layers"
)

// Each layer slows down a mount and every look-up, so a session with more than deepEnough
// merges some. Merging copies them, since earlier checkpoints still use the originals. It
// therefore picks the smallest neighbours, and a large layer is rarely copied again.
const (
	deepEnough  = 12
	shortestRun = 4
	smallLayer  = 32 << 10
)

// compact returns fewer layers that show the same files, each with a hold for the caller. It
// returns nil if there is no need, or if it fails, in which case the next call tries again.
// parts lie over those of below.
func (w *Work) compact(ctx context.Context, below, parts []*checkpoint.Part) []*checkpoint.Part {
	var start, end int
	if w.wasteful(ctx, below, parts) {
		end = len(parts)
	} else if len(parts) > deepEnough {
		start, end = w.smallRun(ctx, parts)
	}
	if end == 0 {
		return nil
	}
	merged, err := w.store.NewPart()
	if err != nil {
		return nil
	}
	defer checkpoint.Release(merged) //nolint:errcheck // what is left goes with the store
	if err := w.merge(ctx, merged, parts[start:end]); err != nil {
		return nil
	}
	parts = slices.Concat(parts[:start], []*checkpoint.Part{merged}, parts[end:])
	for _, p := range parts {
		p.Hold()
	}
	return parts
}

// smallRun returns the longest run of neighbours under the lowest size at which there is a
// run worth merging, or zeros.
func (w *Work) smallRun(ctx context.Context, parts []*checkpoint.Part) (start, end int) {
	small := make([]bool, len(parts))
	for limit := int64(smallLayer); limit < 1<<50 && ctx.Err() == nil; limit *= 2 {
		from := 0
		for i, p := range parts {
			small[i] = small[i] || layers.Smaller(ctx, p.Dir, w.root.config.IDs, limit)
			if !small[i] {
				from = i + 1
			} else if i+1-from >= max(shortestRun, end-start) {
				start, end = from, i+1
			}
		}
		if end > 0 {
			break
		}
	}
	return start, end
}

func (w *Work) merge(ctx context.Context, into *checkpoint.Part, parts []*checkpoint.Part) error {
	for _, journal := range checkpoint.Journals(parts) {
		if _, err := baseline.Append(filepath.Join(into.Dir, baseline.Journal), journal, 0); err != nil {
			return err
		}
	}
	copier := layers.Copier{Map: w.root.config.IDs, Skip: func(name string, _ *unix.Stat_t) bool { return name == baseline.Journal }}
	return copier.Merge(ctx, into.Dir, topFirst(parts)...)
}
