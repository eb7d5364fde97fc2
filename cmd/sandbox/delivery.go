package main

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/sys/state"
	"github.com/sandbox/sandbox/policy"
	"github.com/sandbox/sandbox/rootfs"
)

// landing takes a session's files where the flags say. Work that cannot go there
// is kept as a patch, or else as the files that the command wrote, and a message
// names the place.
type landing struct {
	*review
	session *sandbox.Session
	policy  *policy.Policy
	out     *reviewed

	// net is where the files stay if this process dies. A microVM has none.
	net string
	// release lets the session discard its files. It does nothing once some had to be kept.
	release func()
	printed bool // the whole patch was written
	leftOut int  // the number of files that keepLeftOut has written
}

// open opens a session whose files are to land, after checking what can be checked.
func (r *review) open(ctx context.Context, sb *sandbox.Sandbox, p *policy.Policy, out *reviewed) (*landing, error) {
	if r.apply {
		if err := readyWorkspace(ctx, p); err != nil {
			return nil, fmt.Errorf("--apply: %w", err)
		}
	}
	session, err := sb.Open(ctx)
	if err != nil {
		return nil, err
	}
	l := &landing{review: r, session: session, policy: p, out: out, release: func() {}}
	if r.wanted() && !sb.Report().Layer(sandbox.MicroVM).Enforced {
		if l.net, l.release, err = session.Keep(ctx); err != nil {
			return nil, err
		}
	}
	return l, nil
}

// readyWorkspace finishes an interrupted Apply now, so that the command sees a whole tree.
func readyWorkspace(ctx context.Context, p *policy.Policy) error {
	found, err := changes.Prepare(ctx, hostPath(p.Workspace.Path), stateDir(p))
	if found.Finished {
		say("an earlier apply here was interrupted, and is now finished")
	}
	for _, dir := range found.Unknown {
		say("%s is from an interrupted apply that cannot be finished from here; check the workspace, and remove it", shellWord(dir))
	}
	return err
}

// changes returns the workspace's changes, for the caller to close.
func (l *landing) changes(ctx context.Context, skipIgnored bool) (*rootfs.Changes, error) {
	read := l.session.Changes
	if skipIgnored {
		read = l.session.UnignoredChanges
	}
	c, err := read(ctx)
	if err != nil {
		return nil, l.keepFiles(ctx, state.WorkspaceUpper, err)
	}
	l.out.Changes = c.List()
	return c, nil
}

// workspace lands the changes of `sandbox run`. obstacle, unless empty, is why
// they must not be applied.
func (l *landing) workspace(ctx context.Context, obstacle string, patch io.Writer) error {
	if l.apply {
		l.out.Applied = new(false)
	}
	c, err := l.changes(ctx, l.skipIgnored)
	if err != nil {
		return err
	}
	defer c.Close()
	var errDiff error
	if l.diff {
		errDiff = writePatch(ctx, c, patch)
		l.printed = errDiff == nil
	}
	if l.apply {
		err = l.applyOrKeep(ctx, c, obstacle)
	} else if errDiff != nil {
		err = l.keepPatch(ctx, c)
	}
	return errors.Join(errDiff, err, l.keepLeftOut(ctx, c))
}

// applyOrKeep applies the changes, and keeps them if it must not or cannot.
func (l *landing) applyOrKeep(ctx context.Context, c *rootfs.Changes, obstacle string) error {
	if open := (*changes.Set)(c).BeingWritten(); obstacle == "" && len(open) > 0 {
		l.out.Applied = new(false)
		err := fmt.Errorf("nothing was applied, because a background process was still writing %s", changes.Some(open))
		return errors.Join(err, l.keepPatch(ctx, c))
	}
	if obstacle != "" {
		if len(l.out.Changes) > 0 {
			say("%s, so the changes were not applied", obstacle)
		}
		return l.keepPatch(ctx, c)
	}
	err := c.Apply(ctx)
	l.out.Applied = new(err == nil)
	_, conflict := errors.AsType[*rootfs.ConflictError](err)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, changes.ErrUnfinished):
		return l.keepFiles(ctx, state.WorkspaceUpper, err) // no patch fits a tree that is half changed
	case conflict:
		// The patch starts from the files as they are now, so git would see no conflict.
		err = fmt.Errorf("%w\nthe kept patch would undo the host's own changes there: read it first, or give git apply --exclude", err)
	}
	return errors.Join(err, l.keepPatch(ctx, c))
}

// image saves the image, if asked to. obstacle is as in workspace.
func (l *landing) image(ctx context.Context, obstacle string) error {
	if l.save == "" {
		return nil
	}
	if obstacle != "" {
		say("%s, so no image was saved", obstacle)
		return l.keepRoot(ctx, nil)
	}
	img, err := l.session.Save(ctx, l.save)
	if err != nil {
		return l.keepRoot(ctx, err)
	}
	l.out.Saved = img.String()
	return nil
}
