package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/policy"
	"github.com/sandbox/sandbox/rootfs"
)

func init() {
	register(command{name: "session diff", args: "NAME [PATH...]", summary: "Print a session's changes as a patch", setup: sessionDiff})
	register(command{name: "session apply", args: "NAME [PATH...]", summary: "Apply a session's changes to its workspace", setup: sessionApply,
		help: "Paths are relative to the workspace. After a conflict nothing is applied."})
	register(command{name: "session undo", args: "NAME", summary: "Take back a session's last run", setup: sessionUndo,
		help: fmt.Sprintf("Repeat it to take back up to %d runs. It never changes your own files, and stops at the last apply.", undoDepth)})
	register(command{name: "session fork", args: "NAME NEW", summary: "Start a new session from a session's files", setup: sessionFork})
	register(command{name: "session rm", args: "NAME...", summary: "Remove sessions", setup: sessionRemove})
}

// withSession locks an existing session for the time that do takes.
func withSession(ctx context.Context, name string, do func(context.Context, *lasting) error) error {
	ctx, stop := interruptible(showCopies(ctx, false))
	defer stop()
	l, err := claimSession(ctx, name, false)
	if err != nil {
		return err
	}
	defer l.release()
	return do(ctx, l)
}

// newSandbox returns a sandbox in which to open the session's files. It is quiet, because
// the runs have already given the policy's warnings.
func (l *lasting) newSandbox(ctx context.Context, p *policy.Policy) (*sandbox.Sandbox, error) {
	flags := &sandboxFlags{policy: new(policyFlags), quiet: true}
	sb, err := flags.newSandbox(ctx, p)
	return sb, l.failed(err)
}

// withFiles opens the session for the time that do takes.
func (l *lasting) withFiles(ctx context.Context, do func(*sandbox.Sandbox, *sandbox.Session) error) error {
	p, err := l.policy()
	if err != nil {
		return err
	}
	sb, err := l.newSandbox(ctx, p)
	if err != nil {
		return err
	}
	defer closeSandbox(sb)
	session, err := l.open(ctx, sb)
	if err != nil {
		return err
	}
	return do(sb, session)
}

// sessionReview is one invocation of `sandbox session diff` or `sandbox session apply`.
type sessionReview struct {
	review
	merge, commits, json bool
	report               report
}

func sessionDiff(set *pflag.FlagSet) action {
	r := &sessionReview{review: review{diff: true, set: set}}
	r.declare(set)
	return r.main
}

func sessionApply(set *pflag.FlagSet) action {
	r := &sessionReview{review: review{apply: true, set: set}}
	set.BoolVar(&r.commits, "commits", false, "also bring back commits and branches (default: as in the last run)")
	r.declare(set)
	return r.main
}

func (r *sessionReview) declare(set *pflag.FlagSet) {
	set.BoolVar(&r.merge, "merge", false, "merge the changes with your edits to other lines (default: as in the last run)")
	set.BoolVar(&r.skipIgnored, "skip-ignored", false, "leave out files that git ignores")
	set.BoolVar(&r.json, "json", false, "print the outcome as one JSON object")
}

func (r *sessionReview) main(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return usageError(r.set, "NAME [PATH...]")
	}
	r.only = args[1:]
	for _, path := range r.only {
		if !filepath.IsLocal(path) {
			return fmt.Errorf("%q: want a path relative to the workspace, and inside it", path)
		}
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // close the session even if the patch's reader leaves
	err := withSession(ctx, args[0], r.deliver)
	if r.json {
		err = errors.Join(err, printJSON(r.report.additions(err)))
	}
	if errors.Is(err, syscall.EPIPE) {
		return exitStatus(128 + syscall.SIGPIPE)
	}
	return err
}

func (r *sessionReview) deliver(ctx context.Context, l *lasting) error {
	p, err := l.policy()
	if err != nil {
		return err
	}
	w := &p.Workspace
	switch {
	case w.None:
		return fmt.Errorf("session %s has no workspace", l.name)
	case r.apply && w.InImage:
		return fmt.Errorf("session %s has its workspace in the image; use `sandbox session diff %[1]s`", l.name)
	}
	if r.set.Changed("merge") {
		w.Merge = r.merge
	}
	if r.set.Changed("commits") {
		w.Commits = r.commits
	}
	sb, err := l.newSandbox(ctx, p)
	if err != nil {
		return err
	}
	defer closeSandbox(sb)
	r.lasting = l
	d, err := r.open(ctx, sb, p, &r.report.review)
	if err != nil {
		return err
	}
	err = r.report.deliverWorkspace(ctx, d, "", r.json)
	switch {
	case err != nil || !r.apply:
		return err
	case len(r.only) > 0 && len(d.out.Changes) == 0:
		return fmt.Errorf("session %s has no change at %s; paths are relative to the workspace", l.name, changes.Some(r.only))
	case !r.json:
		fmt.Fprintf(ownStdout, "applied %s to %s\n", counted(len(d.out.Changes), "change"), shellWord(w.Path))
	}
	return nil
}

func usageError(set *pflag.FlagSet, args string) error {
	return fmt.Errorf("use `sandbox %s %s`", set.Name(), args)
}

func sessionUndo(set *pflag.FlagSet) action {
	return func(ctx context.Context, args []string) error {
		if len(args) != 1 {
			return usageError(set, "NAME")
		}
		return withSession(ctx, args[0], func(ctx context.Context, l *lasting) error {
			if len(l.undoable()) == 0 {
				return fmt.Errorf("session %s has no run to undo; undo reaches back %d runs, and not past an apply or a fork", l.name, undoDepth)
			}
			err := l.withFiles(ctx, func(_ *sandbox.Sandbox, session *sandbox.Session) error { return l.undo(ctx, session) })
			if err == nil {
				fmt.Printf("undid the last run of %s; %s can be undone\n", l.name, counted(len(l.undoable()), "more run"))
			}
			return err
		})
	}
}

func sessionFork(set *pflag.FlagSet) action {
	return func(ctx context.Context, args []string) error {
		if len(args) != 2 {
			return usageError(set, "NAME NEW")
		}
		return withSession(ctx, args[0], func(ctx context.Context, l *lasting) error { return l.fork(ctx, args[1]) })
	}
}

// fork creates a session with l's files and settings, and with no run to undo.
func (l *lasting) fork(ctx context.Context, name string) error {
	taken := fmt.Errorf("session %s already exists", name)
	if name == l.name {
		return taken
	}
	fork, err := claimSession(ctx, name, true)
	if err != nil {
		return err
	}
	defer fork.release()
	if !fork.record.Draft {
		return taken
	}
	return l.withFiles(ctx, func(sb *sandbox.Sandbox, session *sandbox.Session) error {
		cp, err := session.Checkpoint(ctx)
		if err != nil {
			return l.failed(err)
		}
		defer cp.Close()
		forked, err := fork.open(ctx, sb)
		if err != nil {
			return err
		}
		if err := forked.Restore(ctx, cp); err != nil {
			return fork.failed(err)
		}
		r := l.record
		r.Undo, r.LastUsed = nil, time.Now()
		return fork.save(r)
	})
}

func sessionRemove(set *pflag.FlagSet) action {
	force := set.BoolP("force", "f", false, "remove a session even if it holds work that was not applied")
	return func(ctx context.Context, names []string) error {
		if len(names) == 0 {
			return usageError(set, "NAME...")
		}
		ctx, stop := interruptible(ctx)
		defer stop()
		var errs []error
		for _, name := range names {
			errs = append(errs, removeSession(ctx, name, *force))
			if ctx.Err() != nil {
				break
			}
		}
		return errors.Join(errs...)
	}
}

func removeSession(ctx context.Context, name string, force bool) error {
	l, err := lockSession(ctx, name, false)
	if err != nil {
		return err
	}
	defer l.unlock()
	if force {
		return l.remove()
	}
	work, err := l.unapplied(ctx)
	switch {
	case err != nil:
		return fmt.Errorf("%w\nit may hold work that was not applied; to remove it anyway, add --force", err)
	case work != "":
		return fmt.Errorf("session %s holds work that was not applied: %s\nsee `sandbox session diff %[1]s`, or discard it with `sandbox session rm --force %[1]s`", name, work)
	}
	return l.remove()
}

// unapplied reads the session's record, and describes the work in its workspace that the
// host does not have. It returns "" if there is none but files that git ignores.
func (l *lasting) unapplied(ctx context.Context) (work string, err error) {
	l.record, err = readRecord(l.dir)
	if err != nil || l.record.Draft || l.record.Workspace.Path == "" {
		return "", l.failed(err)
	}
	err = l.withFiles(ctx, func(_ *sandbox.Sandbox, session *sandbox.Session) error {
		c, err := session.UnignoredChanges(ctx)
		if err != nil {
			return l.failed(err)
		}
		defer c.Close()
		var paths []string
		for _, change := range c.List(rootfs.IncludeHidden()) {
			paths = append(paths, change.Path)
		}
		if len(paths) > 0 {
			work = "changes to " + changes.Some(paths)
		} else if len((*changes.Set)(c).LeftOut().Repositories) > 0 {
			work = "commits or branches"
		}
		return nil
	})
	return work, err
}
