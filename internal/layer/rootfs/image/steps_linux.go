package image

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/flock"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// stepName is a file in a stored image that is only a step of a build, and so is not listed.
const stepName = "step"

// built returns a stored image that nothing could fetch again.
func (s *Store) built(digest string) Image {
	return Stored(s.Dir(digest), func(context.Context) error { return errors.New("it was pruned; build it again") })
}

// Built reports whether the image is one that a build has stored.
func (im Image) Built() bool {
	m, err := readManifest(im.path)
	return err == nil && m.Built
}

// Cached returns the image that a step with this key has made.
func (s *Store) Cached(ctx context.Context, key string) (Image, bool) {
	digest, err := os.Readlink(s.path("steps", sumOf(key)))
	if err != nil || !s.Has(ctx, digest) {
		return Image{}, false
	}
	touch(s.Dir(digest))
	return s.built(digest), true
}

// remember makes a stored image the result of the step with a key, unless that is empty.
func (s *Store) remember(key, digest string) (Image, error) {
	if key == "" {
		return s.built(digest), nil
	}
	link := s.path("steps", randomSum()) // which Tidy removes along with the image
	if err := os.Symlink(digest, link); err != nil {
		return Image{}, err
	}
	return s.built(digest), os.Rename(link, s.path("steps", sumOf(key)))
}

// Extend stores base with an OCI layer over it, unless that is nil, and with a new configuration,
// as the step with a key. The zero base has no files.
func (s *Store) Extend(ctx context.Context, base Image, key string, layer io.Reader, c Config) (Image, error) {
	var o *opened
	if base.path != "" {
		var err error
		if o, err = base.hold(ctx); err != nil {
			return Image{}, base.wrap(err)
		}
		defer o.release()
	}
	switch {
	case layer != nil:
		return s.extend(ctx, o, key, c, ids.Map{}, func(b *Builder) error { return b.addStream(ctx, layer, b.AddLayer) })
	case o == nil || !s.holds(o):
		return s.extend(ctx, o, key, c, ids.Map{}, func(*Builder) error { return nil })
	}
	root, err := state.At(s.Temp())
	if err != nil {
		return Image{}, err
	}
	work, err := root.New()
	if err != nil {
		return Image{}, err
	}
	defer func() { _ = state.Remove(work, ids.Map{}) }() // a later sweep tries again
	m := *o.manifest
	m.Digest, m.Config = "sha256:"+randomSum(), c
	if err := s.addImage(work, m, true); err != nil {
		return Image{}, err
	}
	return s.remember(key, m.Digest)
}

// addStream adds a layer by AddLayer or AddArchive, with the stream as its pack.
func (b *Builder) addStream(ctx context.Context, r io.Reader, add func(context.Context, io.Reader) error) error {
	pack, err := b.Begin(ctx, "")
	if err != nil {
		return err
	}
	return add(ctx, io.TeeReader(r, pack))
}

// holds reports whether an image's layers are this store's.
func (s *Store) holds(o *opened) bool {
	return o.store() != nil && o.store().dir == s.dir
}

// extend stores what fill adds over base, which may be nil.
func (s *Store) extend(ctx context.Context, base *opened, key string, c Config, m ids.Map, fill func(*Builder) error) (Image, error) {
	b, err := s.newBuilder(unlimited())
	if err != nil {
		return Image{}, err
	}
	defer b.Close()
	if base != nil {
		if err := b.startFrom(ctx, base); err != nil {
			return Image{}, err
		}
	}
	b.allowDefaults()
	if err := fill(b); err != nil {
		return Image{}, err
	}
	digest := "sha256:" + randomSum()
	if err := b.publish(ctx, digest, c, m, true); err != nil {
		return Image{}, err
	}
	return s.remember(key, digest)
}

// allowDefaults lets the default limits apply to what is added from now on.
func (b *Builder) allowDefaults() {
	b.limits = Limits{b.used.Bytes + DefaultBytes, b.used.Entries + DefaultEntries}
}

// startFrom gives a store's builder the layers of an image. Any image but the store's own is
// copied into one layer, once.
func (b *Builder) startFrom(ctx context.Context, o *opened) error {
	if b.store.holds(o) && len(o.layers) < MaxLayers {
		if err := o.readable(ctx); err != nil {
			return err
		}
		for _, l := range o.layers {
			b.push(l)
		}
		return nil
	}
	key, err := o.key(ctx)
	if err != nil {
		return err
	}
	// A saved image can claim any digest, so its path is part of the id.
	id := sumOf("copy of " + key + " at " + o.dir)
	if found, err := b.stack(ctx, id); found || err != nil {
		return err
	}
	if err := b.begin(ctx); err != nil {
		return err
	}
	b.top().ID = id
	return b.copyImage(ctx, o)
}

// Keep returns im as an image of the store that List shows.
func (s *Store) Keep(ctx context.Context, im Image) (Image, error) {
	if filepath.Dir(im.path) != s.path("images") {
		c, err := im.Config(ctx)
		if err == nil {
			im, err = s.Extend(ctx, im, "", nil, c)
		}
		if err != nil {
			return Image{}, err
		}
	}
	if err := os.Remove(filepath.Join(im.path, stepName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Image{}, err
	}
	return im, nil
}

// Tag makes a registry reference, in its full form, lead to im on a platform.
func (s *Store) Tag(ctx context.Context, im Image, ref, platform string) error {
	im, err := s.Keep(ctx, im)
	if err != nil {
		return err
	}
	return s.Record(Name{Ref: ref, Platform: platform, Digest: "sha256:" + filepath.Base(im.path)})
}

// CacheDir returns a directory that lasts from one build to the next, until it is pruned. Others
// who ask for the same id wait until release.
func (s *Store) CacheDir(ctx context.Context, id string) (dir string, release func(), err error) {
	if err := s.upgrade(); err != nil {
		return "", nil, err
	}
	// The lock is on the parent, whose mode and owner no command can change.
	parent := s.path("caches", sumOf(id))
	for {
		if err := os.Mkdir(parent, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return "", nil, err
		}
		held, err := flock.WaitPath(ctx, parent, unix.O_DIRECTORY, flock.Exclusive)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return "", nil, err
		}
		dir = filepath.Join(parent, "files")
		if err = os.Mkdir(dir, 0o755); err == nil {
			err = os.Chmod(dir, 0o755)
		} else if errors.Is(err, fs.ErrExist) {
			err = nil
		}
		if err := cmp.Or(err, os.Chtimes(parent, time.Time{}, time.Now())); err != nil {
			held.Release()
			return "", nil, err
		}
		return dir, held.Release, nil
	}
}
