package native

import (
	"context"
	"errors"
	"sync"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/layer/egress"
	"github.com/sandbox/sandbox/internal/layer/rootfs"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/layer/rootfs/rename"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
)

// session implements backend.Session.
type session struct {
	backend.NoHistory
	e      *Engine
	helper *client.Helper
	queued []*client.Request // the stages of the set-up
	once   bool              // as in backend.Request

	// This sandbox's share of the layers.
	files  *rootfs.Files
	cgroup cgroup.Sandbox
	link   *egress.Link

	// assistRenames sets these.
	filter  *seccomp.Filter
	renames *rename.Assistant

	env     []string
	workdir string
	running backend.Running

	mu       sync.Mutex
	closed   bool
	drained  bool   // the last command has ended, and every other process with it
	commands uint64 // how many have been started
	// users counts the calls that need the cgroup or the state directory to stay.
	users sync.WaitGroup
}

func (s *session) Workdir() string { return s.workdir }

// Alive implements backend.Spare.
func (s *session) Alive() bool { return s.helper.Err() == nil }

// use keeps Close from freeing the sandbox's resources, until s.users.Done.
func (s *session) use() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return spec.ErrClosed
	}
	s.users.Add(1)
	return nil
}

func (s *session) Changes(ctx context.Context, skipIgnored bool) (*changes.Set, error) {
	if err := s.use(); err != nil {
		return nil, err
	}
	defer s.users.Done()
	return s.files.Changes(ctx, skipIgnored)
}

func (s *session) Save(ctx context.Context, dir string) (image.Image, error) {
	if err := s.use(); err != nil {
		return image.Image{}, err
	}
	defer s.users.Done()
	return s.files.Save(ctx, dir)
}

func (s *session) Keep(context.Context) (dir string, release func(), err error) {
	if err := s.use(); err != nil {
		return "", nil, err
	}
	defer s.users.Done()
	return s.files.Keep()
}

func (s *session) Close() error {
	s.mu.Lock()
	already, drained := s.closed, s.drained
	s.closed = true
	s.mu.Unlock()
	if already {
		return nil
	}
	if s.once {
		s.e.pool.Refill()
	}
	if drained {
		// Only the helper is left, so the caller need not wait.
		s.e.cleanups.Go(s.clean)
		return nil
	}
	return s.clean()
}

func (s *session) clean() error {
	s.renames.Stop()
	s.helper.Close()
	s.files.Disk.Stop()
	s.users.Wait()
	return errors.Join(s.link.Close(), s.cgroup.Remove(), s.files.Remove())
}
