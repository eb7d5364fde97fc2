// Package erofs writes and reads a guest's root disk.
//
// The disk holds EROFS, a read-only file system that Linux mounts directly
// (Documentation/filesystems/erofs.rst). [Write] builds one from a tar archive in
// Go, so it needs neither root nor an mkfs program. [Extract] copies a directory
// back out without mounting the disk.
package erofs

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/erofs/go-erofs"
)

// Write creates the file disk from the tar archive that archive writes, in which
// each name must occur only once. Devices and pipes are left out, and a hard link
// becomes a copy.
func Write(ctx context.Context, disk string, archive func(io.Writer) error) error {
	out, err := os.OpenFile(disk, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	defer out.Close()
	r, w := io.Pipe()
	produced := make(chan struct{})
	go func() {
		defer close(produced)
		w.CloseWithError(archive(w))
	}()
	// A fixed time makes equal images give equal disks.
	image := erofs.Create(out, erofs.WithTempDir(filepath.Dir(disk)), erofs.WithBuildTime(0, 0))
	err = copyAll(ctx, image, tar.NewReader(r))
	if err == nil {
		_, err = io.Copy(io.Discard, r)
	}
	r.CloseWithError(err)
	<-produced
	if err != nil {
		out.Close() // first, so that image.Close only removes its temporary file and writes nothing
		_ = image.Close()
		return err
	}
	return errors.Join(image.Close(), out.Chmod(0o644), out.Close())
}

func copyAll(ctx context.Context, image *erofs.Writer, archive *tar.Reader) error {
	for ctx.Err() == nil {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := add(image, h, archive); err != nil {
			return fmt.Errorf("%q: %w", h.Name, err)
		}
	}
	return ctx.Err()
}

func add(image *erofs.Writer, h *tar.Header, content io.Reader) error {
	name := path.Clean("/" + h.Name)
	var err error
	switch h.Typeflag {
	case tar.TypeDir:
		if info, missing := image.Stat(name); missing != nil || !info.IsDir() {
			err = image.Mkdir(name, 0o755)
		}
	case tar.TypeSymlink:
		err = image.Symlink(h.Linkname, name)
	case tar.TypeReg:
		err = create(image, name, content)
	case tar.TypeLink:
		var first fs.File
		first, err = image.Open(path.Clean("/" + h.Linkname))
		if err == nil {
			defer first.Close()
			err = create(image, name, first)
		}
	default:
		return nil
	}
	if err != nil {
		return err
	}
	if h.Typeflag != tar.TypeSymlink {
		err = image.Chmod(name, h.FileInfo().Mode())
	}
	for key, value := range h.PAXRecords {
		if attr, ok := storedAttr(key); ok {
			err = errors.Join(err, image.Setxattr(name, attr, value))
		}
	}
	return errors.Join(err, image.Chown(name, h.Uid, h.Gid), image.Chtimes(name, h.ModTime, h.ModTime))
}

// storedAttr returns the library's name for the attribute in a PAX record, if an image keeps it.
// The guest's kernel would act on others, such as overlayfs's.
func storedAttr(key string) (string, bool) {
	attr, ok := strings.CutPrefix(key, "SCHILY.xattr.")
	switch attr {
	case "system.posix_acl_access", "system.posix_acl_default":
		return attr + ".", ok // the library knows these two only as prefixes
	case "security.capability":
		return attr, ok
	}
	attr = strings.NewReplacer("%3D", "=", "%25", "%").Replace(attr)
	return attr, ok && strings.HasPrefix(attr, "user.") && !strings.HasPrefix(attr, "user.overlay.")
}

func create(image *erofs.Writer, name string, content io.Reader) error {
	f, err := image.Create(name)
	if err != nil {
		return err
	}
	_, err = f.ReadFrom(content)
	return errors.Join(err, f.Close())
}
