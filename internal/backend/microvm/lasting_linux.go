package microvm

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/spec"
)

// A guest's disk is of no use without its memory, which a crash loses. So the state of a
// lasting session is a checkpoint, and it takes a new one whenever a command has finished.

// openAt opens the lasting session in dir.
func (e *Engine) openAt(ctx context.Context, p *Policy, dir string) (backend.Session, error) {
	own, err := p.origin()
	if err != nil {
		return nil, err
	}
	store, head, err := checkpoint.OpenAt(dir, own)
	if err != nil {
		return nil, err
	}
	defer head.Close()
	var s *Session
	if parts := head.Parts(checkpoint.Machine); len(parts) == 0 {
		s, err = e.open(ctx, p, false)
		if err == nil {
			if err = s.CheckHistory("OpenAt"); err != nil {
				_ = s.Close()
			}
		}
	} else if s, err = e.launcher.resume(ctx, p, head, withoutCommands); err != nil && ctx.Err() == nil {
		err = fmt.Errorf("open the session in %s: %w\nits files are still in the ext4 image %s", dir, inGuest(err), filepath.Join(parts[0].Dir, diskFile))
	}
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	r := newRestorable(s)
	r.store, r.lasting = store, true
	return r, nil
}

// commit makes a checkpoint the state that the next OpenAt finds, if the session lasts.
func (r *restorable) commit(cp *checkpoint.Checkpoint) error {
	return r.store.Commit(cp.Origin, checkpoint.Stacks{checkpoint.Machine: cp.Parts(checkpoint.Machine)})
}

// keep commits the present state of a lasting session. The caller has the turn.
func (r *restorable) keep(ctx context.Context, s *Session) error {
	cp, err := r.checkpoint(ctx, s)
	if err != nil {
		return fmt.Errorf("keep the session's latest files in %s: %w", r.store.Dir(), err)
	}
	return cp.Close()
}

// commandFinished commits what a command wrote, if the session lasts.
func (r *restorable) commandFinished() error {
	if !r.lasting {
		return nil
	}
	ctx := context.Background()
	err := r.inTurn(ctx, func(s *Session) error { return r.keep(ctx, s) })
	if errors.Is(err, spec.ErrClosed) {
		return nil // Close commits it, and reports a failure
	}
	return err
}
