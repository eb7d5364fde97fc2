package unconfined

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/sandbox/sandbox/internal/agent/search"
	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/sys/filetree"
)

// openRegular refuses any other kind of file, and does not wait for a FIFO's other end.
func openRegular(op, name string, flag int, perm fs.FileMode) (*os.File, error) {
	f, err := os.OpenFile(name, flag|syscall.O_NONBLOCK|syscall.O_NOCTTY, perm)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil {
		err = backend.CheckRegular(info)
	}
	if err != nil {
		_ = f.Close()
		return nil, &fs.PathError{Op: op, Path: name, Err: err}
	}
	return f, nil
}

func (s *session) ReadFile(ctx context.Context, name string, w io.Writer, limit int64) error {
	name, err := s.path(name)
	if err != nil {
		return err
	}
	f, err := openRegular("read", name, os.O_RDONLY, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	return backend.CopyAtMost(ctx, w, f, name, limit)
}

func (s *session) WriteFile(ctx context.Context, name string, r io.Reader, perm fs.FileMode) error {
	f, err := s.create(ctx, name, perm)
	if err != nil {
		return err
	}
	err = backend.Copy(ctx, f, r)
	return errors.Join(err, f.Close())
}

func (s *session) create(ctx context.Context, name string, perm fs.FileMode) (*os.File, error) {
	name, err := s.path(name)
	if err == nil {
		err = s.MkdirAll(ctx, filepath.Dir(name), 0o777)
	}
	if err != nil {
		return nil, err
	}
	return openRegular("write", name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, perm)
}

func (s *session) CreateFile(ctx context.Context, name string, perm fs.FileMode) (io.WriteCloser, error) {
	s.starting.RLock()
	defer s.starting.RUnlock()
	f, err := s.create(ctx, name, perm)
	if err != nil {
		return nil, err
	}
	return s.held.Add(ctx, f, true), nil
}

func (s *session) OpenFile(ctx context.Context, name string) (backend.Reader, error) {
	s.starting.RLock()
	defer s.starting.RUnlock()
	name, err := s.path(name)
	if err != nil {
		return nil, err
	}
	f, err := openRegular("open", name, os.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	return s.held.Add(ctx, f, false), nil
}

func (s *session) MkdirAll(_ context.Context, name string, perm fs.FileMode) error {
	name, err := s.path(name)
	if err != nil {
		return err
	}
	return os.MkdirAll(name, perm)
}

func (s *session) Symlink(_ context.Context, target, name string) error {
	name, err := s.path(name)
	if err != nil {
		return err
	}
	if info, err := os.Lstat(name); err == nil && !info.IsDir() {
		_ = os.Remove(name) // if this fails, so does the symlink
	}
	return os.Symlink(target, name)
}

func (s *session) Stat(_ context.Context, name string) (backend.FileInfo, error) {
	return s.describe(os.Stat, name)
}

func (s *session) Lstat(_ context.Context, name string) (backend.FileInfo, error) {
	return s.describe(os.Lstat, name)
}

func (s *session) describe(stat func(string) (fs.FileInfo, error), name string) (backend.FileInfo, error) {
	name, err := s.path(name)
	if err != nil {
		return backend.FileInfo{}, err
	}
	info, err := stat(name)
	if err != nil {
		return backend.FileInfo{}, err
	}
	return backend.Describe(info), nil
}

func (s *session) ReadDir(ctx context.Context, name string) ([]backend.FileInfo, error) {
	name, err := s.path(name)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(name)
	var infos []backend.FileInfo
	for _, entry := range entries {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if info, err := entry.Info(); err == nil {
			infos = append(infos, backend.Describe(info))
		}
	}
	return infos, err
}

func (s *session) Readlink(_ context.Context, name string) (string, error) {
	name, err := s.path(name)
	if err != nil {
		return "", err
	}
	target, err := os.Readlink(name)
	return filepath.ToSlash(target), err
}

func (s *session) Chmod(_ context.Context, name string, perm fs.FileMode) error {
	name, err := s.path(name)
	if err != nil {
		return err
	}
	return os.Chmod(name, perm.Perm())
}

func (s *session) Remove(_ context.Context, name string) error {
	name, err := s.path(name)
	if err != nil {
		return err
	}
	return os.Remove(name)
}

func (s *session) Rename(_ context.Context, from, to string) error {
	from, errFrom := s.path(from)
	to, errTo := s.path(to)
	if err := cmp.Or(errFrom, errTo); err != nil {
		return err
	}
	// Unlike os.Rename, this replaces an empty directory.
	if err := syscall.Rename(from, to); err == nil {
		return nil
	} else if runtime.GOOS != "windows" {
		return &fs.PathError{Op: "rename", Path: from, Err: err}
	}
	return os.Rename(from, to) // only this replaces a file there
}

func (s *session) ReadTree(ctx context.Context, name string, visit filetree.Visit) error {
	name, err := s.path(name)
	if err != nil {
		return err
	}
	return filetree.Read(ctx, name, filetree.Out)(visit)
}

func (s *session) WriteTree(ctx context.Context, top string, tree filetree.Tree) error {
	top, err := s.path(top)
	if err != nil {
		return err
	}
	var topDir fs.FileInfo
	return tree(func(e *filetree.Entry) error {
		name := filepath.Join(top, e.Path)
		switch {
		case e.Mode.IsDir():
			err := os.MkdirAll(name, e.Mode.Perm()|0o700)
			if err == nil && topDir == nil {
				topDir, err = os.Stat(top)
			}
			if err == nil && e.Local != nil && os.SameFile(e.Local, topDir) {
				err = &fs.PathError{Op: "copy", Path: top, Err: filetree.ErrIntoItself}
			}
			return err
		case !e.Mode.IsRegular():
			return s.Symlink(ctx, e.Target, name)
		}
		f, err := s.create(ctx, name, e.Mode.Perm())
		if err != nil {
			return err
		}
		return errors.Join(filetree.Fill(ctx, f, e.Content, nil), f.Close())
	})
}

func (s *session) Rewrite(_ context.Context, name string, data []byte) error {
	name, err := s.path(name)
	if err != nil {
		return err
	}
	f, err := openRegular("write", name, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return backend.Overwrite(f, data, nil)
}

func (s *session) Search(ctx context.Context, q search.Query) (search.Result, error) {
	return backend.SearchByCalls(ctx, s, q)
}

func (*session) Masks(context.Context) ([]view.Mask, error) { return nil, nil }
