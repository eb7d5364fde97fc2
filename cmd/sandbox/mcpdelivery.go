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

// Clients close the server's input, send TERM after two seconds and KILL after
// four. Work stops in time to tidy up, counted from the client's leaving.
const (
	mcpIgnoredTime = 2 * time.Second
	mcpEditsTime   = 3 * time.Second
	mcpKillTime    = 4 * time.Second
)

// afterSignalAnd returns a context that ends once signaled has ended and deadline
// has passed. A client that sends no signal is waiting, and gets all the work done.
func afterSignalAnd(signaled context.Context, deadline time.Time) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(signaled))
	time.AfterFunc(time.Until(deadline), func() { context.AfterFunc(signaled, cancel) })
	return ctx, cancel
}

// editsFirst lands the files that git does not ignore, and only then the others,
// which can be a thousand times as many and can be built again.
func (l *landing) editsFirst(signaled context.Context, c *calls) error {
	deadline := c.left.Add(mcpEditsTime)
	if l.net == "" {
		// Stopping would save nothing of a microVM's. This serves a person's Ctrl-C.
		deadline = c.left.Add(time.Minute)
	}
	ctx, cancel := afterSignalAnd(signaled, deadline)
	defer cancel()
	edits, err := l.changes(ctx, true)
	if err != nil {
		return err
	}
	defer edits.Close()
	// A file cannot take the place of a directory that still holds ignored files.
	replacesDirectory := func(c rootfs.Change) bool { return c.Kind == rootfs.Modified && c.OldMode.IsDir() }
	if l.apply && !l.skipIgnored && slices.ContainsFunc(l.out.Changes, replacesDirectory) {
		return l.workspace(ctx, c.obstacle(edits), nil)
	}
	if l.apply {
		err = l.applyOrKeep(ctx, edits, c.obstacle(edits))
	} else {
		err = l.keepPatch(ctx, edits)
	}
	err = errors.Join(err, l.keepLeftOut(ctx, edits))
	if l.skipIgnored {
		return err
	}

	ctx, cancel = afterSignalAnd(signaled, c.left.Add(mcpIgnoredTime))
	defer cancel()
	errIgnored := l.ignoredToo(ctx, c)
	if kept, ok := errors.AsType[*spec.Kept](errIgnored); ok && ctx.Err() != nil {
		say("there was no time for the files that git ignores, which are kept in %s", shellWord(kept.Dir))
		return err
	}
	if errIgnored != nil {
		errIgnored = fmt.Errorf("of the files that git ignores: %w", errIgnored)
	}
	return errors.Join(err, errIgnored)
}

// ignoredToo takes the ignored files where the edits went.
func (l *landing) ignoredToo(ctx context.Context, c *calls) error {
	landed := len(l.out.Changes)
	all, err := l.changes(ctx, false)
	if err != nil {
		return err
	}
	defer all.Close()
	switch {
	case l.out.Applied != nil && *l.out.Applied:
		err = l.applyOrKeep(ctx, all, c.obstacle(all))
	case len(l.out.Changes) > landed:
		err = l.keepPatch(ctx, all)
	}
	return errors.Join(err, l.keepLeftOut(ctx, all))
}
