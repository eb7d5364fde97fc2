package proto

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	pathpkg "path"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/sys/filetree"
)

// This file makes the file calls of protocol 5 out of those that every guest has.

func (c *Client) lstatByListing(ctx context.Context, path string) (backend.FileInfo, error) {
	dir, name := pathpkg.Split(path)
	if name == "" || name == "." || name == ".." {
		return c.Stat(ctx, path)
	}
	entries, err := c.ReadDir(ctx, dir+".")
	if err != nil {
		return backend.FileInfo{}, err
	}
	i, found := slices.BinarySearchFunc(entries, name, func(e backend.FileInfo, name string) int { return strings.Compare(e.Name, name) })
	if !found {
		return backend.FileInfo{}, &fs.PathError{Op: "lstat", Path: path, Err: syscall.ENOENT}
	}
	return entries[i], nil
}

// streamedFile reads a file through opReadFile, and starts again to go back.
type streamedFile struct {
	client *Client
	ctx    context.Context
	end    context.CancelFunc
	path   string

	mu     sync.Mutex
	stream *io.PipeReader
	offset int64 // of stream
}

func (c *Client) openByStreams(ctx context.Context, path string) (backend.Reader, error) {
	// With a limit of 0 the guest opens the file, and sends nothing.
	if err := c.ReadFile(ctx, path, io.Discard, 0); err != nil && !errors.Is(err, syscall.EFBIG) {
		return nil, err
	}
	f := &streamedFile{client: c, path: path}
	f.ctx, f.end = context.WithCancel(ctx)
	return f, nil
}

func (f *streamedFile) restart() {
	if f.stream != nil {
		f.stream.Close()
	}
	r, w := io.Pipe()
	f.stream, f.offset = r, 0
	stop := context.AfterFunc(f.ctx, func() { w.CloseWithError(f.ctx.Err()) })
	go func() {
		defer stop()
		w.CloseWithError(f.client.ReadFile(f.ctx, f.path, w, math.MaxInt64))
	}()
}

func (f *streamedFile) ReadAt(p []byte, offset int64) (n int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stream == nil || offset < f.offset {
		f.restart()
	}
	skipped, err := io.CopyN(io.Discard, f.stream, offset-f.offset)
	// Unlike io.ReadFull, this keeps the end of the file apart from a lost connection.
	for err == nil && n < len(p) {
		var more int
		more, err = f.stream.Read(p[n:])
		n += more
	}
	f.offset += skipped + int64(n)
	return n, err
}

func (f *streamedFile) Stat() (backend.FileInfo, error) { return f.client.Stat(f.ctx, f.path) }

func (f *streamedFile) Close() error {
	f.end()
	return nil
}

// pipedFile writes a file through one opWriteFile. The guest reports an error only at the
// end, so Close is the first to return it.
type pipedFile struct {
	*io.PipeWriter
	done chan struct{}
	err  error
}

func (c *Client) createByStream(ctx context.Context, path string, perm fs.FileMode) (io.WriteCloser, error) {
	// This finds most errors at once. A read-only file could not be opened a second time.
	if perm&0o200 != 0 {
		if err := c.WriteFile(ctx, path, strings.NewReader(""), perm); err != nil {
			return nil, err
		}
	}
	r, w := io.Pipe()
	f := &pipedFile{PipeWriter: w, done: make(chan struct{})}
	stop := context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })
	go func() {
		defer close(f.done)
		defer stop()
		f.err = c.WriteFile(ctx, path, r, perm)
		r.CloseWithError(f.err)
	}()
	return f, nil
}

func (f *pipedFile) Close() error {
	f.PipeWriter.Close()
	<-f.done
	return f.err
}

func (c *Client) writeTreeByFile(ctx context.Context, top string, tree filetree.Tree) error {
	return tree(func(e *filetree.Entry) error {
		name := pathpkg.Join(top, e.Path)
		switch {
		case e.Mode.IsDir():
			return c.MkdirAll(ctx, name, e.Mode.Perm()|0o700)
		case !e.Mode.IsRegular():
			return c.Symlink(ctx, e.Target, name)
		}
		return c.writeFile(ctx, &request{Op: opWriteFile, Path: name, Perm: e.Mode.Perm()}, func(w io.Writer) error { return writeDense(w, e.Content) })
	})
}

// writeDense writes a file's holes as zeros.
func writeDense(w io.Writer, content filetree.Content) error {
	if content == nil {
		return nil
	}
	var at int64
	put := func(offset int64, data *io.LimitedReader) error {
		n, err := io.Copy(w, io.MultiReader(io.LimitReader(hole{}, offset-at), data))
		at += n
		return err
	}
	length, err := content(put)
	if err != nil {
		return err
	}
	return put(length, new(io.LimitedReader))
}

// hole reads as zeros without end.
type hole struct{}

func (hole) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// readTreeByFile fails at a symlink, whose target such a guest cannot tell.
func (c *Client) readTreeByFile(ctx context.Context, top string, visit filetree.Visit) error {
	var walk func(name string, info backend.FileInfo) error
	walk = func(name string, info backend.FileInfo) error {
		path := top
		if name != "." {
			path += "/" + name
		}
		e := &filetree.Entry{Path: name, Mode: info.Mode, ModTime: info.ModTime}
		switch {
		case info.Mode.IsRegular():
			// Such a guest does not say what is masked, but it shows most masks as empty and read-only.
			e.Masked = info.Size == 0 && info.Mode&0o222 == 0
			e.Size, e.Content = info.Size, c.contentOf(ctx, path, info.Size)
			return visit(e)
		case info.Mode.Type() == fs.ModeSymlink:
			return c.needs(filesVersion, fmt.Sprintf("copying the symlink %.200q", path))
		case !info.Mode.IsDir() && name == ".":
			return &fs.PathError{Op: "copy", Path: top, Err: backend.ErrNotRegular}
		case !info.Mode.IsDir():
			return nil
		}
		entries, err := c.ReadDir(ctx, path)
		if err == nil {
			err = visit(e)
		}
		for i := 0; err == nil && i < len(entries); i++ {
			err = walk(pathpkg.Join(name, entries[i].Name), entries[i])
		}
		return err
	}
	info, err := c.Stat(ctx, top)
	if err != nil {
		return err
	}
	return walk(".", info)
}

func (c *Client) contentOf(ctx context.Context, path string, size int64) filetree.Content {
	return func(put func(int64, *io.LimitedReader) error) (length int64, err error) {
		err = c.download(ctx, &request{Op: opReadFile, Path: path, Limit: size}, func(r io.Reader) error {
			data := &io.LimitedReader{R: r, N: size}
			err := put(0, data)
			length = size - data.N
			return err
		})
		return length, pathError("read", path, err)
	}
}
