package native

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"net"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/sandbox/sandbox/internal/agent/search"
	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/layer/rootfs"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/filetree"
)

// series is a backend.Session with checkpoints. An overlay cannot change its layers while it
// is mounted, so a series ends its sandbox and starts another over the same work when they
// have to change. This file passes calls on to the present sandbox, and history_linux.go
// goes from one to the next.
type series struct {
	e       *Engine
	opened  *spec.Spec
	request backend.Request // only its Dir and Watch
	work    *rootfs.Work
	// first gives what is the same for every sandbox, such as the working directory.
	first struct{ workdir, home string }

	// gate is taken once by each call, and whole by a call that may change the sandbox.
	gate *semaphore.Weighted
	// files are those of the last sandbox that started. They can be read after it has ended.
	files *rootfs.Files

	mu      sync.Mutex
	current *session // nil after a sandbox has failed to start; the next call tries again
	closed  bool
	closing sync.Once
}

const wholeGate = math.MaxInt32

func newSeries(s *session, opened *spec.Spec, r backend.Request) *series {
	h := &series{e: s.e, opened: opened, work: s.files.Work, gate: semaphore.NewWeighted(wholeGate), files: s.files, current: s}
	h.request = backend.Request{Dir: r.Dir, Watch: r.Watch}
	s.inSeries = true
	h.first.workdir = s.workdir
	h.first.home, _ = spec.Getenv(s.env, "HOME")
	return h
}

// enter takes weight of the gate, and returns the present sandbox, which may be nil.
func (h *series) enter(ctx context.Context, weight int64) (*session, error) {
	if err := h.gate.Acquire(ctx, weight); err != nil {
		return nil, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		h.gate.Release(weight)
		return nil, spec.ErrClosed
	}
	return h.current, nil
}

// inside calls do with a sandbox that is up to date.
func inside[T any](ctx context.Context, h *series, do func(*session) (T, error)) (none T, _ error) {
	for {
		s, err := h.enter(ctx, 1)
		if err != nil {
			return none, err
		}
		if s != nil && !s.files.LacksShields() {
			defer h.gate.Release(1)
			return do(s)
		}
		h.gate.Release(1)
		if err := h.alone(ctx, func(*session) error { return nil }); err != nil {
			return none, err
		}
	}
}

func (h *series) call(ctx context.Context, do func(*session) error) error {
	_, err := inside(ctx, h, func(s *session) (struct{}, error) { return struct{}{}, do(s) })
	return err
}

func (h *series) Start(ctx context.Context, c backend.Command) (backend.Process, error) {
	return inside(ctx, h, func(s *session) (backend.Process, error) { return s.Start(ctx, c) })
}

func (h *series) ReadFile(ctx context.Context, name string, w io.Writer, limit int64) error {
	return h.call(ctx, func(s *session) error { return s.ReadFile(ctx, name, w, limit) })
}

func (h *series) WriteFile(ctx context.Context, name string, r io.Reader, perm fs.FileMode) error {
	return h.call(ctx, func(s *session) error { return s.WriteFile(ctx, name, r, perm) })
}

func (h *series) MkdirAll(ctx context.Context, name string, perm fs.FileMode) error {
	return h.call(ctx, func(s *session) error { return s.MkdirAll(ctx, name, perm) })
}

func (h *series) Symlink(ctx context.Context, target, name string) error {
	return h.call(ctx, func(s *session) error { return s.Symlink(ctx, target, name) })
}

func (h *series) Stat(ctx context.Context, name string) (backend.FileInfo, error) {
	return inside(ctx, h, func(s *session) (backend.FileInfo, error) { return s.Stat(ctx, name) })
}

func (h *series) ReadDir(ctx context.Context, name string) ([]backend.FileInfo, error) {
	return inside(ctx, h, func(s *session) ([]backend.FileInfo, error) { return s.ReadDir(ctx, name) })
}

func (h *series) Lstat(ctx context.Context, name string) (backend.FileInfo, error) {
	return inside(ctx, h, func(s *session) (backend.FileInfo, error) { return s.Lstat(ctx, name) })
}

func (h *series) Readlink(ctx context.Context, name string) (string, error) {
	return inside(ctx, h, func(s *session) (string, error) { return s.Readlink(ctx, name) })
}

func (h *series) Chmod(ctx context.Context, name string, perm fs.FileMode) error {
	return h.call(ctx, func(s *session) error { return s.Chmod(ctx, name, perm) })
}

func (h *series) Remove(ctx context.Context, name string) error {
	return h.call(ctx, func(s *session) error { return s.Remove(ctx, name) })
}

func (h *series) Rename(ctx context.Context, from, to string) error {
	return h.call(ctx, func(s *session) error { return s.Rename(ctx, from, to) })
}

func (h *series) OpenFile(ctx context.Context, name string) (backend.Reader, error) {
	return inside(ctx, h, func(s *session) (backend.Reader, error) { return s.OpenFile(ctx, name) })
}

// CreateFile returns a writer that takes the gate for each write, and not in between.
func (h *series) CreateFile(ctx context.Context, name string, perm fs.FileMode) (io.WriteCloser, error) {
	w, err := inside(ctx, h, func(s *session) (*writer, error) { return s.create(ctx, name, perm) })
	if err != nil {
		return nil, err
	}
	leave := func() { h.gate.Release(1) }
	w.enter = func() (func(), error) {
		_, err := h.enter(ctx, 1)
		return leave, err
	}
	return w, nil
}

func (h *series) WriteTree(ctx context.Context, name string, tree filetree.Tree) error {
	return h.call(ctx, func(s *session) error { return s.WriteTree(ctx, name, tree) })
}

func (h *series) ReadTree(ctx context.Context, name string, visit filetree.Visit) error {
	return h.call(ctx, func(s *session) error { return s.ReadTree(ctx, name, visit) })
}

func (h *series) Rewrite(ctx context.Context, name string, data []byte) error {
	return h.call(ctx, func(s *session) error { return s.Rewrite(ctx, name, data) })
}

func (h *series) Search(ctx context.Context, q search.Query) (search.Result, error) {
	return inside(ctx, h, func(s *session) (search.Result, error) { return s.Search(ctx, q) })
}

func (h *series) Masks(ctx context.Context) ([]view.Mask, error) {
	return inside(ctx, h, func(s *session) ([]view.Mask, error) { return s.Masks(ctx) })
}

func (h *series) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return inside(ctx, h, func(s *session) (net.Conn, error) { return s.Dial(ctx, network, address) })
}

func (h *series) Workdir() string { return h.first.workdir }

func (h *series) Home(context.Context) (string, error) { return h.first.home, nil }

// The work can be read without a sandbox, so that it is not lost when none can start.

func (h *series) Changes(ctx context.Context, skipIgnored bool) (*changes.Set, error) {
	if _, err := h.enter(ctx, 1); err != nil {
		return nil, err
	}
	defer h.gate.Release(1)
	return h.files.Changes(ctx, skipIgnored)
}

func (h *series) Save(ctx context.Context, to image.Destination) (image.Image, error) {
	if _, err := h.enter(ctx, 1); err != nil {
		return image.Image{}, err
	}
	defer h.gate.Release(1)
	return h.files.Save(ctx, to)
}

func (h *series) Keep(ctx context.Context) (dir string, release func(), err error) {
	if _, err := h.enter(ctx, 1); err != nil {
		return "", nil, err
	}
	defer h.gate.Release(1)
	return h.files.Keep(ctx)
}

func (h *series) Close() (err error) {
	h.closing.Do(func() {
		h.mu.Lock()
		h.closed = true
		s := h.current
		h.mu.Unlock()
		if s != nil {
			s.renames.Stop()
			s.files.Stop()
			s.helper.Stop() // which ends the calls that hold the gate
		}
		_ = h.gate.Acquire(context.Background(), wholeGate) // fails only with its context
		defer h.gate.Release(wholeGate)
		if h.current != nil {
			err = h.current.Close()
		}
		err = errors.Join(err, h.work.Close())
	})
	return err
}
