package image

import (
	"archive/tar"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/sandbox/sandbox/internal/ids"
	"github.com/sandbox/sandbox/internal/state"
)

// Save writes the lease's tree, with uppers applied in order, as a new image
// folder at dir, which must be missing or empty. The folder appears whole or
// not at all, and shares nothing with the lease's image.
func Save(ctx context.Context, dir string, l *Lease, uppers []Upper) (Image, error) {
	return save(ctx, dir, l.config, l.Map, func(b *Builder) error {
		if rel, err := filepath.Rel(l.source.dir, b.work); err == nil && filepath.IsLocal(rel) {
			return errors.New("it lies inside the image")
		}
		b.limits = unlimited()
		if err := b.copyTree(ctx, l.source); err != nil {
			return err
		}
		b.limits = Limits{b.used.Bytes + DefaultBytes, b.used.Entries + DefaultEntries}
		for _, u := range uppers {
			if err := b.addUpper(ctx, l, u); err != nil {
				return err
			}
		}
		return nil
	})
}

// SaveArchive is Save for a whole tree that comes as an untrusted tar stream.
// It reads no further than the archive's end marker.
func SaveArchive(ctx context.Context, dir string, r io.Reader, c Config) (Image, error) {
	return save(ctx, dir, c, ids.Map{}, func(b *Builder) error { return b.AddArchive(ctx, r) })
}

func save(ctx context.Context, dir string, c Config, m ids.Map, fill func(*Builder) error) (Image, error) {
	im := Dir(dir)
	if im.path == "" {
		return Image{}, errors.New("no folder to save to")
	}
	if err := saveTo(ctx, im.path, c, m, fill); err != nil {
		return Image{}, fmt.Errorf("%s: %w", im.path, err)
	}
	return im, nil
}

var errOccupied = fmt.Errorf("%w and is not an empty folder; remove it or name another", fs.ErrExist)

func saveTo(ctx context.Context, dir string, c Config, m ids.Map, fill func(*Builder) error) error {
	if real, err := filepath.EvalSymlinks(dir); err == nil {
		if names, err := os.ReadDir(real); err != nil || len(names) > 0 {
			return errOccupied
		}
		dir = real
	}
	parent := filepath.Dir(dir)
	if err := os.MkdirAll(parent, 0o777); err != nil {
		return err
	}
	state.Sweep(parent)
	b, err := NewBuilder(parent, Limits{})
	if err != nil {
		return err
	}
	defer b.Close()
	if err := fill(b); err != nil {
		return err
	}
	var id [32]byte
	_, _ = rand.Read(id[:]) // never fails
	if err := b.finish(ctx, fmt.Sprintf("saved:%x", id), c, m); err != nil {
		return err
	}
	if err = b.publish(dir); errors.Is(err, fs.ErrExist) {
		return errOccupied
	} else if err != nil {
		return err
	}
	f, err := os.Open(parent)
	if err != nil {
		return nil // a folder can be writable and yet not readable
	}
	defer f.Close()
	return f.Sync()
}

func (b *Builder) addUpper(ctx context.Context, l *Lease, u Upper) error {
	b.layer++
	_, top, err := b.resolve(u.At, true)
	if err != nil {
		return fmt.Errorf("%q: %w", u.At, err)
	}
	return walker{upper: true, content: true, visit: func(e *entry) error {
		if e.Name = path.Join(top, e.Name); e.Typeflag == tar.TypeLink {
			e.Linkname = path.Join(top, e.Linkname)
		}
		old, _, err := b.find(e.Name)
		switch {
		case err != nil:
			return err
		case e.Typeflag == tar.TypeChar:
			return b.hide(e.Name)
		}
		e.Uid, e.Gid = inside(l.Map.UIDs, e.stat.Uid, nobody), inside(l.Map.GIDs, e.stat.Gid, nobody)
		if l.Map.Kind == ids.Single && old != nil {
			// With one id, no command can have changed the owner.
			e.Uid, e.Gid = int(old.uid), int(old.gid)
		}
		if err := b.add(ctx, &e.Header, e.content); err != nil || !e.opaque {
			return err
		}
		return b.clear(e.Name)
	}}.run(ctx, u.Dir, l.Map)
}
