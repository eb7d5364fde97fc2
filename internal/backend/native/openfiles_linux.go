package native

import (
	"context"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/layer/rootfs"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// This file has the files that the caller holds open. Checkpoint and Sync treat them as they
// do those of a running process: the sandbox is not idle, so its upper directory is copied
// and never frozen.

// writePart is the most that is written between two looks at the context and the disk limit.
const writePart = 4 << 20

func (s *session) OpenFile(ctx context.Context, name string) (backend.Reader, error) {
	f, err := s.openRegular(ctx, "open", name, unix.O_RDONLY, 0)
	if err != nil {
		return nil, err
	}
	return s.hold(ctx, f, false)
}

func (s *session) CreateFile(ctx context.Context, name string, perm fs.FileMode) (io.WriteCloser, error) {
	w, err := s.create(ctx, name, perm)
	if err != nil {
		return nil, err
	}
	return w, nil
}

func (s *session) create(ctx context.Context, name string, perm fs.FileMode) (*writer, error) {
	f, err := s.openRegular(ctx, "write", name, unix.O_WRONLY|unix.O_CREAT|unix.O_TRUNC, perm)
	if err != nil {
		return nil, err
	}
	s.record()
	room := s.roomFor(f)
	if err := room.admit(state.EntryCost); err != nil {
		_ = f.Close()
		return nil, err
	}
	open, err := s.hold(ctx, f, true)
	if err != nil {
		return nil, err
	}
	return &writer{file: open, room: room}, nil
}

// hold adds f to the open files, which Close then finds.
func (s *session) hold(ctx context.Context, f *os.File, written bool) (*backend.OpenFile, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		_ = f.Close()
		return nil, spec.ErrClosed
	}
	return s.held.Add(ctx, f, written), nil
}

// heldPaths returns the paths inside of the open files.
func (s *session) heldPaths() (paths []string) {
	for _, open := range s.held.List() {
		_ = open.Use("find", func(f *os.File) error { // one that has been closed is not in use
			paths = append(paths, pathInside(f))
			return nil
		})
	}
	return paths
}

// pathInside returns the path, without symlinks, at which commands see an open file.
func pathInside(f *os.File) string {
	name, _ := os.Readlink("/proc/self/fd/" + strconv.Itoa(int(f.Fd())))
	return name
}

// room keeps the caller's writes to one file within the sandbox's limits on disk.
type room struct {
	disk       rootfs.Watches
	name, path string // as the caller gave it, and without symlinks
}

func (s *session) roomFor(f *os.File) room {
	if len(s.files.Disk) == 0 {
		return room{}
	}
	return room{s.files.Disk, f.Name(), pathInside(f)}
}

// admit counts whole blocks, as the limit does.
func (r room) admit(size int64) error {
	const block = 4096
	if err := r.disk.Admit(r.path, (size+block-1)/block*block); err != nil {
		return &fs.PathError{Op: "write", Path: r.name, Err: err}
	}
	return nil
}

// writer is a file that is open for writing.
type writer struct {
	file *backend.OpenFile
	room room
	// enter, if it is set, keeps Checkpoint and Sync away until leave is called.
	enter func() (leave func(), err error)
}

func (w *writer) Write(p []byte) (written int, err error) {
	for part := range slices.Chunk(p, writePart) {
		n, err := w.writePart(part)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

func (w *writer) writePart(p []byte) (n int, err error) {
	if w.enter != nil {
		leave, err := w.enter()
		if err != nil {
			return 0, err
		}
		defer leave()
	}
	err = w.file.Use("write", func(f *os.File) error {
		if err = w.room.admit(int64(len(p))); err == nil {
			n, err = f.Write(p)
		}
		return err
	})
	return n, err
}

func (w *writer) Close() error { return w.file.Close() }
