package rootfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// This file starts a Work that can have checkpoints: empty, from a checkpoint, or from a
// lasting session's directory.

// HasHistory reports whether a session with the paths of s can have checkpoints. They
// would undo nothing in a workspace that is written directly, unless there is an image too.
func (r *Root) HasHistory(s *spec.Spec) bool {
	c := &r.config
	if s.Guest && (s.Workspace == nil || s.Workspace.InImage) {
		return false // the host takes a guest's checkpoints, so it needs a history only for Sync
	}
	return r.copies(s) || c.Mounts && s.On(spec.Overlay) && (c.Image != nil || s.Workspace == nil || s.CopyOnWrite())
}

func (r *Root) origin(s *spec.Spec) (checkpoint.Origin, error) {
	c := &r.config
	o := checkpoint.Origin{Kind: checkpoint.Overlay, Image: checkpoint.Path(c.ImageName), UID: c.UID, GID: c.GID, IDs: c.IDs}
	if !s.CopyOnWrite() {
		return o, nil
	}
	if r.copies(s) {
		o.Kind = checkpoint.Copy
		if c.Mounts {
			o.Kind = checkpoint.MountedCopy
		}
	}
	o.Workspace, o.InImage = checkpoint.Path(s.Workspace.Dir), s.Workspace.InImage
	if o.InImage {
		return o, nil
	}
	dir, err := filepath.EvalSymlinks(s.Workspace.Dir)
	if err != nil {
		return o, fmt.Errorf("workspace: %w", err)
	}
	o.Workspace = checkpoint.Path(dir)
	return o, nil
}

// Begin lets an empty Work have checkpoints. s has the session's paths.
func (w *Work) Begin(s *spec.Spec) error {
	origin, err := w.root.origin(s)
	if err != nil {
		return err
	}
	if w.State == "" && origin.Workspace != "" {
		if err := w.makeState(); err != nil {
			return err
		}
	}
	w.releaseNotifier = changes.HoldNotifier()
	w.become(checkpoint.New(origin, nil, nil), baseline.New())
	return nil
}

// become makes head the session's state. Changes that were taken earlier keep the old
// ledger, so to the new state their Apply is like another session's.
func (w *Work) become(head *checkpoint.Checkpoint, base *baseline.Baseline) {
	w.ledger.Baseline.Attach("", nil)
	w.head, w.ledger = head, &changes.Ledger{Baseline: base}
	if !w.followsHost() {
		return
	}
	w.attachJournal()
	w.frozenRevision = 0
	if since := base.Since(); !since.IsZero() {
		base.SetSince(since) // which a checkpoint may have had in memory alone
	}
	w.ledger.Shield = func(save func(dir string) error) error { return w.root.shield(head, save) }
	// A command that is running must not see the other session's Apply either. After a failure,
	// this session's next call tries again.
	head.OnShield(func() {
		if f := w.current.Load(); f != nil {
			_ = f.AddShields(context.Background())
		}
	})
	// An overlay leaves a whiteout for a deleted file only if it knows of a lower one.
	w.ledger.Applied = func() { _ = w.current.Load().Refresh() }
}

// followsHost reports whether the session has a history, and an overlay on a workspace that the host may change.
func (w *Work) followsHost() bool {
	return w.head != nil && w.head.Origin.Kind == checkpoint.Overlay && w.head.Origin.Workspace != "" && !w.head.Origin.InImage
}

func (w *Work) attachJournal() {
	if w.followsHost() {
		w.ledger.Baseline.Attach(filepath.Join(w.liveDir(), baseline.Journal), checkpoint.Journals(w.parts(checkpoint.Layers)))
	}
}

// shield has save write a shield, if any session or checkpoint but own needs one.
func (r *Root) shield(own *checkpoint.Checkpoint, save func(dir string) error) error {
	workspace := own.Origin.Workspace
	if len(checkpoint.Others(workspace, own)) == 0 {
		return nil
	}
	store, err := checkpoint.Temporary(r.config.Spec.StateDir, r.config.IDs)
	if err != nil {
		return err
	}
	defer store.Close()
	part, err := store.NewPart()
	if err != nil {
		return err
	}
	if err = save(part.Dir); err == nil {
		checkpoint.Shield(workspace, own, part)
	}
	return errors.Join(err, checkpoint.Release(part))
}

// Resume returns a Work that starts from a checkpoint. It returns one to Close even with an error.
func (r *Root) Resume(s *spec.Spec, from *checkpoint.Checkpoint) (*Work, error) {
	w := r.NewWork()
	origin, err := r.origin(s)
	if err := cmp.Or(err, w.canLayer(), origin.Admit("the checkpoint", from.Origin), from.CheckPlace(s)); err != nil {
		return w, err
	}
	base, err := from.Baseline(checkpoint.Layers)
	if err != nil {
		return w, err
	}
	if err := w.makeState(); err != nil {
		return w, err
	}
	head, err := from.Clone()
	if err != nil {
		return w, err
	}
	w.layered, w.releaseNotifier = true, changes.HoldNotifier()
	w.become(head, base)
	return w, nil
}

// OpenAt returns the Work of a lasting session. It returns one to Close even with an error.
func (r *Root) OpenAt(ctx context.Context, s *spec.Spec, dir string) (*Work, error) {
	w := r.NewWork()
	origin, err := r.origin(s)
	if err := cmp.Or(err, r.mayLayer(), checkpoint.CheckSessionDir(s, dir), r.checkSessionDisk(dir)); err != nil {
		return w, err
	}
	w.store, w.head, err = checkpoint.OpenAt(dir, origin)
	if err != nil {
		return w, err
	}
	w.State, w.layered, w.releaseNotifier = w.store.Scratch(), true, changes.HoldNotifier()
	w.copied = checkpoint.Stacks{checkpoint.Copies: w.parts(checkpoint.Copies), checkpoint.LiveCopy: w.parts(checkpoint.LiveCopy)}
	if err := w.reopen(ctx); err != nil {
		return w, fmt.Errorf("open the session in %s: %w", dir, err)
	}
	return w, nil
}

// checkSessionDisk refuses a lasting session's directory if its overlays could not be mounted there.
func (r *Root) checkSessionDisk(dir string) error {
	if !r.config.Mounts || state.HoldsUppers(dir) {
		return nil
	}
	return errNoUppers("a lasting session", dir, fmt.Sprintf("point %s at a volume or a local disk", spec.SessionDir))
}

// reopen freezes what the last opening wrote, however that ended.
func (w *Work) reopen(ctx context.Context) error {
	frozen, last := w.parts(checkpoint.Layers), w.parts(checkpoint.Live)
	for _, journal := range checkpoint.Journals(last) {
		if err := baseline.Repair(journal); err != nil {
			return err
		}
	}
	base, err := baseline.Load(checkpoint.Journals(slices.Concat(frozen, last)))
	if err != nil {
		return err
	}
	if len(last) > 0 {
		w.live = last[0].Hold()
	}
	if err := cmp.Or(w.head.Set(checkpoint.Live, nil, nil), w.giveToCommands(w.State)); err != nil {
		return err
	}
	w.become(w.head, base)
	w.reopened = true
	if err := w.recordLast(ctx); err != nil {
		return err
	}
	finish, err := w.beginFreeze()
	if err != nil {
		return err
	}
	return finish(ctx)
}

// recordLast records the paths that a crash kept the last opening from recording.
func (w *Work) recordLast(ctx context.Context) error {
	if w.live == nil || !w.followsHost() {
		return nil
	}
	source := w.written(state.WorkspaceUpper)
	if filepath.Dir(source.Upper) != w.live.Dir {
		return nil
	}
	if _, err := os.Lstat(source.Upper); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	source.Lower, source.Ledger = string(w.head.Origin.Workspace), w.ledger
	return changes.RecordOnce(ctx, source)
}
