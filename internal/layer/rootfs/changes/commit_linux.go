package changes

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// commit renames the staged files into place, deletes, and sets the modes of
// directories. After an error that does not match ErrUnfinished, the host's tree is as
// it was.
func (a *applier) commit() error {
	for _, dir := range slices.SortedFunc(maps.Keys(a.dirs.lifted), comparePaths) {
		if err := a.lift(dir); err != nil {
			return fmt.Errorf("%q: %w", dir, err)
		}
	}
	placed, err := a.placeAll()
	if err != nil {
		return a.undo(placed, err)
	}
	// The remaining steps cannot be undone.
	for _, st := range a.steps {
		a.noteApplied(a.host, a.ledger, st)
		a.dirs.known[st.path] = a.dirs.known[st.path] || st.want.isDir()
	}
	for _, st := range slices.Backward(a.steps) {
		if st.want.exists() {
			continue
		}
		if err := write(func() error { return a.delete(st) }); err != nil {
			return unfinished(fmt.Errorf("remove %q: %w", st.path, err))
		}
	}
	if err := a.setDirectoryModes(a.dirs.final); err != nil {
		return unfinished(err)
	}
	return nil
}

// beneath returns step i and the steps for the paths beneath it.
func (a *applier) beneath(i int) []step {
	end := i + 1
	for end < len(a.steps) && pathname.Within(a.steps[end].path, a.steps[i].path) {
		end++
	}
	return a.steps[i:end]
}

// placingOrder returns the indexes of the steps that need a rename, in a safe order.
// Additions come first, since only they can run out of space. If a file's old content
// moves to another path, that path is written before the file is replaced, so the
// content is never missing. Moves that form a cycle are the exception.
func (a *applier) placingOrder() (order []int) {
	var replacements []int
	bringer := map[[32]byte]int{} // content hash → a replacement that writes it
	for i, st := range a.steps {
		switch {
		case st.staged == "" || strings.Contains(st.staged, "/"):
		case !st.found.exists():
			order = append(order, i)
		default:
			replacements = append(replacements, i)
			for _, part := range a.beneath(i) {
				bringer[part.want.hash] = i
			}
		}
	}
	seen := map[int]bool{}
	var visit func(i int)
	visit = func(i int) {
		if seen[i] {
			return
		}
		seen[i] = true
		for _, part := range a.beneath(i) {
			if first, ok := bringer[part.found.hash]; ok && part.found.isBlob() {
				visit(first)
			}
		}
		order = append(order, i)
	}
	for _, i := range replacements {
		visit(i)
	}
	return order
}

// placeAll renames the staged files into place. It returns the steps that it has made,
// even with an error, so that they can be undone.
func (a *applier) placeAll() (placed []int, err error) {
	for _, i := range a.placingOrder() {
		st := a.steps[i]
		err := a.move(st, true)
		// Even a rename that fails or is undone updates the old file's ctime. The ledger
		// keeps a later scan from mistaking that for an edit on the host.
		if st.found.exists() && !st.stale && st.unmerged == nil && !st.history && st.found.identity == st.old.identity {
			a.ledger.confirm(st.path, st.old, a.content)
		}
		if errors.Is(err, unix.EEXIST) {
			return placed, &ConflictError{[]string{st.path}}
		} else if err != nil {
			return placed, fmt.Errorf("write %q: %w", st.path, err)
		}
		placed = append(placed, i)
		// The host may have written to it since the last check.
		for _, part := range a.beneath(i) {
			if part.found.exists() && !part.found.unchanged(a.staging.stat(st.staged+part.path[len(st.path):])) {
				return placed, &ConflictError{[]string{part.path}}
			}
		}
	}
	// No deletion may reach the disk before the renames.
	return placed, write(func() error { return unlessUnsupported(unix.Fsync(a.staging.fds[0])) })
}

// unchanged reports whether a later stat shows the same file as s. It ignores the ctime,
// which Apply's own renames and unlinks update.
func (s snapshot) unchanged(now unix.Stat_t, err error) bool {
	return err == nil && now.Ino == s.stat.Ino && now.Size == s.stat.Size && now.Mtim == s.stat.Mtim
}

// move renames a step's new version into place, or back if forward is false. A file that
// is already there is exchanged with it, and so ends up in the staging directory.
func (a *applier) move(st step, forward bool) error {
	dir, err := a.host.dir(path.Dir(st.path))
	if err != nil {
		return err
	}
	staged, real := place{a.staging.fds[0], st.staged}, place{dir, path.Base(st.path)}
	switch {
	case st.found.exists():
		return exchange(staged, real)
	case forward:
		return renameNew(staged, real)
	}
	return renameNew(real, staged)
}

// undo takes back what was placed, and returns cause unless that fails too.
func (a *applier) undo(placed []int, cause error) error {
	if errors.Is(cause, ErrUnfinished) {
		return cause
	}
	for _, i := range slices.Backward(placed) {
		st := a.steps[i]
		if err := a.move(st, false); err != nil {
			return unfinished(fmt.Errorf("%w; then undo %q: %w", cause, st.path, err))
		}
	}
	return cause
}

// delete removes a step's path. It leaves a file that the host has written since the
// last check, which gives the same result as a write just after the Apply.
func (a *applier) delete(st step) error {
	now, err := a.host.stat(st.path)
	if owner.Gone(err) {
		return nil // it went with a directory that was replaced
	} else if err != nil {
		return err
	}
	flags := unix.AT_REMOVEDIR
	if !st.found.isDir() {
		flags = 0
		if !st.found.unchanged(now, nil) {
			return nil
		}
	}
	dir, err := a.host.dir(path.Dir(st.path))
	if err != nil {
		return err
	}
	err = unix.Unlinkat(dir, path.Base(st.path), flags)
	if errors.Is(err, unix.ENOTEMPTY) {
		return nil
	}
	return err
}
