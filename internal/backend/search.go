package backend

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"path/filepath"

	"github.com/sandbox/sandbox/internal/agent/search"
	"github.com/sandbox/sandbox/internal/sys/shortage"
)

// SearchByCalls is Search for a backend that has no faster way than its other file calls. Those
// follow a symlink that replaces a file meanwhile, but only to what a command can read.
func SearchByCalls(ctx context.Context, s Inside, q search.Query) (search.Result, error) {
	return search.Run(ctx, calledTree{s}, filepath.ToSlash(s.Workdir()), q)
}

type calledTree struct{ Inside }

func (t calledTree) Resolve(ctx context.Context, name string) (string, fs.FileMode, error) {
	info, err := t.Stat(ctx, name)
	if !path.IsAbs(name) && !filepath.IsAbs(name) {
		name = t.Workdir() + "/" + name
	}
	return path.Clean(filepath.ToSlash(name)), info.Mode.Type(), err
}

// unreadable reports whether an error is about one file, so that a search can go on without it.
func unreadable(err error) bool { return errors.As(err, new(*fs.PathError)) && !shortage.Is(err) }

func (t calledTree) List(ctx context.Context, dirs []string) ([][]search.Entry, error) {
	lists := make([][]search.Entry, len(dirs))
	for i, dir := range dirs {
		if dir == "/proc/" {
			continue
		}
		infos, err := t.ReadDir(ctx, dir)
		if unreadable(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		lists[i] = make([]search.Entry, len(infos))
		for j, info := range infos {
			lists[i][j] = search.Entry{Name: info.Name, Type: info.Mode.Type()}
		}
	}
	return lists, ctx.Err()
}

func (t calledTree) Open(ctx context.Context, names []string) ([]search.File, error) {
	files := make([]search.File, len(names))
	for i, name := range names {
		info, err := t.Stat(ctx, name)
		switch {
		case err == nil && info.Mode.IsRegular():
			files[i] = &lazyFile{size: info.Size, open: func() (Reader, error) { return t.OpenFile(ctx, name) }}
		case err != nil && !unreadable(err):
			return nil, err
		}
	}
	return files, ctx.Err()
}

// lazyFile is open only between its first read and the read that reaches its end. A guest takes
// too few connections for a whole batch.
type lazyFile struct {
	size int64
	open func() (Reader, error)
	file Reader
}

func (f *lazyFile) Size() int64 { return f.size }

func (f *lazyFile) ReadAt(p []byte, offset int64) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if f.file == nil {
		file, err := f.open()
		if err != nil {
			return 0, err
		}
		f.file = file
	}
	n, err := f.file.ReadAt(p, offset)
	if offset+int64(n) >= f.size {
		_ = f.Close()
	}
	return n, err
}

func (f *lazyFile) Close() error {
	file := f.file
	if f.file = nil; file == nil {
		return nil
	}
	return file.Close()
}
