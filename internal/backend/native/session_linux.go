package native

import (
	"errors"
	"io/fs"
	"sync"
	"time"

	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/disklimit"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// session implements backend.Session.
type session struct {
	e      *Engine
	helper *client.Helper
	setUp  []*client.Request
	once   bool

	state      string // the sandbox's folder on disk, if it needs one
	keeper     state.Keeper
	tree       *mounts.Tree
	group      *cgroup.Group
	attachment *gateway.Attachment

	view          *view.View  // nil until the grants are bound
	workspace     fs.FileInfo // a copy-on-write one's host directory, as of then
	opened        time.Time
	env           []string
	home, workdir string
	ledger        changes.Ledger
	disk          *disklimit.Watch

	mu       sync.Mutex
	closed   bool
	drained  bool // the last command has ended, and all else with it
	commands uint64
	running  map[*process]bool
	// users counts the calls that need the cgroup or the state folder to stay.
	users sync.WaitGroup
}

func (s *session) Workdir() string { return s.workdir }

// enter keeps the sandbox's resources until s.users.Done.
func (s *session) enter() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return spec.ErrClosed
	}
	s.users.Add(1)
	return nil
}

// deny tells every running command, since a connection or a full disk does not
// say which one it came from.
func (s *session) deny(d spec.Denial) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for p := range s.running {
		p.denials.Add(d)
	}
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
		// Only the helper is left, and the kernel is slow to take namespaces apart.
		s.e.cleanLater(s.clean)
		return nil
	}
	return s.clean()
}

func (s *session) clean() error {
	s.helper.Close()
	s.disk.Stop()
	s.users.Wait()
	var errs []error
	if s.attachment != nil {
		errs = append(errs, s.attachment.Close())
	}
	if s.group != nil {
		errs = append(errs, s.group.Remove())
	}
	if s.state != "" {
		errs = append(errs, s.keeper.Remove(s.state, s.e.user.ids))
	}
	return errors.Join(errs...)
}
