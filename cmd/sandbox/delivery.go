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

// delivery carries out --diff, --apply and --save at the end of a session. Work is
// never lost: what cannot go where the flags say is kept as a patch, or failing that
// as the files that the command wrote, and a message gives the location. In a
// named session the work is safe where it is, and the message points there.
type delivery struct {
	*review
	session *sandbox.Session
	policy  *policy.Policy
	out     *reviewOutcome

	// keptDir is the directory, from Session.Keep, in which the files stay if this
	// process dies. It is empty for a microVM, whose files are inside the guest, and
	// for a named session.
	keptDir string
	// release lets the session discard its files when it closes. keepFiles replaces it
	// with a function that does nothing.
	release func()
	printed bool   // the whole patch was written
	pointed bool   // pointAtSession has spoken
	leftOut int    // the number of files that keepLeftOut has written
	warning string // the last that warnOfUndoing gave
}

// open opens a session, and arranges for its files to survive until they are
// delivered.
func (r *review) open(ctx context.Context, sb *sandbox.Sandbox, p *policy.Policy, out *reviewOutcome) (*delivery, error) {
	if r.apply {
		if err := readyWorkspace(ctx, p); err != nil {
			return nil, fmt.Errorf("--apply: %w", err)
		}
	}
	open := sb.Open
	if l := r.lasting; l != nil {
		out.Session = l.name
		open = func(ctx context.Context) (*sandbox.Session, error) { return l.open(ctx, sb) }
	}
	session, err := open(ctx)
	if err != nil {
		return nil, err
	}
	d := &delivery{review: r, session: session, policy: p, out: out, release: func() {}}
	if r.wanted() && r.lasting == nil && !sb.Report().Layer(sandbox.MicroVM).Enforced {
		d.keptDir, d.release, err = session.Keep(ctx)
		if err != nil {
			return nil, err
		}
	}
	return d, nil
}

// readyWorkspace finishes any interrupted Apply now, so that the command does not
// see a half-updated workspace.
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
func (d *delivery) changes(ctx context.Context, skipIgnored bool) (*rootfs.Changes, error) {
	read := d.session.Changes
	if skipIgnored {
		read = d.session.UnignoredChanges
	}
	c, err := read(ctx)
	if err != nil {
		return nil, d.keepFiles(ctx, state.WorkspaceUpper, err)
	}
	d.out.Changes = c.List(d.options()...)
	return c, nil
}

// options returns the options for List, Diff and Apply alike.
func (d *delivery) options() (opts []rootfs.ChangeOption) {
	if d.policy.Workspace.Merge {
		opts = append(opts, rootfs.Merge())
	}
	if len(d.only) > 0 {
		opts = append(opts, rootfs.Only(d.only...))
	}
	return opts
}

// workspace carries out --diff and --apply. A non-empty obstacle is the reason why
// the changes must not be applied.
func (d *delivery) workspace(ctx context.Context, obstacle string, patch io.Writer) error {
	if d.apply {
		d.out.Applied = new(false)
	}
	c, err := d.changes(ctx, d.skipIgnored)
	if err != nil {
		return err
	}
	defer c.Close()
	var errDiff error
	if d.diff {
		errDiff = d.writePatch(ctx, c, patch, d.options())
		if d.printed = errDiff == nil; d.printed {
			d.warnOfPrinted(c)
		}
	}
	if d.apply {
		err = d.applyOrKeep(ctx, c, obstacle)
	} else if errDiff != nil && d.lasting == nil {
		err = d.keepPatch(ctx, c)
	}
	return errors.Join(errDiff, err, d.keepLeftOut(ctx, c))
}

// applyOrKeep applies the changes. If there is an obstacle or applying fails, it
// keeps them instead.
func (d *delivery) applyOrKeep(ctx context.Context, c *rootfs.Changes, obstacle string) error {
	if open := (*changes.Set)(c).BeingWritten(); obstacle == "" && len(open) > 0 {
		d.out.Applied = new(false)
		err := fmt.Errorf("nothing was applied, because a background process was still writing %s", changes.Some(open))
		return errors.Join(err, d.keepPatch(ctx, c))
	}
	if obstacle != "" {
		if len(d.out.Changes) > 0 {
			say("%s, so the changes were not applied", obstacle)
		}
		return d.keepPatch(ctx, c)
	}
	err := c.Apply(ctx, d.options()...)
	d.out.Applied = new(err == nil)
	_, conflict := errors.AsType[*rootfs.ConflictError](err)
	switch {
	case err == nil && d.lasting != nil && (len(d.out.Changes) > 0 || d.policy.Workspace.Commits):
		return d.lasting.applied()
	case err == nil:
		return nil
	case errors.Is(err, changes.ErrUnfinished):
		return d.keepFiles(ctx, state.WorkspaceUpper, err) // no patch would apply to a half-updated workspace
	case conflict && d.lasting != nil:
		return fmt.Errorf("%w\n%s", err, d.waysOutOfConflict())
	case conflict:
		// The error also goes into the JSON, whose reader may see no message.
		if _, undone := d.contested(c); len(undone) > 0 {
			d.warning = undoing("the kept patch", undone)
			err = fmt.Errorf("%w\n%s", err, d.warning)
		}
	}
	return errors.Join(err, d.keepPatch(ctx, c))
}

func (d *delivery) waysOutOfConflict() string {
	text := fmt.Sprintf("the changes stay in session %s; `sandbox session apply %[1]s PATH...` applies other paths", d.lasting.name)
	if !d.policy.Workspace.Merge {
		text += ", and --merge joins edits to different lines"
	}
	return text
}

// image carries out --save. obstacle is as in workspace.
func (d *delivery) image(ctx context.Context, obstacle string) error {
	if d.save == "" {
		return nil
	}
	if obstacle != "" {
		say("%s, so no image was saved", obstacle)
		return d.keepRoot(ctx, nil)
	}
	img, err := d.session.Save(ctx, d.save)
	if err != nil {
		return d.keepRoot(ctx, err)
	}
	d.out.Saved = img.String()
	return nil
}
