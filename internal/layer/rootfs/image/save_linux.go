package image

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// Save makes a new image of the lease's, with uppers applied in order as one more layer. A saved
// image cannot be opened until it is complete, and needs nothing outside its directory.
func Save(ctx context.Context, to Destination, l *Lease, uppers []Upper) (Image, error) {
	o, c := l.image, to.configure(l.Config)
	addUppers := func(b *Builder) error {
		b.allowDefaults()
		for _, u := range uppers {
			if err := b.addUpper(ctx, l, u); err != nil {
				return err
			}
		}
		return nil
	}
	addLayer := func(b *Builder) error {
		if err := b.begin(ctx); err != nil {
			return err
		}
		return addUppers(b)
	}
	switch {
	case to.Store != nil:
		return to.Store.extend(ctx, o, to.Key, c, l.Map, addLayer)
	case to.Tar != nil:
		return Image{}, export(ctx, to, o, addLayer)
	}
	return save(ctx, to.Dir, c, l.Map, func(b *Builder) error {
		b.limits = unlimited()
		if len(o.layers) > 0 && len(o.layers) < MaxLayers {
			if err := b.shareLayers(ctx, o); err != nil {
				return err
			}
			return addLayer(b)
		}
		// There is no pack to share, so the new layer holds everything.
		if len(o.layers) == 0 {
			if err := b.checkOutside(o.sources()[0].dir); err != nil {
				return err
			}
		}
		if err := b.begin(ctx); err != nil {
			return err
		}
		if err := b.copyImage(ctx, o); err != nil {
			return err
		}
		return addUppers(b)
	})
}

// shareLayers gives a saved image the packs of its base.
func (b *Builder) shareLayers(ctx context.Context, o *opened) error {
	for i, l := range o.layers {
		if err := sharePack(ctx, l, b.nextDir()); err != nil {
			return fmt.Errorf("layer %d of %d: %w", i+1, len(o.layers), err)
		}
		// Only a store's trees are borrowed, because only a prune heeds the locks on them.
		shared := *l
		if s := o.store(); s != nil {
			shared.Store = s.dir
		}
		b.push(&shared)
	}
	return nil
}

// export writes the tree that fill makes of an image as a tar stream.
func export(ctx context.Context, to Destination, o *opened, fill func(*Builder) error) error {
	b, err := NewBuilder(to.Dir, unlimited())
	if err != nil {
		return err
	}
	defer b.Close()
	b.sources = o.sources()
	if err := fill(b); err != nil {
		return err
	}
	return b.writeTar(ctx, to.Tar)
}

// checkOutside keeps a tree from being copied into itself.
func (b *Builder) checkOutside(tree string) error {
	if tree != "" && pathname.Within(b.work, tree) {
		return errors.New("it lies inside the image")
	}
	return nil
}

// usedInPlace returns the directory that ref names, with symlinks resolved, if it is a
// plain root directory, whose files a sandbox reads directly. Otherwise it returns "".
func usedInPlace(ref string) string {
	for _, marker := range []string{manifestName, "oci-layout"} {
		if _, err := os.Lstat(filepath.Join(ref, marker)); err == nil {
			return ""
		}
	}
	tree, _ := filepath.EvalSymlinks(Dir(ref).path)
	return tree
}

// SaveArchive is like Save, for a whole tree that arrives as an untrusted tar stream. It
// reads no further than the archive's end marker.
func SaveArchive(ctx context.Context, to Destination, r io.Reader, c Config) (Image, error) {
	fill := func(b *Builder) error { return b.addStream(ctx, r, b.AddArchive) }
	if to.Store != nil {
		return to.Store.extend(ctx, nil, to.Key, to.configure(c), ids.Map{}, fill)
	}
	return save(ctx, to.Dir, to.configure(c), ids.Map{}, fill)
}

// CheckSave returns the error with which a save to dir would fail, as far as
// that can be known without the files. It builds a tiny image there and removes
// it again, along with any parent directory that it had to make. from is the
// reference of the image that will be saved, and may be empty.
func CheckSave(dir, from string) error {
	ctx := context.Background()
	_, err := withTarget(ctx, dir, func(t *target) error {
		if err := t.checkOutside(usedInPlace(from)); err != nil {
			return err
		}
		if err := t.begin(ctx); err != nil {
			return err
		}
		for _, h := range []tar.Header{
			{Typeflag: tar.TypeReg, Name: "file", Mode: 0o644, Size: 1},
			{Typeflag: tar.TypeSymlink, Name: "symlink", Linkname: "file"},
		} {
			if err := t.add(ctx, &h, strings.NewReader("1"), h.Size); err != nil {
				return fmt.Errorf("cannot write a %s there: %w", h.Name, err)
			}
		}
		return t.seal(ctx, "", Config{}, ids.Map{})
	})
	return err
}

func save(ctx context.Context, dir string, c Config, m ids.Map, fill func(*Builder) error) (Image, error) {
	return withTarget(ctx, dir, func(t *target) error {
		if err := fill(t.Builder); err != nil {
			return err
		}
		if err := t.seal(ctx, "saved:"+randomSum(), c, m); err != nil {
			return err
		}
		return t.commit(ctx)
	})
}

func withTarget(ctx context.Context, dir string, write func(*target) error) (Image, error) {
	im := Dir(dir)
	if im.path == "" {
		return Image{}, errors.New("no directory to save to")
	}
	t, err := openTarget(ctx, im.path)
	if err == nil {
		defer t.close()
		err = write(t)
	}
	if err != nil {
		return Image{}, fmt.Errorf("%s: %w", im.path, err)
	}
	return im, nil
}

func (b *Builder) addUpper(ctx context.Context, l *Lease, u Upper) error {
	_, top, err := b.makeDirs(u.At)
	if err != nil {
		return fmt.Errorf("%q: %w", u.At, err)
	}
	return walker{upper: true, content: true, stored: l.Map, visit: func(e *entry) error {
		e.Name = path.Join(top, e.Name)
		if e.Typeflag == tar.TypeLink {
			e.Linkname = path.Join(top, e.Linkname)
		}
		old, _, err := b.find(e.Name)
		switch {
		case err != nil:
			return err
		case e.Typeflag == tar.TypeChar:
			return b.remove(e.Name)
		}
		e.Uid, e.Gid = inside(l.Map.UIDs, e.stat.Uid, nobody), inside(l.Map.GIDs, e.stat.Gid, nobody)
		if old.node != nil {
			keepUnmapped(&e.Header, old.node, l.Map)
		}
		if err := b.addWritten(ctx, e); err != nil || !e.opaque {
			return err
		}
		return b.empty(e.Name)
	}}.run(ctx, u.Dir, l.Map)
}

// keepUnmapped gives a changed file back those of its ids that the sandbox could not show, and
// that no command can therefore have meant to change.
func keepUnmapped(h *tar.Header, old *node, m ids.Map) {
	keep := func(id *int, was uint32, rs ids.Ranges) {
		if _, mapped := rs.ToHost(was); m.Kind == ids.Single || !mapped && *id == nobody {
			*id = int(was)
		}
	}
	keep(&h.Uid, old.uid, m.UIDs)
	keep(&h.Gid, old.gid, m.GIDs)
	for _, x := range old.xattrs {
		if !isACL(x) {
			continue
		}
		shown := mapACL(aclOnDisk(m, old.ownerIDs, x.Value), func(id uint32, group bool) (uint32, bool) {
			return uint32(inside(rangesOf(m, group), id, int(id))), true
		})
		if key := paxPrefix + x.Name; len(shown) > 0 && m.Kind != ids.Shifted && h.PAXRecords[key] == string(shown) {
			h.PAXRecords[key] = string(x.Value)
		}
	}
}
