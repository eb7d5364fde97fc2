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

// commit turns the host's tree into the new one. An error that does not match
// ErrUnfinished means that the tree is as it was.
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
	// From here on there is no way back.
	for _, st := range a.steps {
		a.ledger.record(st.path, st.want)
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

// placingOrder lists the steps that take a rename each. Additions come first,
// since only they can run out of space. A file that was moved away is replaced
// after its content has reached the new path, unless the moves form a cycle.
func (a *applier) placingOrder() (order []int) {
	var replacements []int
	bringer := map[[32]byte]int{} // by content, a replacement that brings it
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

// placeAll returns the steps that it has placed, also with an error.
func (a *applier) placeAll() (placed []int, err error) {
	for _, i := range a.placingOrder() {
		st := a.steps[i]
		err := a.move(st, true)
		// Even a move that fails or is undone gives the old file a new change time,
		// which must not look like an edit on the host.
		if st.found.exists() {
			a.ledger.record(st.path, st.found.version)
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

// unchanged compares a sighting with a later stat. It leaves out the change time,
// which our own renames and unlinks move.
func (s sighting) unchanged(now unix.Stat_t, err error) bool {
	return err == nil && now.Ino == s.stat.Ino && now.Size == s.stat.Size && now.Mtim == s.stat.Mtim
}

// move puts a step's new version in place, or takes it back. What was there
// trades places with it.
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

// delete leaves alone what the host has written since the last check, as if it
// had done so just after the Apply.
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
