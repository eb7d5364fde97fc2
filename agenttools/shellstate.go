package agenttools

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"sync"
	"sync/atomic"

	"github.com/sandbox/sandbox/internal/agent/shellstate"
)

const statePath = "~/" + shellstate.File

// shell is what a Set knows of the shell's state, which itself lives in the sandbox.
type shell struct {
	// known is the state that the last command began with. It spares the next one printing it.
	known  atomic.Pointer[shellstate.State]
	saving sync.Mutex
	// placedIn is one more than the session's epoch, once placeState has seen the file in it.
	placedIn atomic.Uint64
}

// placeState mends the paths in a state that has come from another session, as a fork's has.
// If that fails, the command's own errors will show the paths.
func (s *Set) placeState(ctx context.Context) {
	if epoch := s.inner.Epoch() + 1; s.shell.placedIn.Load() != epoch && s.saveState(ctx, nil) == nil {
		s.shell.placedIn.Store(epoch)
	}
}

// saveState merges changes into the file, so that commands that overlap each keep their own.
func (s *Set) saveState(ctx context.Context, changes shellstate.Changes) error {
	s.shell.saving.Lock()
	defer s.shell.saving.Unlock()
	old, err := s.session.ReadFile(ctx, statePath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	home, err := s.inner.Backend.Home(ctx)
	if err != nil {
		return err
	}
	// Without namespaces, the temporary directory lies beside the home.
	places := shellstate.Places{s.session.Workdir(), home, path.Dir(home)}
	if len(changes) == 0 && !places.HaveMoved(old) {
		return nil
	}
	content, err := shellstate.Update(old, places, changes)
	if err != nil {
		return err
	}
	// Another shell may be reading the file.
	if err := s.session.WriteFile(ctx, statePath+".new", content, 0o600); err != nil {
		return err
	}
	return s.session.Rename(ctx, statePath+".new", statePath)
}

// ResetShell makes the next command of [Set.Shell] start in [sandbox.Session.Workdir], with only
// the sandbox's own variables. Jobs carry on.
func (s *Set) ResetShell(ctx context.Context) error {
	s.shell.saving.Lock()
	defer s.shell.saving.Unlock()
	if err := s.session.Remove(ctx, statePath); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
