package dockerfile

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/sys/compressed"
)

// isArchive reports whether a source is a tar archive, which may be compressed. As in Docker,
// its content decides, and not its name.
func isArchive(src source) bool {
	if src.file.Typeflag != tar.TypeReg {
		return false
	}
	r, err := src.tree.open(src.path)
	if err != nil {
		return false // the copy will report it
	}
	defer r.Close()
	plain, _, err := compressed.Open(r)
	if err != nil {
		return false
	}
	defer plain.Close()
	_, err = tar.NewReader(plain).Next()
	return err == nil || errors.Is(err, tar.ErrInsecurePath)
}

// unpack writes an archive's entries beneath dest.
func (t *transfer) unpack(ctx context.Context, d *destination, dest string, archive io.Reader) error {
	dest, err := d.makeDir(dest)
	if err != nil {
		return err
	}
	plain, _, err := compressed.Open(archive)
	if err != nil {
		return err
	}
	defer plain.Close()
	limited := io.LimitReader(image.Cancellable(ctx, plain), image.DefaultBytes)
	for r := tar.NewReader(limited); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			_, err := io.Copy(io.Discard, limited) // a compressed stream's checksum comes last
			return err
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return fmt.Errorf("the archive is damaged: %w", err)
		}
		if err := t.unpackEntry(d, dest, h, r); err != nil {
			return fmt.Errorf("the archive's entry %.300q: %w", h.Name, err)
		}
	}
}

func (t *transfer) unpackEntry(d *destination, dest string, h *tar.Header, content io.Reader) error {
	name, err := within(dest, h.Name)
	if err != nil {
		return err
	}
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		h.Typeflag = tar.TypeReg
	case tar.TypeLink:
		if h.Linkname, err = within(dest, h.Linkname); err != nil {
			return err
		}
	case tar.TypeDir, tar.TypeSymlink, tar.TypeFifo:
	case tar.TypeChar, tar.TypeBlock, tar.TypeXGlobalHeader:
		return nil // a sandbox has its own /dev
	default:
		return fmt.Errorf("unknown type %q", h.Typeflag)
	}
	t.adjust(h)
	return d.put(name, *h, content)
}

// within returns where an archive's name lies beneath dest.
func within(dest, name string) (string, error) {
	if name = path.Clean(strings.TrimLeft(name, "/")); strings.HasPrefix(name+"/", "../") {
		return "", errors.New("it leads out of the destination")
	}
	return path.Join(dest, name), nil
}
