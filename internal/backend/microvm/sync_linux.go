package microvm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/sandbox/sandbox/internal/backend/microvm/copyin"
	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// neverSyncs is the error of a session that no later Sync will work in either. It also
// matches errors.ErrUnsupported, which tells a caller to stop trying.
type neverSyncs struct{ error }

func (e neverSyncs) Unwrap() []error { return []error{e.error, errors.ErrUnsupported} }

// workspace returns a copy of what Changes compares with.
func (s *Session) workspace() changes.Source {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.source
}

// sync sends the guest what has changed in the host's workspace. Only one of sync and
// checkpoint may run at a time.
func (s *Session) sync(ctx context.Context) error {
	source := s.workspace()
	if source.Target == "" {
		return nil
	}
	if err := s.CheckHistory("Sync"); err != nil {
		return neverSyncs{err}
	}
	if proto.Bare(&s.policy.spec) {
		return neverSyncs{spec.Conflict("Sync needs the namespace layer")}
	}
	unlock, err := changes.HoldStill(ctx, source.Target)
	if err != nil {
		return err
	}
	defer unlock()
	plan, err := s.planUpdate(source)
	if err != nil {
		return err
	}
	track := plan.Tracking
	errSync := s.Update(ctx, source.Ledger.Placed(), func(w io.Writer) error { return copyin.Pack(ctx, w, plan) })
	has := track.After
	if errSync != nil {
		has = track.Interrupted()
	}
	if s.copied, err = has.Encode(); err != nil || errSync != nil {
		return errors.Join(errSync, err)
	}
	// From here on, the guest says which of the host's earlier changes are conflicts.
	s.mu.Lock()
	defer s.mu.Unlock()
	s.source.Since = track.Now
	s.source.Ledger.Clear()
	return nil
}

// planUpdate looks at the host again, and returns the plan for what the guest lacks of
// the workspace.
func (s *Session) planUpdate(source changes.Source) (copyin.Plan, error) {
	dir := source.Target
	track := &copyin.Tracking{Top: dir, Now: time.Now(), After: copyin.Copied{}}
	seen, plan, err := s.policy.look()
	if err != nil {
		return plan, err
	}
	if now, err := os.Stat(dir); err != nil || seen.Workspace.Source != dir || !os.SameFile(now, source.Opened) {
		return plan, fmt.Errorf("%s is no longer the directory that the sandbox saw", dir)
	}
	if track.Before, err = copyin.DecodeCopied(s.copied); err != nil {
		return plan, fmt.Errorf("the list of the guest's files is damaged: %w", err)
	}
	plan.Grants = slices.DeleteFunc(plan.Grants, func(grant string) bool { return !pathname.Within(grant, dir) })
	plan.Links, plan.Tracking = nil, track

	s.noteMasks(seen)
	hidden := slices.Concat(source.Hidden, s.policy.view.HiddenInWorkspace(seen))
	slices.Sort(hidden)
	s.mu.Lock()
	s.source.Hidden = slices.Compact(hidden)
	s.mu.Unlock()
	changes.AwaitFileClock(track.Now)
	return plan, nil
}
