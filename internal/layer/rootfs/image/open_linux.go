package image

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/flock"
)

// opened is an image that is held against pruning.
type opened struct {
	dir      string // with symlinks resolved
	held     *flock.Lock
	manifest *manifest // nil for a plain directory
	layers   []*layer  // bottom first; none for a plain directory and in version 1
	cleanup  []func()
}

func (im Image) wrap(err error) error { return fmt.Errorf("image %s: %w", im.path, err) }

// hold opens the image. The caller must release it.
func (im Image) hold(ctx context.Context) (*opened, error) {
	held, err := flock.WaitPath(ctx, im.path, unix.O_DIRECTORY, flock.Shared)
	if errors.Is(err, fs.ErrNotExist) && im.refill != nil {
		err = (*im.refill)(ctx)
		if err == nil {
			held, err = flock.WaitPath(ctx, im.path, unix.O_DIRECTORY, flock.Shared)
		}
	}
	if errors.Is(err, unix.ENOTDIR) {
		return nil, errors.New("not a directory; oci.Open takes archives")
	} else if err != nil {
		return nil, err
	}
	o := &opened{held: held, cleanup: []func(){held.Release}}
	if err := o.read(ctx, im); err != nil {
		o.release()
		return nil, err
	}
	return o, nil
}

func (o *opened) read(ctx context.Context, im Image) (err error) {
	if o.dir, err = filepath.EvalSymlinks(im.path); err != nil {
		return err
	}
	o.manifest, err = readManifest(o.dir)
	switch {
	case o.dir == "/":
		return fmt.Errorf("the host's root cannot be an image; leave out %s to use the host's programs", spec.WithOverlay)
	case errors.Is(err, fs.ErrNotExist) && im.refill == nil:
		return nil
	case err != nil:
		return err
	case im.refill != nil:
		touch(o.dir)
	}
	for i, info := range o.manifest.Layers {
		l := &layer{layerInfo: info, dir: filepath.Join(o.dir, layersName, strconv.Itoa(i))}
		if o.manifest.InStore {
			// The image's lock keeps its layers too.
			if l, err = o.store().readLayer(info.ID); err != nil {
				return fmt.Errorf("layer %d: %w; prune the store", i+1, err)
			}
		} else if filepath.IsAbs(info.Store) {
			if shared, release := (&Store{dir: info.Store}).holdLayer(ctx, info.ID); shared != nil {
				l.shared, o.cleanup = shared.dir, append(o.cleanup, release)
			}
		}
		o.layers = append(o.layers, l)
	}
	return nil
}

// store returns the store that holds the image, or nil if the image has its own layers.
func (o *opened) store() *Store {
	if o.manifest == nil || !o.manifest.InStore {
		return nil
	}
	return &Store{dir: filepath.Dir(filepath.Dir(o.dir))}
}

func (o *opened) release() {
	for _, undo := range slices.Backward(o.cleanup) {
		undo()
	}
	o.cleanup = nil
}

// sources returns the image's layers, each of which must have a tree.
func (o *opened) sources() (all []source) {
	switch {
	case o.manifest == nil:
		return []source{{dir: o.dir}}
	case len(o.layers) == 0:
		return []source{{dir: filepath.Join(o.dir, treeName), owners: filepath.Join(o.dir, ownersName)}}
	}
	for _, l := range o.layers {
		all = append(all, l.source())
	}
	return all
}

// readable gives each layer that has no tree one with any owners.
func (o *opened) readable(ctx context.Context) error {
	missing := false
	for _, l := range o.layers {
		missing = l.tree == "" && !l.findAny(ctx) || missing
	}
	if !missing {
		return nil
	}
	return o.unpackMissing(ctx, mapFor(User{}))
}

// tree returns the image's tree, which the caller must close.
func (o *opened) tree(ctx context.Context) (*Tree, error) {
	if err := o.readable(ctx); err != nil {
		return nil, err
	}
	t := newTree(o.sources()...)
	return t, t.load(ctx)
}

// key returns a string that changes whenever the image does.
func (o *opened) key(ctx context.Context) (string, error) {
	if o.manifest != nil && o.manifest.Digest != "" {
		return o.manifest.Digest, nil
	}
	return o.sources()[0].fingerprint(ctx)
}

// Key returns a string that changes whenever the tree does. It is Digest if there is
// one. For a plain directory it is computed by walking the tree.
func (l *Lease) Key(ctx context.Context) (string, error) { return l.image.key(ctx) }

// ID is like Lease.Key, and stands for the configuration too.
func (im Image) ID(ctx context.Context) (string, error) {
	if im.path == "" {
		return "scratch", nil
	}
	if m, err := readManifest(im.path); err == nil && m.Digest != "" {
		return m.Digest, nil
	}
	o, err := im.hold(ctx)
	if err != nil {
		return "", im.wrap(err)
	}
	defer o.release()
	return o.key(ctx)
}

// Config returns the image's configuration, which is empty for a plain directory and the zero Image.
func (im Image) Config(ctx context.Context) (Config, error) {
	if im.path == "" {
		return Config{}, nil
	}
	if m, err := readManifest(im.path); err == nil {
		return m.Config, nil
	}
	o, err := im.hold(ctx)
	if err != nil {
		return Config{}, im.wrap(err)
	}
	defer o.release()
	if o.manifest == nil {
		return Config{}, nil
	}
	return o.manifest.Config, nil
}

// touch records that the image was used, for Prune. It writes at most once a minute, to
// keep disk writes out of the start of most sandboxes.
func touch(dir string) {
	name := filepath.Join(dir, manifestName)
	if info, err := os.Stat(name); err == nil && time.Since(info.ModTime()) > time.Minute {
		_ = os.Chtimes(name, time.Time{}, time.Now())
	}
}
