package changes

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// Prepare checks that an Apply could write to dir. Like Apply, it first finishes any
// Apply that was interrupted there. base has the meaning of Source.Temp.
func Prepare(ctx context.Context, dir, base string) (Recovery, error) {
	agent := owner.New(ids.Map{})
	defer agent.Close()
	host, err := openTree(agent, dir, "")
	if err != nil {
		return Recovery{}, err
	}
	defer host.close()
	top, st, err := host.statDir(".")
	if err == nil {
		err = unix.Faccessat(top, ".", unix.W_OK|unix.X_OK, unix.AT_EACCESS)
	}
	// A mode that denies the owner is no obstacle, since Apply changes it temporarily.
	if err != nil && (!errors.Is(err, unix.EACCES) || int(st.Uid) != os.Geteuid()) {
		return Recovery{}, fmt.Errorf("cannot write to %s: %w", dir, err)
	}
	unlock, err := host.lock(ctx)
	if err != nil {
		return Recovery{}, fmt.Errorf("lock %s: %w", dir, err)
	}
	defer unlock()
	return recoverIn(ctx, host, dir, base, false)
}

// recoverIn finishes the interrupted Applies in host, whose path is dir. The caller
// holds host's lock. It writes in .git only if includeGit is set or gitLocks vouches for
// that, because a command that has been granted the state base could forge a journal.
func recoverIn(ctx context.Context, host *tree, dir, base string, includeGit bool) (r Recovery, err error) {
	names, err := host.list(".")
	if err != nil {
		return r, err
	}
	locks := gitLocksIn(host, dir)
	interrupted := locks.held()
	for _, name := range names {
		staging, committed := strings.CutSuffix(name, committedSuffix)
		if !state.Sweeps(staging) {
			continue
		}
		if !committed {
			// The Apply died either before its first change or after its last, so there
			// is nothing to finish.
			for _, file := range journalFiles(staging, base) {
				_ = os.Remove(file)
			}
			continue
		}
		j, err := loadJournal(host, staging, base)
		if j != nil && !includeGit && !interrupted && j.touchesGit(host, dir) {
			j = nil
		}
		if j != nil {
			err = j.finish(ctx, host, dir, base)
		}
		switch {
		case err != nil:
			return r, fmt.Errorf("nothing new was applied, because an earlier Apply to %s was interrupted: %w", dir, err)
		case j == nil:
			r.Unknown = append(r.Unknown, filepath.Join(dir, name))
		default:
			r.Finished = true
		}
	}
	locks.release()
	state.Sweep(fdPath(host.fds[0]))
	return r, nil
}

func (j *journal) touchesGit(host *tree, dir string) bool {
	c := gitRules{&Set{source: Source{Target: dir}}, host}
	c.findGitDir()
	return slices.ContainsFunc(j.Steps, func(st journalStep) bool { return c.inGit(st.Path) }) ||
		slices.ContainsFunc(slices.Collect(maps.Keys(j.Modes)), c.inGit)
}

// finish makes the steps that remain, as a transaction of its own.
func (j *journal) finish(ctx context.Context, host *tree, dir, base string) error {
	rest := &Set{content: &spool{base: base}, source: Source{Temp: base}}
	defer rest.Close()
	err := j.remaining(ctx, host, rest)
	if err == nil {
		a := newApplier(rest, host)
		maps.Copy(a.dirs.final, j.Modes)
		// The interrupted Apply has already chosen the paths, so none is filtered out.
		// Into is set so that a directory's mode is not a conflict.
		err = a.apply(ctx, Options{Git: true, Hidden: true, Into: &dir})
	}
	if conflict, ok := errors.AsType[*ConflictError](err); ok && !errors.Is(err, ErrUnfinished) {
		return j.giveUp(ctx, host, dir, rest, conflict)
	}
	// After ErrUnfinished, the new journal holds all that this one did.
	if err == nil || errors.Is(err, ErrUnfinished) {
		err = errors.Join(err, j.end(host))
	}
	if err != nil {
		return fmt.Errorf("%w; fix that, or give the work up by removing .sandbox-*%s there", err, committedSuffix)
	}
	return nil
}

// remaining fills rest with the steps that were not made. It goes on past a
// conflict, so that rest holds every file that is not in place.
func (j *journal) remaining(ctx context.Context, host *tree, rest *Set) error {
	fd, err := host.agent.Open(host.fds[0], j.staging+committedSuffix, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	staging := &tree{agent: host.agent, fds: []int{fd}}
	defer staging.close()
	var missing []string
	for _, st := range j.Steps {
		e := entry{path: st.Path, old: version{identity: st.Old.identity()}, new: version{identity: st.New.identity()}}
		found, err := host.look(ctx, e.path, measure)
		if err == nil && e.new.isBlob() {
			e.new, err = rest.holdStaged(ctx, staging, st.Staged, e.new.identity)
		}
		switch {
		case err != nil:
			return fmt.Errorf("%q: %w", e.path, err)
		case e.new.isBlob() && !e.new.held && found.exists() && found.identity != e.old.identity:
			continue // it was put in place, and the host may have edited it since
		case e.new.isBlob() && !e.new.held:
			// Deleting could now remove the last copy of a moved file.
			missing = append(missing, e.path)
			continue
		case !found.exists():
			e.old = version{}
		case !e.new.exists() && !found.isDir() && found.identity != e.old.identity:
			e.unread = true // the host has edited it since, so it stays
		}
		rest.entries = append(rest.entries, e)
	}
	if len(missing) > 0 {
		return &ConflictError{missing}
	}
	return nil
}

// holdStaged reads a staged file into the spool. The result is held only if the file
// still matches the journal.
func (s *Set) holdStaged(ctx context.Context, staging *tree, name string, want identity) (version, error) {
	staged, err := staging.look(ctx, name, s.content.add)
	if staged.identity != want {
		return version{identity: want}, err
	}
	return staged.version, err
}

// giveUp ends a transaction that conflicts with the host's later edits. It deletes
// nothing, and puts the files that were not placed in a visible directory of the
// workspace.
func (j *journal) giveUp(ctx context.Context, host *tree, dir string, rest *Set, conflict *ConflictError) error {
	var files []looseFile
	for _, e := range rest.entries {
		if e.new.isBlob() {
			files = append(files, looseFile{path: e.path, version: e.new, from: rest.content})
		}
	}
	outcome := "it was left as it is"
	if len(files) > 0 {
		name := "sandbox-unapplied-" + rand.Text()[:8]
		for i := range files {
			files[i].path = name + "/" + files[i].path
		}
		if err := extract(ctx, fdPath(host.fds[0]), files); err != nil {
			return fmt.Errorf("set aside the files of %s: %w", j.staging+committedSuffix, err)
		}
		outcome = "its remaining files are in " + filepath.Join(dir, name)
	}
	if err := j.end(host); err != nil {
		return err
	}
	state.Sweep(fdPath(host.fds[0]))
	return fmt.Errorf("it cannot be finished, since %s changed afterwards; %s; check the workspace, and try again", Some(conflict.Paths), outcome)
}
