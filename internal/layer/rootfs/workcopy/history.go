package workcopy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/snapshot"
)

// restoringName is a file in a tip. While it exists, the copy may hold a mix of two states,
// and the next opening restores the committed one.
const restoringName = "restoring"

// Checkpoint records the copy as it is now. It returns the parts of that state, each with a
// hold for the caller to release. A file that a process is writing may be recorded half-written.
func (c *Copy) Checkpoint(ctx context.Context, commit Commit) (parts []*checkpoint.Part, err error) {
	if err := c.lock(ctx); err != nil {
		return nil, err
	}
	defer c.unlock()
	if err := c.freeze(func(part *snapshot.Writer) error { return c.dir.Record(ctx, part) }, commit); err != nil {
		return nil, err
	}
	// Merging only keeps the list short, so after a failure the parts stay as they are.
	for c.stack.Mergeable() > 0 {
		if err := c.merge(ctx, c.stack.Mergeable(), commit); err != nil {
			break
		}
	}
	for _, p := range c.parts {
		parts = append(parts, p.Hold())
	}
	return parts, nil
}

// freeze has write fill the tip, makes that the newest part, and starts a new tip.
func (c *Copy) freeze(write func(*snapshot.Writer) error, commit Commit) error {
	part, err := c.stack.NewPart(c.tip.Dir)
	if err != nil {
		return err
	}
	defer part.Close()
	if err := write(part); err != nil {
		return err
	}
	revision := c.revision()
	if part.Empty() && len(c.parts) > 0 && revision == c.frozenRevision {
		return nil
	}
	if err := errors.Join(part.Finish(), c.flush()); err != nil {
		return err
	}
	tip, err := c.config.Store.NewPart()
	if err != nil {
		return err
	}
	parts := append(slices.Clone(c.parts), c.tip)
	if err := commit(c.stacks(parts, tip)); err != nil {
		return errors.Join(err, checkpoint.Release(tip))
	}
	part.Push()
	c.parts, c.tip, c.frozenRevision = parts, tip, revision
	c.attach()
	return nil
}

// revision grows whenever a baseline changes. A tip that a lasting session reopens may have a
// journal already, so it starts above any frozenRevision.
func (p *position) revision() int {
	sum := 1
	for _, l := range p.ledgers {
		sum += l.Baseline.Revision()
	}
	return sum
}

// merge replaces the newest parts with one.
func (c *Copy) merge(ctx context.Context, count int, commit Commit) error {
	merged, err := c.config.Store.NewPart()
	if err != nil {
		return err
	}
	kept, old := c.parts[:len(c.parts)-count], c.parts[len(c.parts)-count:]
	parts := append(slices.Clone(kept), merged)
	replace, err := c.stack.Merge(ctx, merged.Dir, count)
	for source := range c.ledgers {
		for _, name := range journals(old, source) {
			if err == nil {
				_, err = baseline.Append(journal(merged, source), name, 0)
			}
		}
	}
	if err == nil {
		err = commit(c.stacks(parts, c.tip))
	}
	if err != nil {
		return errors.Join(err, checkpoint.Release(merged))
	}
	replace()
	c.parts = parts
	c.attach()
	return checkpoint.Release(old...)
}

// Restore takes the copy to a checkpoint's state, under the masks of sources. No command
// may be running. In a lasting store the parts have to be the store's own.
func (c *Copy) Restore(ctx context.Context, to *checkpoint.Checkpoint, sources []Source, commit Commit) error {
	if err := c.lock(ctx); err != nil {
		return err
	}
	defer c.unlock()
	c.update(sources)
	return c.restore(ctx, to.Parts(checkpoint.Copies), commit)
}

func (c *Copy) restore(ctx context.Context, parts []*checkpoint.Part, commit Commit) error {
	if len(parts) == 0 {
		return errors.New("the checkpoint has no copy of the workspace")
	}
	if err := c.makeFiles(); err != nil {
		return err
	}
	tip, err := c.config.Store.NewPart()
	if err != nil {
		return err
	}
	other, err := c.load(ctx, parts, tip)
	if err := errors.Join(err, checkpoint.Release(tip)); err != nil {
		return err
	}
	defer func() { _ = other.leave() }() // a sweep or the next opening removes what is left
	staged, err := c.dir.Stage(ctx, other.stack)
	if err != nil {
		return err
	}
	marker := filepath.Join(tip.Dir, restoringName)
	err = os.WriteFile(marker, nil, 0o600)
	if err == nil {
		err = commit(c.stacks(parts, tip))
	}
	if err != nil {
		staged.Close()
		return err
	}
	c.position, other = other, c.position
	err = staged.Commit()
	staged.Close()
	if err != nil {
		err = fmt.Errorf("only some files were put back; mend the cause, and restore again: %w", err)
	}
	// Commands may run even after a failure, so the masks go on and the marker goes away.
	return errors.Join(err, c.fit(context.WithoutCancel(ctx), discard), os.Remove(marker))
}
