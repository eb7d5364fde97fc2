package image

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/flock"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

func sumOf(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func randomSum() string { return sumOf(rand.Text()) }

// readLayer describes a stored layer.
func (s *Store) readLayer(id string) (*layer, error) {
	if !isSum(id) {
		return nil, fs.ErrNotExist
	}
	dir := s.path(layersName, id)
	info, err := readJSON[layerInfo](filepath.Join(dir, layerInfoName))
	if err != nil {
		return nil, err
	}
	return &layer{layerInfo: info, dir: dir}, nil
}

// sound reports whether a stored layer has survived any crash. Its trees can be made again.
func (s *Store) sound(id string) bool {
	l, err := s.readLayer(id)
	return err == nil && hasSize(filepath.Join(l.dir, packName), l.PackBytes)
}

// holdLayer keeps a layer from being pruned until release. It returns nil unless the store is the
// caller's and has the layer.
func (s *Store) holdLayer(ctx context.Context, id string) (l *layer, release func()) {
	if !isSum(id) || !isOwnDir(s.path(layersName, id)) {
		return nil, nil
	}
	held, err := flock.WaitPath(ctx, s.path(layersName, id), unix.O_DIRECTORY, flock.Shared)
	if err != nil {
		return nil, nil
	}
	if l, err = s.readLayer(id); err != nil {
		held.Release()
		return nil, nil
	}
	return l, held.Release
}

// HasLayer reports whether Reuse is likely to find the layer with a digest.
func (s *Store) HasLayer(diff string) bool { return s.sound(s.layerWith(diff)) }

// layerWith returns the id of a layer that was unpacked from the stream with a digest.
func (s *Store) layerWith(diff string) string {
	id, _ := os.Readlink(s.path("diffs", sumOf(diff)))
	return id
}

// nextID returns the id of the next layer, if it has a digest.
func (b *Builder) nextID(diff string) string {
	switch {
	case diff == "":
		return ""
	case len(b.layers) == 0:
		return sumOf(diff)
	}
	return sumOf(b.top().ID + " " + diff)
}

// Reuse adds the layer with a digest if the store has it, and reports whether it did.
//
// At its first miss it waits for any process that is fetching the layer, and then keeps others
// waiting. So images that are pulled at once fetch their base only once.
func (b *Builder) Reuse(ctx context.Context, diff string) (bool, error) {
	found, err := b.reuse(ctx, diff)
	if found || err != nil || b.claimed {
		return found, err
	}
	release, err := b.store.Claim(ctx, Name{Ref: diff})
	if err != nil {
		return false, err
	}
	if found, err = b.reuse(ctx, diff); found {
		release()
	} else {
		b.claimed, b.cleanup = true, append(b.cleanup, release)
	}
	return found, err
}

func (b *Builder) reuse(ctx context.Context, diff string) (bool, error) {
	id := b.nextID(diff)
	if found, err := b.stack(ctx, id); found || err != nil {
		return found, err
	}
	// The same stream over other layers may give other files, but needs no download.
	twin := b.hold(ctx, b.store.layerWith(diff))
	if twin == nil || twin.Diff != diff {
		return false, nil
	}
	if err := b.begin(ctx); err != nil {
		return false, err
	}
	l := b.top()
	l.layerInfo, l.draft.packless = twin.layerInfo, true
	l.ID = id
	return true, cmp.Or(sharePack(ctx, twin, l.dir), b.replay(ctx, twin))
}

// hold returns a sound layer of the store, which stays until Close, or nil.
func (b *Builder) hold(ctx context.Context, id string) *layer {
	if !b.store.sound(id) {
		return nil
	}
	l, release := b.store.holdLayer(ctx, id)
	if l != nil {
		b.cleanup = append(b.cleanup, release)
	}
	return l
}

// stack adds a stored layer that was made over the layers so far, and reports whether there is one.
func (b *Builder) stack(ctx context.Context, id string) (bool, error) {
	l := b.hold(ctx, id)
	if l == nil {
		return false, nil
	}
	if err := b.end(ctx); err != nil {
		return false, err
	}
	if l.findAny(ctx) {
		b.push(l)
		return true, b.spend(l.Cost)
	}
	// A crash has damaged its trees. The one made here serves only this builder.
	if err := b.begin(ctx); err != nil {
		return false, err
	}
	b.top().layerInfo, b.top().draft.packless = l.layerInfo, true
	return true, cmp.Or(sharePack(ctx, l, b.top().dir), b.replay(ctx, l))
}

// publishLayer moves a new layer into the store, unless that has one with its id.
func (b *Builder) publishLayer(ctx context.Context, l *layer) error {
	s := b.store
	if err := writeJSON(filepath.Join(l.dir, layerInfoName), l.layerInfo); err != nil {
		return err
	}
	// The lock follows the directory, and keeps a prune away until an image names the layer.
	held, err := flock.WaitPath(ctx, l.dir, unix.O_DIRECTORY, flock.Shared)
	if err != nil {
		return err
	}
	b.cleanup = append(b.cleanup, held.Release)
	dest := s.path(layersName, l.ID)
	for tries := 1; ; tries++ {
		err = unix.Rename(l.dir, dest)
		if !errors.Is(err, fs.ErrExist) || tries == 3 {
			break
		}
		if b.hold(ctx, l.ID) != nil {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := s.repair(l); err == nil {
			return nil
		}
	}
	if err == nil && l.Diff != "" {
		link := s.path("diffs", sumOf(l.Diff))
		os.Remove(link)
		_ = os.Symlink(l.ID, link) // without it, the layer may be fetched again
	}
	return err
}

// repair replaces the pack of a damaged layer with that of a new one. The layer's trees stay,
// since sandboxes may be using them.
func (s *Store) repair(l *layer) error {
	for _, name := range []string{packName, layerInfoName} {
		if err := unix.Rename(filepath.Join(l.dir, name), s.path(layersName, l.ID, name)); err != nil {
			return err
		}
	}
	return nil
}

// publish stores the builder's layers, and an image of them. The zero m is as for finish.
func (b *Builder) publish(ctx context.Context, digest string, c Config, m ids.Map, step bool) error {
	result, err := b.finish(ctx, digest, c, m)
	if err != nil {
		return err
	}
	for i, l := range b.layers {
		if l.draft != nil {
			l.ID = cmp.Or(l.ID, sumOf(fmt.Sprint(digest, " ", i)))
			if err := b.publishLayer(ctx, l); err != nil {
				return err
			}
		}
		result.Layers[i] = layerInfo{ID: l.ID}
	}
	return b.store.addImage(b.work, result, step)
}

// addImage stores a manifest whose layers are held. work is a directory to write it in first.
func (s *Store) addImage(work string, m manifest, step bool) error {
	dir := filepath.Join(work, "stored")
	m.InStore, m.Built = true, step
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	err := cmp.Or(writeJSON(filepath.Join(dir, manifestName), m), os.WriteFile(filepath.Join(dir, unsyncedName), bootID(), 0o600))
	if err == nil && step {
		err = os.WriteFile(filepath.Join(dir, stepName), nil, 0o600)
	}
	if err == nil {
		err = unix.Rename(dir, s.Dir(m.Digest))
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// newBuilder starts an image for the store.
func (s *Store) newBuilder(limits Limits) (*Builder, error) {
	if err := s.upgrade(); err != nil {
		return nil, err
	}
	state.Sweep(s.Temp())
	b, err := NewBuilder(s.Temp(), limits)
	if err == nil {
		b.store = s
	}
	return b, err
}
