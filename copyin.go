package sandbox

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// CopyIn copies the host's file or directory src to dst inside the sandbox,
// overwriting files that are already there. Symlinks beneath src are copied as
// symlinks and never followed. Any other special file is an error. All of src is
// copied, including paths that the policy hides. A leading "~/" means the caller's
// home directory in src, and the sandbox's in dst.
func (s *Session) CopyIn(ctx context.Context, src, dst string) error {
	if err := pathname.ExpandHome(&src); err != nil {
		return prefix(err)
	}
	return s.fileCall(ctx, "copy", dst, func(ctx context.Context, dst string) error {
		info, err := os.Stat(src)
		if err != nil {
			return err
		}
		if !info.IsDir() {
			return s.copyFile(ctx, os.OpenFile, src, dst, info.Mode())
		}
		// If src has been replaced by a FIFO since the Stat, opening it would block.
		// With "/." appended, the open fails with ENOTDIR instead.
		root, err := os.OpenRoot(src + "/.")
		if err != nil {
			return err
		}
		defer root.Close()
		return s.copyTree(ctx, root, ".", dst)
	})
}

// openFunc is os.OpenFile or the OpenFile method of an os.Root.
type openFunc func(name string, flag int, perm fs.FileMode) (*os.File, error)

// openSource opens a file without blocking, and returns what the open file really
// is. The name may have been replaced by a FIFO since it was listed, and a plain
// open would then wait for a writer.
func openSource(open openFunc, name string) (*os.File, fs.FileInfo, error) {
	f, err := open(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, nil, err
	}
	info, err := f.Stat()
	if err != nil {
		_ = f.Close()
		return nil, nil, err
	}
	return f, info, nil
}

func (s *Session) copyTree(ctx context.Context, root *os.Root, from, to string) error {
	dir, info, err := openSource(root.OpenFile, from)
	if err != nil {
		return err
	}
	entries, err := dir.ReadDir(-1)
	_ = dir.Close()
	if err != nil {
		return err
	}
	if err := s.backend.MkdirAll(ctx, path.Clean(to), info.Mode().Perm()|0o700); err != nil {
		return err
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	for _, entry := range entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		from, to := path.Join(from, entry.Name()), path.Join(to, entry.Name())
		switch entry.Type() {
		case fs.ModeDir:
			err = s.copyTree(ctx, root, from, to)
		case fs.ModeSymlink:
			err = s.copySymlink(ctx, root, from, to)
		default:
			err = s.copyFile(ctx, root.OpenFile, from, to, entry.Type())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Session) copySymlink(ctx context.Context, root *os.Root, from, to string) error {
	target, err := root.Readlink(from)
	if err != nil {
		return err
	}
	return s.backend.Symlink(ctx, filepath.ToSlash(target), to)
}

// copyFile copies one regular file. listed is the file's mode as it was before
// opening. It is checked first, because merely opening a device can have side
// effects.
func (s *Session) copyFile(ctx context.Context, open openFunc, from, to string, listed fs.FileMode) error {
	special := fmt.Errorf("copy %s: not a regular file, directory or symlink", from)
	if !listed.IsRegular() {
		return special
	}
	f, info, err := openSource(open, from)
	if err != nil {
		return err
	}
	defer f.Close()
	if !info.Mode().IsRegular() {
		return special
	}
	// Some kernel files, such as /proc/kmsg, look regular and yet block a read.
	// Closing the file interrupts it.
	defer context.AfterFunc(ctx, func() { _ = f.Close() })()
	return s.backend.WriteFile(ctx, to, f, info.Mode().Perm())
}
