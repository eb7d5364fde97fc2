package rootfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/layer/rootfs/truststore"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// This file changes a Work's layers between two sandboxes. Each change has two halves. The
// first runs while the old sandbox is alive and does all that is likely to fail, so that a
// failure leaves the session as it was. The second, a Switch, runs once that sandbox is gone.

// Switch is the second half of a change of layers.
type Switch func(context.Context) error

// uppers returns the names of the upper directories that checkpoints take.
func (w *Work) uppers() []string {
	if w.copy != nil { // which has the other two names
		return []string{state.RootUpper, state.PrivateUpper}
	}
	return []string{state.RootUpper, state.WorkspaceUpper, state.GitUpper, state.PrivateUpper}
}

var errTooManyLayers = fmt.Errorf("the session has %d layers that could not be merged, which is the limit", mounts.MaxFrozen)

// Opener opens a path inside the sandbox, with O_PATH.
type Opener func(ctx context.Context, name string) (*os.File, error)

// Freezes reports whether the sandbox can have upper directories.
func (f *Files) Freezes() bool { return f.tree != nil && f.canLayer() == nil }

// Freeze turns the upper directories into frozen layers, which copies nothing of them. No
// process may be running.
func (f *Files) Freeze(ctx context.Context, open Opener) (Switch, error) {
	if len(f.parts(checkpoint.Layers)) >= mounts.MaxFrozen {
		return nil, errTooManyLayers
	}
	if err := cmp.Or(f.Record(ctx), f.needStore()); err != nil {
		return nil, err
	}
	if !f.layered {
		if _, err := f.snapshotMemory(ctx, f.State, open, nil); err != nil {
			return nil, errors.Join(err, f.remove(filepath.Join(f.State, state.PrivateUpper)))
		}
	}
	var finish Switch
	err := f.keepFrozen(ctx, f.parts(checkpoint.Layers), f.State)
	if err == nil {
		finish, err = f.beginFreeze()
	}
	if err != nil {
		f.keptFrozen = false // it may have the upper directories' files too
	}
	if err != nil && !f.layered {
		err = errors.Join(err, f.remove(filepath.Join(f.State, state.PrivateUpper)))
	}
	return finish, err
}

func (w *Work) needStore() (err error) {
	if w.State == "" {
		err = w.makeState()
	}
	if err == nil && w.store == nil {
		w.store, err = checkpoint.Temporary(w.root.config.Spec.StateDir, w.root.config.IDs)
	}
	return err
}

// checkRoom fails if the disk has too little room to mount overlays again.
func checkRoom(dir string) error {
	const bytes, inodes = 512 << 10, 128
	var disk unix.Statfs_t
	err := unix.Statfs(dir, &disk)
	if err == nil && (disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < bytes || disk.Files > 0 && disk.Ffree < inodes) {
		err = unix.ENOSPC
	}
	if err != nil {
		return &fs.PathError{Op: "make room in", Path: dir, Err: err}
	}
	return nil
}

// newPart returns a part for the next change. A lasting session's commands will write to it.
func (w *Work) newPart() (*checkpoint.Part, error) {
	if err := checkRoom(w.State); err != nil {
		return nil, err
	}
	part, err := w.store.NewPart()
	if err != nil || !w.store.Lasting() {
		return part, err
	}
	if err := w.giveToCommands(part.Dir); err != nil {
		return nil, errors.Join(err, checkpoint.Release(part))
	}
	return part, nil
}

func (w *Work) commit(frozen []*checkpoint.Part, live *checkpoint.Part) error {
	return w.commitWith(frozen, live, w.copied)
}

func (w *Work) commitWith(frozen []*checkpoint.Part, live *checkpoint.Part, copied checkpoint.Stacks) error {
	stacks := checkpoint.Stacks{checkpoint.Layers: frozen, checkpoint.Live: {live}}
	maps.Copy(stacks, copied)
	err := w.store.Commit(w.head.Origin, stacks)
	if err == nil {
		w.copied = copied
	}
	return err
}

func (w *Work) beginFreeze() (Switch, error) {
	frozen, revision := w.parts(checkpoint.Layers), w.ledger.Baseline.Revision()
	if err := w.ledger.Baseline.Flush(); err != nil {
		return nil, err
	}
	part, err := w.newPart()
	if err != nil {
		return nil, err
	}
	if !w.store.Lasting() {
		return func(ctx context.Context) error {
			w.frozenRevision = revision
			errMove := w.moveUppers(part)
			return errors.Join(errMove, w.takeLayers(ctx, append(frozen, part), part))
		}, nil
	}
	// A lasting session's live directory is a part already, and the new part takes its place.
	last := w.live
	if last != nil {
		frozen = append(frozen, last)
	}
	if err := w.commit(frozen, part); err != nil {
		return nil, errors.Join(err, checkpoint.Release(part))
	}
	return func(ctx context.Context) error {
		w.live, w.frozenRevision = part, revision
		return w.takeLayers(ctx, frozen, last)
	}, nil
}

// moveUppers moves a temporary session's upper directories and its journal into a part.
func (w *Work) moveUppers(part *checkpoint.Part) (err error) {
	agent := owner.New(w.root.config.IDs)
	defer agent.Close()
	move := func(name string) error {
		if err := agent.Rename(filepath.Join(w.State, name), filepath.Join(part.Dir, name)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	for _, name := range w.uppers() {
		err = errors.Join(err, move(name))
	}
	return errors.Join(err, w.ledger.Baseline.AtRest(func() error { return move(baseline.Journal) }))
}

// takeLayers makes frozen the session's layers. newest, if not nil, is the one that has just been
// frozen, whose hold the caller gives up.
func (w *Work) takeLayers(ctx context.Context, frozen []*checkpoint.Part, newest *checkpoint.Part) error {
	w.layered = true
	err := w.head.Set(checkpoint.Layers, frozen, nil)
	w.attachJournal()
	if newest != nil {
		truststore.Strip(filepath.Join(newest.Dir, state.RootUpper))
		for _, name := range w.uppers() {
			_ = unix.Rmdir(filepath.Join(newest.Dir, name)) // succeeds only if the layer is empty
		}
		err = errors.Join(err, w.removeMountState(newest.Dir), checkpoint.Release(newest))
	}
	if merged := w.compact(ctx, nil, frozen); merged != nil {
		// If the manifest cannot be written, the layers stay as they are.
		if w.commit(merged, w.live) == nil {
			err = errors.Join(err, w.head.Set(checkpoint.Layers, merged, nil))
			w.attachJournal()
		}
		err = errors.Join(err, checkpoint.Release(merged...))
	}
	return err
}

// removeMountState removes the entries of dir that served one sandbox's mounts.
func (w *Work) removeMountState(dir string) error {
	entries, err := os.ReadDir(dir)
	var paths []string
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), mounts.WorkPrefix) || e.Name() == mounts.ShieldName {
			paths = append(paths, filepath.Join(dir, e.Name()))
		}
	}
	return errors.Join(err, w.remove(paths...))
}

// CheckPresent fails if the directory of a checkpoint that the work builds on has been removed.
func (w *Work) CheckPresent() error { return w.head.CheckPresent() }

// Ready prepares a Work for its next sandbox, once the last one is gone.
func (w *Work) Ready() error {
	if w.live != nil {
		if err := w.removeMountState(w.live.Dir); err != nil {
			return err
		}
	}
	return w.removeMountState(w.State)
}

// Checkpoint returns the session's state just after a Freeze.
func (w *Work) Checkpoint(ctx context.Context) (*checkpoint.Checkpoint, error) {
	return w.checkpointOf(ctx, w.parts(checkpoint.Layers), w.ledger.Baseline)
}

func (w *Work) checkpointOf(ctx context.Context, frozen []*checkpoint.Part, base *baseline.Baseline) (*checkpoint.Checkpoint, error) {
	c, err := w.head.Clone()
	if err != nil {
		return nil, err
	}
	return c, cmp.Or(c.Set(checkpoint.Layers, frozen, base), w.addCopy(ctx, c))
}

// Restore goes to a checkpoint's layers. The Switch hands discard the removal of what has
// been written since, which can take long and which nothing has to wait for.
func (w *Work) Restore(ctx context.Context, to *checkpoint.Checkpoint, discard func(func() error)) (Switch, error) {
	if err := cmp.Or(w.head.Origin.Admit("the checkpoint", to.Origin), to.CheckPlace(w.current.Load().Policy.Spec), w.needStore()); err != nil {
		return nil, err
	}
	base, err := to.Baseline(checkpoint.Layers)
	if err != nil {
		return nil, err
	}
	head, err := w.store.Adopt(ctx, to)
	if err != nil {
		return nil, err
	}
	part, err := w.newPart()
	if err != nil {
		return nil, errors.Join(err, head.Close())
	}
	finish := func(ctx context.Context) (err error) {
		oldHead, oldLive := w.head, cmp.Or(w.live, part)
		w.ledger.Baseline.Attach("", nil)
		if w.store.Lasting() {
			w.live = part
		} else {
			err = errors.Join(w.keepFrozen(ctx, head.Parts(checkpoint.Layers)), w.moveUppers(part))
		}
		w.layered = true
		w.become(head, base)
		discard(func() error { return errors.Join(oldHead.Close(), checkpoint.Release(oldLive)) })
		// A checkpoint may have the layers of snapshots on top of the frozen ones, so they would add up.
		return errors.Join(err, w.takeLayers(ctx, head.Parts(checkpoint.Layers), nil))
	}
	if w.copy != nil {
		return w.restoreCopy(head, part, finish)
	}
	if err := w.commit(head.Parts(checkpoint.Layers), part); err != nil {
		return nil, errors.Join(err, head.Close(), checkpoint.Release(part))
	}
	return finish, nil
}
