package native

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/cgroups"
	"github.com/sandbox/sandbox/internal/changes"
	"github.com/sandbox/sandbox/internal/disklimit"
	"github.com/sandbox/sandbox/internal/fault"
	"github.com/sandbox/sandbox/internal/gateway"
	"github.com/sandbox/sandbox/internal/host"
	"github.com/sandbox/sandbox/internal/image"
	"github.com/sandbox/sandbox/internal/mounts"
	"github.com/sandbox/sandbox/internal/state"
	"github.com/sandbox/sandbox/internal/view"
)

// session implements backend.Session.
type session struct {
	e      *Engine
	helper *host.Helper
	setUp  []*host.Request
	once   bool

	state      string // the sandbox's folder on disk, if it needs one
	tree       *mounts.Tree
	group      *cgroups.Group
	attachment *gateway.Attachment

	view          *view.View // nil until the grants are bound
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
		return fault.ErrClosed
	}
	s.users.Add(1)
	return nil
}

// deny tells every running command, since a connection or a full disk does not
// say which one it came from.
func (s *session) deny(d backend.Denial) {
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
		errs = append(errs, state.Remove(s.state, s.e.user.ids))
	}
	return errors.Join(errs...)
}

// Changes scans the upper folder of a copy-on-write workspace.
func (s *session) Changes(ctx context.Context) (*changes.Set, error) {
	w := s.view.Workspace
	if w == nil || w.Kind != view.Overlay {
		return nil, fault.Conflict("Changes needs a copy-on-write workspace: see rootfs.CopyOnWrite")
	}
	if err := s.enter(); err != nil {
		return nil, err
	}
	defer s.users.Done()
	source := changes.Source{
		Upper: s.tree.Uppers[w.Path], Lower: w.Source, Target: w.Source, Since: s.opened,
		Map: s.e.user.ids, Ledger: &s.ledger, Temp: s.e.Spec.StateDir,
		Hidden: s.e.view.HiddenInWorkspace(s.view),
	}
	if w.FromImage {
		source.Lower, source.LowerIn, source.Target, source.Since = s.e.lease.Dir, w.Path, "", time.Time{}
	}
	return changes.Scan(ctx, source)
}

// Save writes the image with what the sandbox has changed in it.
func (s *session) Save(ctx context.Context, dir string) (image.Image, error) {
	if s.e.lease == nil {
		return image.Image{}, fault.Conflict("Save needs an image: see WithOverlay")
	}
	if err := s.enter(); err != nil {
		return image.Image{}, err
	}
	defer s.users.Done()
	uppers := []image.Upper{{Dir: s.tree.Uppers["/"], At: "/"}}
	if w := s.view.Workspace; w != nil && w.FromImage {
		uppers = append(uppers, image.Upper{Dir: s.tree.Uppers[w.Path], At: w.Path})
	}
	img, err := image.Save(ctx, dir, s.e.lease, uppers)
	if err != nil {
		return img, fmt.Errorf("save: %w", err)
	}
	return img, nil
}
