package image

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"path"
	"strings"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
)

// AddLayer fills the layer that Begin has started from an OCI layer, as an uncompressed tar stream.
func (b *Builder) AddLayer(ctx context.Context, r io.Reader) error {
	b.top().Format = ociLayer
	return b.addTar(ctx, r, true)
}

// AddArchive is like AddLayer for a plain archive, in which whiteout names have no
// meaning. The archive must have its end marker: it has no digest, so nothing else would
// reveal that it was cut off between two entries.
func (b *Builder) AddArchive(ctx context.Context, r io.Reader) error {
	b.top().Format = plainArchive
	return b.addTar(ctx, endless{r}, false)
}

// endless turns io.EOF into io.ErrUnexpectedEOF. The tar reader stops at the end marker,
// so it meets the end of input only if the marker is missing.
type endless struct{ io.Reader }

func (r endless) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	switch {
	case !errors.Is(err, io.EOF):
		return n, err
	case n > 0:
		return n, nil
	}
	return 0, io.ErrUnexpectedEOF
}

func (b *Builder) addTar(ctx context.Context, r io.Reader, whiteouts bool) error {
	tr := tar.NewReader(Cancellable(ctx, r))
	for ctx.Err() == nil {
		h, err := tr.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil && !errors.Is(err, tar.ErrInsecurePath):
			return err
		case h.Typeflag == tar.TypeXGlobalHeader:
			err = b.count(0)
		case whiteouts && strings.Contains("/"+h.Name, "/"+whiteoutPrefix):
			err = b.whiteout(h)
		default:
			err = b.add(ctx, h, tr, h.Size)
		}
		if err != nil {
			return entryError(h.Name, err)
		}
	}
	return ctx.Err()
}

// whiteout applies an entry that deletes files of earlier layers. See "Whiteouts" in the
// OCI image specification's layer.md.
func (b *Builder) whiteout(h *tar.Header) error {
	name, err := cleanName(h.Name)
	if err == nil {
		err = b.count(h.Size)
	}
	if err != nil {
		return err
	}
	dir, base := path.Split(name)
	hidden, marks := strings.CutPrefix(base, whiteoutPrefix)
	switch {
	case !marks || strings.Contains("/"+dir, "/"+whiteoutPrefix):
		return nil // bookkeeping of the aufs driver
	case base == opaqueMarker:
		return b.clear(dir)
	case hidden == "" || hidden == "." || hidden == "..":
		return errors.New("a whiteout must name an entry of its directory")
	}
	return b.hide(dir + hidden)
}

// hide removes what earlier layers put at a clean path.
func (b *Builder) hide(name string) error {
	parent, dir, err := b.findDir(path.Dir(name))
	if parent == nil {
		return err
	}
	return b.dropOld(parent, dir, path.Base(name))
}

// clear removes what earlier layers put in a directory. It keeps the current layer's
// entries, because a layer's opaque marker may come after them.
func (b *Builder) clear(name string) error {
	n, dir, err := b.makeDirs(name)
	if err != nil {
		return err
	}
	return b.dropOldIn(n, dir)
}

func (b *Builder) dropOld(parent *node, dir, name string) error {
	if c := parent.children[name]; c.layer == b.layer {
		return b.dropOldIn(c.node, path.Join(dir, name))
	}
	return b.unlink(parent, dir, name)
}

func (b *Builder) dropOldIn(n *node, dir string) error {
	for name := range n.children {
		if err := b.dropOld(n, dir, name); err != nil {
			return err
		}
	}
	return nil
}

// remove removes a clean path, whichever layer made it.
func (b *Builder) remove(name string) error {
	parent, dir, err := b.findDir(path.Dir(name))
	if parent == nil {
		return err
	}
	return b.unlink(parent, dir, path.Base(name))
}

// empty removes all that is in a directory, whichever layer made it.
func (b *Builder) empty(name string) error {
	n, dir, err := b.makeDirs(name)
	if err != nil {
		return err
	}
	for name := range n.children {
		if err := b.unlink(n, dir, name); err != nil {
			return err
		}
	}
	return nil
}
