package image

import (
	"archive/tar"
	"context"
	"crypto/rand"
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

// Save writes the lease's tree, with uppers applied in order, as a new image directory
// at dir. dir must be missing, or empty except for lost+found. The new image cannot be
// opened until it is complete, and shares no files with the lease's image.
func Save(ctx context.Context, to Destination, l *Lease, uppers []Upper) (Image, error) {
	return save(ctx, to.Dir, to.configure(l.Config), l.Map, func(b *Builder) error {
		if err := b.checkOutside(l.source.dir); err != nil {
			return err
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
	return save(ctx, to.Dir, to.configure(c), ids.Map{}, func(b *Builder) error { return b.AddArchive(ctx, r) })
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
		var id [32]byte
		_, _ = rand.Read(id[:]) // never fails
		if err := t.seal(ctx, fmt.Sprintf("saved:%x", id), c, m); err != nil {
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
	b.layer++
	_, top, err := b.resolve(u.At, true)
	if err != nil {
		return fmt.Errorf("%q: %w", u.At, err)
	}
	return walker{upper: true, content: true, visit: func(e *entry) error {
		e.Name = path.Join(top, e.Name)
		if e.Typeflag == tar.TypeLink {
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
		if err := b.addWritten(ctx, e); err != nil || !e.opaque {
			return err
		}
		return b.clear(e.Name)
	}}.run(ctx, u.Dir, l.Map)
}
