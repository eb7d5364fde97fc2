package erofs

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/erofs/go-erofs"
)

// Extract copies the directory dir of a disk, with its permission bits, to the new
// directory to. The calling process must be able to write in a directory of any
// mode, as root can.
func Extract(ctx context.Context, disk, dir, to string) error {
	f, err := os.Open(disk)
	if err != nil {
		return err
	}
	defer f.Close()
	image, err := erofs.Open(f)
	if err != nil {
		return err
	}
	if err := os.Mkdir(to, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(to)
	if err != nil {
		return err
	}
	defer root.Close()
	dir = strings.TrimPrefix(dir, "/")
	return fs.WalkDir(image, dir, func(from string, entry fs.DirEntry, err error) error {
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		name := filepath.Join(".", from[len(dir):])
		switch {
		case entry.Type() == fs.ModeSymlink:
			target, err := fs.ReadLink(image, from)
			if err != nil {
				return err
			}
			return root.Symlink(target, name)
		case entry.IsDir():
			err = root.MkdirAll(name, 0o700)
		default:
			err = extractFile(image, from, root, name)
		}
		if err != nil {
			return err
		}
		return root.Chmod(name, info.Mode().Perm())
	})
}

func extractFile(image fs.FS, from string, root *os.Root, name string) error {
	src, err := image.Open(from)
	if err != nil {
		return err
	}
	defer src.Close()
	dst, err := root.Create(name)
	if err != nil {
		return err
	}
	_, err = io.Copy(dst, src)
	return errors.Join(err, dst.Close())
}
