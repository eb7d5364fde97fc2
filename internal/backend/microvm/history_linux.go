package microvm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"sync"
	"syscall"

	"github.com/sandbox/sandbox/internal/agent/search"
	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/filetree"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// restorable is a session that can replace its guest by one from a checkpoint. It
// implements backend.Session.
type restorable struct {
	turn    chan struct{}     // holds one while Checkpoint, Restore, Sync or Close runs
	store   *checkpoint.Store // nil until the first checkpoint, unless lasting
	lasting bool              // it is from OpenAt

	mu      sync.Mutex
	session *Session
	closed  bool
}

func newRestorable(s *Session) *restorable {
	return &restorable{turn: make(chan struct{}, 1), session: s}
}

func (r *restorable) current() *Session {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.session
}

// inTurn calls do once no other such call is running.
func (r *restorable) inTurn(ctx context.Context, do func(*Session) error) error {
	select {
	case r.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-r.turn }()
	r.mu.Lock()
	s, closed := r.session, r.closed
	r.mu.Unlock()
	if closed {
		return spec.ErrClosed
	}
	return inGuest(do(s))
}

// Checkpoint implements backend.History.
func (r *restorable) Checkpoint(ctx context.Context) (cp *checkpoint.Checkpoint, err error) {
	err = r.inTurn(ctx, func(s *Session) (err error) {
		if cp, err = r.checkpoint(ctx, s); err != nil {
			return fmt.Errorf("checkpoint: %w", err)
		}
		return nil
	})
	return cp, err
}

// Mark implements backend.History.
func (r *restorable) Mark(ctx context.Context) (*checkpoint.Checkpoint, error) {
	return r.Checkpoint(ctx)
}

// Compare implements backend.History. The host never reads a guest's disk.
func (r *restorable) Compare(_ context.Context, _, _ *checkpoint.Checkpoint) ([]checkpoint.Difference, error) {
	return nil, fmt.Errorf("compare a microVM's checkpoints: %w", errors.ErrUnsupported)
}

func (r *restorable) checkpoint(ctx context.Context, s *Session) (*checkpoint.Checkpoint, error) {
	err := cmp.Or(s.Err(), s.CheckHistory("Checkpoint"))
	switch {
	case err != nil:
	case r.lasting:
		// The disk alone then has the files, should the guest never run again.
		err = s.Flush(ctx)
	case r.store == nil:
		r.store, err = checkpoint.Temporary(s.machine.launcher.config.StateDir, ids.Map{})
	}
	if err != nil {
		return nil, err
	}
	cp, err := s.checkpoint(ctx, r.store)
	if err != nil {
		return nil, err
	}
	if err := r.commit(cp); err != nil {
		return nil, errors.Join(err, cp.Close())
	}
	return cp, nil
}

// Restore implements backend.History. The old guest runs until the new one does, so a
// failure changes nothing. It also works after the guest has died.
func (r *restorable) Restore(ctx context.Context, to *checkpoint.Checkpoint) error {
	return r.inTurn(ctx, func(old *Session) error {
		s, err := old.machine.launcher.resume(ctx, old.policy, to, withCommands)
		if err != nil {
			return fmt.Errorf("restore: %w", err)
		}
		own, err := r.store.Adopt(ctx, to)
		if err == nil {
			defer own.Close()
			err = r.commit(own)
		}
		if err != nil {
			return errors.Join(fmt.Errorf("restore: %w", err), s.Close())
		}
		r.mu.Lock()
		r.session = s
		r.mu.Unlock()
		old.Fail(backend.ErrRestored)
		if err := old.Close(); err != nil {
			old.machine.launcher.config.Logger.WarnContext(ctx, "sandbox: a replaced microVM was not wholly removed", "error", err)
		}
		return nil
	})
}

// Sync implements backend.History.
func (r *restorable) Sync(ctx context.Context) error {
	return r.inTurn(ctx, func(s *Session) error {
		if err := s.sync(ctx); err != nil {
			return fmt.Errorf("sync: %w", err)
		}
		return nil
	})
}

// Close implements backend.Inside.
func (r *restorable) Close() error {
	r.mu.Lock()
	s, first := r.session, !r.closed
	r.closed = true
	r.mu.Unlock()
	if !r.lasting {
		// This cuts short a call that has the turn. If that is Restore, it may still bring
		// a new guest.
		s.Client.Close()
	}
	r.turn <- struct{}{}
	defer func() { <-r.turn }()
	var err error
	if s = r.current(); r.lasting && first {
		err = inGuest(r.keep(context.Background(), s))
	}
	return errors.Join(err, s.Close(), r.store.Close())
}

// Start implements backend.Inside.
func (r *restorable) Start(ctx context.Context, cmd backend.Command) (backend.Process, error) {
	p, err := r.current().Start(ctx, cmd)
	if err != nil {
		return nil, err
	}
	return replaceable{p, r}, nil
}

// replaceable is a command that counts as killed if Restore replaces its guest.
type replaceable struct {
	backend.Process
	session *restorable
}

func (p replaceable) Wait() (backend.Status, error) {
	status, err := p.Process.Wait()
	if errors.Is(err, backend.ErrRestored) {
		status.Exited, status.Signal = true, syscall.SIGKILL
		return status, nil
	}
	if status.Exited {
		err = errors.Join(err, p.session.commandFinished())
	}
	return status, err
}

// The other calls go to the present guest.

func (r *restorable) ReadFile(ctx context.Context, path string, w io.Writer, limit int64) error {
	return r.current().ReadFile(ctx, path, w, limit)
}

func (r *restorable) WriteFile(ctx context.Context, path string, content io.Reader, perm fs.FileMode) error {
	return r.current().WriteFile(ctx, path, content, perm)
}

func (r *restorable) MkdirAll(ctx context.Context, path string, perm fs.FileMode) error {
	return r.current().MkdirAll(ctx, path, perm)
}

func (r *restorable) Symlink(ctx context.Context, target, path string) error {
	return r.current().Symlink(ctx, target, path)
}

func (r *restorable) Stat(ctx context.Context, path string) (backend.FileInfo, error) {
	return r.current().Stat(ctx, path)
}

func (r *restorable) ReadDir(ctx context.Context, path string) ([]backend.FileInfo, error) {
	return r.current().ReadDir(ctx, path)
}

func (r *restorable) Lstat(ctx context.Context, path string) (backend.FileInfo, error) {
	return r.current().Lstat(ctx, path)
}

func (r *restorable) Readlink(ctx context.Context, path string) (string, error) {
	return r.current().Readlink(ctx, path)
}

func (r *restorable) Chmod(ctx context.Context, path string, perm fs.FileMode) error {
	return r.current().Chmod(ctx, path, perm)
}

func (r *restorable) Remove(ctx context.Context, path string) error {
	return r.current().Remove(ctx, path)
}

func (r *restorable) Rename(ctx context.Context, from, to string) error {
	return r.current().Rename(ctx, from, to)
}

func (r *restorable) OpenFile(ctx context.Context, path string) (backend.Reader, error) {
	return r.current().OpenFile(ctx, path)
}

func (r *restorable) CreateFile(ctx context.Context, path string, perm fs.FileMode) (io.WriteCloser, error) {
	return r.current().CreateFile(ctx, path, perm)
}

func (r *restorable) WriteTree(ctx context.Context, path string, tree filetree.Tree) error {
	return r.current().WriteTree(ctx, path, tree)
}

func (r *restorable) ReadTree(ctx context.Context, path string, visit filetree.Visit) error {
	return r.current().ReadTree(ctx, path, visit)
}

func (r *restorable) Rewrite(ctx context.Context, path string, data []byte) error {
	return r.current().Rewrite(ctx, path, data)
}

func (r *restorable) Search(ctx context.Context, q search.Query) (search.Result, error) {
	return r.current().Search(ctx, q)
}

func (r *restorable) Masks(ctx context.Context) ([]view.Mask, error) { return r.current().Masks(ctx) }

func (r *restorable) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return r.current().Dial(ctx, network, address)
}

func (r *restorable) Workdir() string { return r.current().Workdir() }

func (r *restorable) Home(ctx context.Context) (string, error) { return r.current().Home(ctx) }

func (r *restorable) Changes(ctx context.Context, skipIgnored bool) (*changes.Set, error) {
	return r.current().Changes(ctx, skipIgnored)
}

func (r *restorable) Save(ctx context.Context, to image.Destination) (image.Image, error) {
	return r.current().Save(ctx, to)
}

func (r *restorable) Keep(ctx context.Context) (string, func(), error) {
	if r.lasting {
		return r.store.Dir(), func() {}, nil
	}
	return r.current().Keep(ctx)
}
