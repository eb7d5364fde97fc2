package sandbox

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"path"
	"runtime"
	"strings"
	"syscall"

	"github.com/sandbox/sandbox/internal/backend"
)

// FS returns the files beneath [Session.Workdir], as a command sees them now and later. The
// context bounds every use of it. It is an [fs.StatFS], an [fs.ReadDirFS], an
// [fs.ReadFileFS] and an [fs.ReadLinkFS], and its regular files are as those from
// [Session.Open]. Its ReadFile has no limit on size, so prefer Open for a file that a
// command has made.
//
// Names follow [fs.ValidPath], and "~" has no special meaning. For an absolute path or one in the
// home directory, use [Session.Open] and the session's other file methods.
func (s *Session) FS(ctx context.Context) fs.FS { return &sessionFS{s, ctx} }

type sessionFS struct {
	session *Session
	ctx     context.Context
}

// inFS checks a name, and calls do with it as a path inside.
func inFS[T any](f *sessionFS, op, name string, do func(ctx context.Context, path string) (T, error)) (result T, err error) {
	if !fs.ValidPath(name) || runtime.GOOS == "windows" && strings.ContainsAny(name, `\:`) {
		return result, pathError(op, name, fs.ErrInvalid)
	}
	err = f.session.fileCall(f.ctx, op, "./"+name, func(ctx context.Context, path string) (err error) {
		result, err = do(ctx, path)
		return err
	})
	if err != nil {
		var none T
		return none, pathError(op, name, err)
	}
	return result, nil
}

func (f *sessionFS) Open(name string) (fs.File, error) {
	return inFS(f, "open", name, func(_ context.Context, path string) (fs.File, error) {
		file, err := f.session.open(f.ctx, path)
		if errors.Is(err, syscall.EISDIR) {
			return &directory{fs: f, name: name}, nil
		}
		file.name = name
		return file, err
	})
}

func (f *sessionFS) ReadFile(name string) ([]byte, error) {
	return inFS(f, "read", name, func(ctx context.Context, path string) ([]byte, error) {
		content := bytes.NewBuffer([]byte{})
		err := f.session.backend.ReadFile(ctx, path, content, math.MaxInt64)
		return content.Bytes(), err
	})
}

func (f *sessionFS) ReadDir(name string) ([]fs.DirEntry, error) {
	return inFS(f, "readdir", name, f.session.ReadDir)
}

func (f *sessionFS) ReadLink(name string) (string, error) {
	return inFS(f, "readlink", name, f.session.backend.Readlink)
}

func (f *sessionFS) Stat(name string) (fs.FileInfo, error) {
	return f.describe("stat", name, f.session.backend.Stat)
}

func (f *sessionFS) Lstat(name string) (fs.FileInfo, error) {
	return f.describe("lstat", name, f.session.backend.Lstat)
}

func (f *sessionFS) describe(op, name string, stat func(context.Context, string) (backend.FileInfo, error)) (fs.FileInfo, error) {
	info, err := inFS(f, op, name, stat)
	if err != nil {
		return nil, err
	}
	info.Name = path.Base(name)
	return fileInfo{info}, nil
}

// directory is an open directory. It holds nothing inside, and lists its entries at the
// first ReadDir.
type directory struct {
	fs     *sessionFS
	name   string
	listed bool
	unread []fs.DirEntry
}

func (d *directory) Stat() (fs.FileInfo, error) { return d.fs.Stat(d.name) }
func (d *directory) Read([]byte) (int, error)   { return 0, pathError("read", d.name, syscall.EISDIR) }
func (d *directory) Close() error               { return nil }

func (d *directory) ReadDir(n int) (entries []fs.DirEntry, err error) {
	if !d.listed {
		if d.unread, err = d.fs.ReadDir(d.name); err != nil {
			return nil, err
		}
		d.listed = true
	}
	switch {
	case n > 0 && len(d.unread) == 0:
		return nil, io.EOF
	case n <= 0 || n > len(d.unread):
		n = len(d.unread)
	}
	entries, d.unread = d.unread[:n:n], d.unread[n:]
	return entries, nil
}
