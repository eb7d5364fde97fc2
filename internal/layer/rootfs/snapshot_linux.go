package rootfs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/layers"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/layer/rootfs/truststore"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// snapshots are the checkpoints' copies of one sandbox's upper directories. Those cannot be
// frozen while processes use them.
type snapshots struct {
	parts   []*checkpoint.Part // oldest first; together they show what the upper directories did
	seen    map[string]*layers.Seen
	journal int64 // how much of the live journal they hold
	// revision is that of the baseline in their journals.
	revision int
	// hidden has the workspace's paths at which they hide an older snapshot's file, and with
	// that the host's.
	hidden map[string]bool
}

// Snapshot takes a checkpoint by copying what has changed since the last one. The caller has
// paused the sandbox's processes.
func (f *Files) Snapshot(ctx context.Context, open Opener) (*checkpoint.Checkpoint, error) {
	if err := f.canLayer(); err != nil {
		return nil, err
	}
	if err := f.needStore(); err != nil {
		return nil, err
	}
	frozen := f.parts(checkpoint.Layers)
	if !f.Freezes() {
		return f.checkpointOf(ctx, frozen, nil)
	}
	if len(frozen)+len(f.snapshots.parts) >= mounts.MaxFrozen {
		return nil, errTooManyLayers
	}
	part, err := f.store.NewPart()
	if err != nil {
		return nil, err
	}
	next := snapshots{parts: append(slices.Clone(f.snapshots.parts), part), hidden: map[string]bool{}}
	maps.Copy(next.hidden, f.snapshots.hidden)
	var base *baseline.Baseline
	err = f.recordThen(ctx, func() (err error) {
		if next.seen, err = f.snapshotUppers(ctx, part.Dir, open, next.hidden); err != nil {
			return err
		}
		next.revision = f.ledger.Baseline.Revision()
		base = f.ledger.Baseline.Fork()
		return f.ledger.Baseline.AtRest(func() (err error) {
			from, to := filepath.Join(f.liveDir(), baseline.Journal), filepath.Join(part.Dir, baseline.Journal)
			next.journal, err = baseline.Append(to, from, f.snapshots.journal)
			return err
		})
	})
	if err != nil {
		return nil, errors.Join(err, checkpoint.Release(part))
	}
	if f.showsAny(base, next.hidden) {
		// No layer can undo a whiteout, so the snapshots start over.
		if err := errors.Join(checkpoint.Release(part), f.DropSnapshots()); err != nil {
			return nil, err
		}
		return f.Snapshot(ctx, open)
	}
	if merged := f.compact(ctx, frozen, next.parts); merged != nil {
		_ = checkpoint.Release(next.parts...) // what is left goes with the store
		next.parts = merged
	}
	f.snapshots = next
	return f.checkpointOf(ctx, slices.Concat(frozen, next.parts), base)
}

// showsAny reports whether a Sync has let commands see a file of the host's at or beneath one
// of the paths. A checkpoint that hid it would hold its deletion.
func (f *Files) showsAny(base *baseline.Baseline, paths map[string]bool) bool {
	var recorded []string
	for name := range paths {
		if r, _ := base.Own(name); r.Exists() {
			recorded = append(recorded, name)
		}
	}
	if len(recorded) == 0 || !f.Syncs() {
		return false
	}
	agent := owner.New(f.root.config.IDs)
	defer agent.Close()
	upper, err := layers.Open(agent, filepath.Join(f.liveDir(), state.WorkspaceUpper))
	if err != nil {
		return true
	}
	defer upper.Close()
	for i := 0; i < len(recorded); i++ {
		if upper.Transparent(recorded[i]) {
			return true
		}
		for name := range base.In(recorded[i], baseline.Record.Exists) {
			recorded = append(recorded, recorded[i]+"/"+name)
		}
	}
	return false
}

// DropSnapshots lets go of the snapshots.
func (f *Files) DropSnapshots() error {
	parts := f.snapshots.parts
	f.snapshots = snapshots{}
	return checkpoint.Release(parts...)
}

// snapshotUppers writes to dst as layers.Copier.Snapshot does, so dst may be empty.
func (f *Files) snapshotUppers(ctx context.Context, dst string, open Opener, hidden map[string]bool) (seen map[string]*layers.Seen, err error) {
	seen = map[string]*layers.Seen{}
	if !f.layered {
		if seen, err = f.snapshotMemory(ctx, dst, open, f.snapshots.seen); err != nil {
			return nil, err
		}
	}
	copier := layers.Copier{Map: f.root.config.IDs, Hid: func(name string) {
		if rest, ok := strings.CutPrefix(name, state.WorkspaceUpper+"/"); ok && dst != "" {
			hidden[rest] = true
		}
	}}
	for _, name := range f.uppers() {
		if seen[name], err = copier.Snapshot(ctx, dst, name, filepath.Join(f.liveDir(), name), f.snapshots.seen[name]); err != nil {
			return nil, err
		}
	}
	if dst != "" {
		truststore.Strip(filepath.Join(dst, state.RootUpper))
	}
	return seen, nil
}

// snapshotMemory copies the private directories that are still in memory to a layer in dst.
func (f *Files) snapshotMemory(ctx context.Context, dst string, open Opener, last map[string]*layers.Seen) (map[string]*layers.Seen, error) {
	seen, layer := map[string]*layers.Seen{}, ""
	if dst != "" {
		layer = filepath.Join(dst, state.PrivateUpper)
		if err := cmp.Or(os.Mkdir(layer, 0o700), os.Chmod(layer, 0o755)); err != nil {
			return nil, err
		}
		defer unix.Rmdir(layer) //nolint:errcheck // succeeds only if the layer is empty
	}
	for _, n := range f.inMemory() {
		name := mounts.PrivateName(n)
		dir, err := f.openMount(ctx, open, n.Path)
		if n.Optional && errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		defer dir.Close()
		var top unix.Stat_t
		if err := unix.Fstat(int(dir.Fd()), &top); err != nil {
			return nil, err
		}
		src := fdPath(dir)
		copier := layers.Copier{Map: f.root.config.IDs, InMemory: true, Skip: func(entry string, st *unix.Stat_t) bool {
			rest := entry[len(name):]
			return st.Dev != top.Dev || f.setUpMade(n.Path+rest, src+rest, st)
		}}
		if seen[name], err = copier.Snapshot(ctx, layer, name, src, last[name]); err != nil {
			return nil, err
		}
	}
	return seen, nil
}

// inMemory returns the private directories that checkpoints hold, unless they are on disk by now.
func (f *Files) inMemory() []*view.Node {
	if f.layered {
		return nil
	}
	return slices.DeleteFunc(f.Policy.Base(), func(n *view.Node) bool { return !checkpointed(n) || f.View.Cover(n.Path) != n })
}

func fdPath(f *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(f.Fd())) }

// setUpMade reports whether an entry of a private directory is one that every sandbox gets
// anew: a mount, or a symlink or a generated file that no command has changed.
func (f *Files) setUpMade(inside, outside string, st *unix.Stat_t) bool {
	n := f.View.Cover(inside)
	switch {
	case n == nil || n.Path != inside:
		return false
	case n.Kind == view.Symlink:
		target, err := os.Readlink(outside)
		return err == nil && target == n.Source
	case n.Kind == view.File:
		if st.Mode&unix.S_IFMT != unix.S_IFREG || st.Size != int64(len(n.Content)) {
			return false
		}
		file, err := os.OpenFile(outside, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
		if err != nil {
			return false
		}
		defer file.Close()
		content, _ := io.ReadAll(io.LimitReader(file, st.Size))
		return bytes.Equal(content, n.Content)
	}
	return n.Kind != view.Guard && n.Kind != view.Dir
}
