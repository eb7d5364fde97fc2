package changes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// applyNative makes the chosen changes in the host directory, as one transaction:
//
//  1. Check every path against the host's.
//  2. Stage every new file in a staging directory. If the process dies now, a
//     later Apply removes that directory.
//  3. Write a journal, and rename the staging directory so that it is kept.
//  4. Rename the new files into place. What they replace goes to that directory,
//     so a failure here is undone.
//  5. Delete, and set the modes of directories.
//
// Deleting comes last, so a moved file is always at its old path or its new one.
// If the process dies after step 3, or a later step fails and cannot be undone,
// the next Apply finishes the work from the journal before it starts its own.
func (s *Set) applyNative(ctx context.Context, dir string, o Options) error {
	agent := owner.New(s.source.Map)
	defer agent.Close()
	host, err := openTree(agent, dir, "")
	if err != nil {
		return err
	}
	defer host.close()
	var ledger *Ledger
	id, err := host.id()
	switch {
	case err != nil:
		return err
	case id == s.target: // Into names the workspace itself, so all its conflict checks apply
		o.Into, ledger = nil, s.source.Ledger
	case o.Into == nil:
		return fmt.Errorf("%s is no longer the directory that the sandbox saw", dir)
	}
	unlock, err := host.lock(ctx)
	if err != nil {
		return fmt.Errorf("nothing was applied: lock %s: %w", dir, err)
	}
	defer unlock()
	if _, err := recoverIn(ctx, host, dir, s.source.Temp, o.Git); err != nil {
		return err
	}
	merged, release, err := s.mergeWith(ctx, host, o)
	if err != nil {
		return fmt.Errorf("nothing was applied: %w", err)
	}
	defer release()
	return merged.applyWithCommits(ctx, nativeWriter(ctx, host, ledger, s.source.Temp), o)
}

func nativeWriter(ctx context.Context, host *tree, ledger *Ledger, temp string) writer {
	transact := func(s *Set, o Options) error {
		a := newApplier(s, host)
		a.ledger = ledger
		return a.apply(ctx, o)
	}
	return writer{host, transact, enterNative(ctx, host.agent, temp)}
}

func enterNative(ctx context.Context, agent *owner.Agent, temp string) enterFunc {
	return func(dir string) (w writer, leave func(), err error) {
		other, err := openTree(agent, dir, "")
		if err != nil {
			return w, nil, err
		}
		unlock, err := other.lock(ctx)
		if err != nil {
			other.close()
			return w, nil, fmt.Errorf("nothing was applied: lock %s: %w", dir, err)
		}
		leave = func() { unlock(); other.close() }
		if _, err := recoverIn(ctx, other, dir, temp, false); err != nil {
			leave()
			return w, nil, err
		}
		return nativeWriter(ctx, other, nil, temp), leave, nil
	}
}

// applier is one transaction.
type applier struct {
	*Set
	host    *tree
	staging *tree
	ledger  *Ledger
	steps   []step
	dirs    directories
	syncs   syncer
}

func newApplier(s *Set, host *tree) *applier {
	return &applier{Set: s, host: host, dirs: newDirectories()}
}

func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func (a *applier) apply(ctx context.Context, o Options) error {
	steps, done, err := a.check(ctx, a.host, o)
	if err != nil {
		return err
	}
	a.steps = steps
	if err := a.shield(ctx); err != nil {
		return fmt.Errorf("nothing was applied: keep the replaced files for other sessions and checkpoints: %w", err)
	}
	defer a.ledger.applied()
	if len(steps) > 0 || len(a.dirs.final) > 0 {
		err = a.transact(ctx)
	}
	if err == nil {
		// An interrupted Apply of this session may have put these there.
		for _, st := range done {
			a.noteApplied(a.host, a.ledger, st)
		}
	}
	return err
}

func (a *applier) transact(ctx context.Context) error {
	if err := a.noteDirectories(); err != nil {
		return fmt.Errorf("nothing was applied: %w", err)
	}
	err := a.run(ctx)
	if err != nil {
		_ = a.setDirectoryModes(a.dirs.lifted) // the first error says more
	}
	if _, conflict := errors.AsType[*ConflictError](err); err != nil && !conflict && !errors.Is(err, ErrUnfinished) {
		err = fmt.Errorf("nothing was applied: %w", err)
	}
	// The top directory comes last, because the staging directory was in it.
	return cmp.Or(err, a.setDirectoryMode(".", a.dirs.final))
}

func (a *applier) run(ctx context.Context) error {
	if err := a.lift("."); err != nil {
		return err
	}
	staging, err := a.makeStaging()
	if err != nil {
		return err
	}
	defer a.discard(ctx, staging)
	defer a.staging.close()

	if err := a.stageAll(ctx); err != nil {
		return err
	}
	j, err := a.begin(path.Base(staging))
	if err != nil {
		return err
	}
	err = cmp.Or(ctx.Err(), a.recheck())
	if err == nil {
		err = a.commit()
	}
	if errors.Is(err, ErrUnfinished) {
		return err
	}
	// If the journal cannot be removed after a success, replaying it changes nothing.
	// After a failure, it makes the next Apply carry out these changes after all, so the
	// caller has to be told.
	errEnd := j.end(a.host)
	if err != nil && errEnd != nil {
		return unfinished(errors.Join(err, errEnd))
	}
	return err
}

// discard removes the staging directory, or leaves it for a later sweep. A process that
// was cancelled may soon be killed, so in that case the directory is first moved out of
// the workspace, which is instant on the same file system.
func (a *applier) discard(ctx context.Context, staging string) {
	if root, err := state.At(a.source.Temp); err == nil && ctx.Err() != nil {
		moved := state.Orphan(root.Base())
		if err := os.Rename(staging, moved); err == nil {
			_ = state.Remove(moved, ids.Map{})
		}
	}
	_ = state.Remove(staging, ids.Map{})
}

// unfinished wraps a failure that leaves the journal in place.
func unfinished(err error) error { return fmt.Errorf("%w: %w", ErrUnfinished, err) }

// makeStaging returns the path of a new staging directory, and opens it.
func (a *applier) makeStaging() (dir string, err error) {
	top := a.host.fds[0]
	root, err := state.At(fdPath(top))
	if err != nil {
		return "", err
	}
	err = write(func() (err error) {
		dir, err = root.New()
		return err
	})
	if err != nil {
		return "", err
	}
	fd, err := a.host.agent.OpenDir(top, path.Base(dir))
	if err != nil {
		return "", errors.Join(err, state.Remove(dir, ids.Map{}))
	}
	a.staging = &tree{agent: a.host.agent, fds: []int{fd}}
	return dir, nil
}

// recheck returns a *ConflictError if the host changed a path while the new files were
// being staged.
func (a *applier) recheck() error {
	var conflicts []string
	for _, st := range a.steps {
		now, err := a.host.stat(st.path)
		was := st.found.stat
		if err != nil {
			now = unix.Stat_t{}
		}
		if now.Ino != was.Ino || !st.found.isDir() && (now.Ctim != was.Ctim || now.Size != was.Size) {
			conflicts = append(conflicts, st.path)
		}
	}
	if len(conflicts) > 0 {
		return &ConflictError{conflicts}
	}
	return nil
}
