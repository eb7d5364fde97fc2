package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/rootfs"
)

// A typical client closes the server's input, sends SIGTERM two seconds later, and
// SIGKILL after four. These deadlines count from the disconnect, and leave time to
// clean up before the SIGKILL.
const (
	mcpIgnoredTime = 2 * time.Second // for the files that git ignores
	mcpEditsTime   = 3 * time.Second // for the other files
	mcpKillTime    = 4 * time.Second // when SIGKILL is expected
)

// afterSignalAnd returns a context that ends once signaled has ended and deadline
// has passed. A client that sends no signal is willing to wait, so then there is no
// deadline.
func afterSignalAnd(signaled context.Context, deadline time.Time) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(signaled))
	time.AfterFunc(time.Until(deadline), func() { context.AfterFunc(signaled, cancel) })
	return ctx, cancel
}

// editsFirst applies or keeps the workspace's changes after the client has
// disconnected. Time is short, so it starts with the files that git does not ignore.
// The ignored ones can be far more numerous, and can usually be rebuilt.
func (d *delivery) editsFirst(signaled context.Context, c *calls) error {
	deadline := c.left.Add(mcpEditsTime)
	if d.keptDir == "" && d.lasting == nil {
		// Stopping early would lose all of a microVM's changes, so keep going. This long
		// deadline only lets a person give up with Ctrl-C.
		deadline = c.left.Add(time.Minute)
	}
	ctx, cancel := afterSignalAnd(signaled, deadline)
	defer cancel()
	edits, err := d.changes(ctx, true)
	if err != nil {
		return err
	}
	defer edits.Close()
	// A file cannot replace a directory that still holds ignored files, so in that
	// case everything is applied in one step.
	replacesDirectory := func(c rootfs.Change) bool { return c.Kind == rootfs.Modified && c.OldMode.IsDir() }
	if d.apply && !d.skipIgnored && slices.ContainsFunc(d.out.Changes, replacesDirectory) {
		return d.workspace(ctx, c.obstacle(edits), nil)
	}
	if d.apply {
		err = d.applyOrKeep(ctx, edits, c.obstacle(edits))
	} else {
		err = d.keepPatch(ctx, edits)
	}
	err = errors.Join(err, d.keepLeftOut(ctx, edits))
	if d.skipIgnored {
		return err
	}

	ctx, cancel = afterSignalAnd(signaled, c.left.Add(mcpIgnoredTime))
	defer cancel()
	errIgnored := d.ignoredToo(ctx, c)
	if kept, ok := errors.AsType[*spec.Kept](errIgnored); ok && ctx.Err() != nil {
		say("there was no time for the files that git ignores, which are kept in %s", shellWord(kept.Dir))
		return err
	}
	if errIgnored != nil {
		errIgnored = fmt.Errorf("of the files that git ignores: %w", errIgnored)
	}
	return errors.Join(err, errIgnored)
}

// ignoredToo applies the ignored files if the other changes were applied, and
// otherwise adds them to the kept patch.
func (d *delivery) ignoredToo(ctx context.Context, c *calls) error {
	delivered := len(d.out.Changes)
	all, err := d.changes(ctx, false)
	if err != nil {
		return err
	}
	defer all.Close()
	switch {
	case d.out.Applied != nil && *d.out.Applied:
		err = d.applyOrKeep(ctx, all, c.obstacle(all))
	case len(d.out.Changes) > delivered:
		err = d.keepPatch(ctx, all)
	}
	return errors.Join(err, d.keepLeftOut(ctx, all))
}
