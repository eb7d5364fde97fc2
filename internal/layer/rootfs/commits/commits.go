// Package commits decides what comes back from a git directory that commands wrote to:
// objects, refs, HEAD, the index, logs and the files of Git LFS, and nothing else.
//
// No file is copied. Each is parsed as hostile input, compared with what the commands began
// with and with what the host has now, and written afresh. The package only reads the host.
// Package changes takes git's locks and writes the [Plan].
//
// The layout of a git directory is described in gitrepository-layout(5). Paths here are
// relative to the directory that all of a repository's worktrees share.
package commits

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
)

// The limits of what comes back at once.
const (
	maxBlob = 256 << 20
	// maxText bounds a commit, a tree, a tag and a log.
	maxText = 32 << 20
	// maxLogs bounds the changed logs of all refs together.
	maxLogs = 128 << 20
	// maxList bounds the index and packed-refs.
	maxList = 256 << 20
	// maxWork bounds all that is read and inflated.
	maxWork = 8 << 30
	maxRefs = 100_000
	// maxLargeFiles bounds the files of Git LFS, which may be sparse.
	maxLargeFiles = 64 << 30
)

// File is a file that commands wrote or deleted.
type File struct {
	// New is its content, and Base is what the commands began with. Nil means no file.
	New, Base *io.SectionReader
	// Unknown says that Base cannot be told, because the host changed the file too.
	Unknown bool
	Symlink bool
	Written time.Time // zero if unknown
}

// Work is what commands did to a git directory.
type Work struct {
	Files map[string]File
	// Since is when the commands last took in the host's changes. If it is zero, the
	// times of the host's files count for nothing.
	Since time.Time
	// Landed, if not nil, reports whether the host's file is what commands last landed.
	Landed func(name string, content []byte) bool
}

// Change names a file that is to change on the host.
type Change struct {
	Path           string
	Added, Deleted bool
}

// Plan is the new content of the host's files, other than objects. Nil content deletes one.
type Plan map[string][]byte

// MovedError lists the refs that both sides moved, and the index if both staged one path.
type MovedError struct{ Paths []string }

func (e *MovedError) Error() string { return fmt.Sprintf("the host changed %q too", e.Paths) }

// ErrRefused matches the errors for content that is malformed, incomplete or dangerous.
var ErrRefused = errors.New("git's files were refused")

func refuse(name string, reason error) error {
	return fmt.Errorf("%w: %.300q: %w", ErrRefused, name, reason)
}

// merger compares the three versions of a repository: the commands', their base and the host's.
type merger struct {
	*Repository
	Work
	packed struct{ host, base, ours map[string]value }
	moves  []move
}

func (r *Repository) compare(w Work) (*merger, error) {
	m := &merger{Repository: r, Work: w}
	for name, f := range w.Files {
		if f.Symlink && r.ComesBack(name) {
			return nil, refuse(name, errors.New("it is a symlink"))
		}
	}
	if err := m.checkLogSizes(); err != nil {
		return nil, err
	}
	return m, m.findMoves()
}

// Pending lists the refs, logs and index that Plan would change, or would fail for. It
// reads no object.
func (r *Repository) Pending(w Work) ([]Change, error) {
	m, err := r.compare(w)
	if err != nil {
		return nil, err
	}
	var list []Change
	for _, move := range m.moves {
		list = append(list, Change{move.path, move.from == value{}, move.to == value{}})
	}
	logs, err := m.changedLogs()
	if err != nil {
		return nil, err
	}
	for _, log := range logs {
		list = append(list, Change{log.path, r.modified(log.path).IsZero(), log.deleted})
	}
	index, err := m.changedIndex()
	if index != nil {
		list = append(list, Change{Path: r.own("index"), Added: r.modified(r.own("index")).IsZero()})
	}
	return list, err
}

// Locks returns the files that git would lock to make the changes.
func (r *Repository) Locks(pending []Change) (names []string) {
	written := map[string]bool{}
	for _, c := range pending {
		written[c.Path] = !c.Deleted
	}
	for _, c := range pending {
		name := strings.TrimPrefix(c.Path, "logs/") // a ref's lock also covers its log
		if c.Path == r.own("logs/HEAD") {
			name = r.own("HEAD")
		}
		if c.Deleted {
			names = append(names, "packed-refs")
		}
		// A lock would keep a ref from taking the place of the directory that it is in.
		dir := path.Dir(name)
		for dir != "." && !written[dir] {
			dir = path.Dir(dir)
		}
		if dir == "." {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Plan checks the work, and returns the files that make it part of the repository. It
// passes each loose object that those need to add. The caller should hold the Locks.
func (r *Repository) Plan(ctx context.Context, w Work, add func(path string, content []byte) error) (Plan, error) {
	m, err := r.compare(w)
	if err != nil {
		return nil, err
	}
	var moved []string
	for _, move := range m.moves {
		if move.conflict {
			moved = append(moved, move.path)
		}
	}
	if moved != nil {
		return nil, &MovedError{moved}
	}
	h, err := m.newHistory(ctx, add)
	if err != nil {
		return nil, err
	}
	defer h.host.Close()
	plan := Plan{}
	for _, step := range []func(*history, Plan) error{m.planRefs, m.planIndex, m.planLogs} {
		err := step(h, plan)
		if h.fatal != nil {
			return nil, h.fatal
		}
		if err != nil {
			return nil, err
		}
	}
	return plan, nil
}

// changedBeneath returns the sorted paths that commands changed in a directory.
func (m *merger) changedBeneath(dir string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.Files)), func(name string) bool {
		return !strings.HasPrefix(name, dir+"/") || !m.ComesBack(name)
	})
}

// hostWrote reports whether the host wrote a file too late for the commands to have seen
// it when they wrote f.
func (m *merger) hostWrote(name string, f File) bool {
	at := m.modified(name)
	switch {
	case m.Since.IsZero():
		return false
	case !f.Written.IsZero() && at.After(f.Written):
		return true
	case !at.After(m.Since):
		return false
	}
	content, _ := m.read(name, maxList)
	return m.Landed == nil || content == nil || !m.Landed(name, content)
}

// readAll returns nil only for no file.
func readAll(name string, content *io.SectionReader, limit int64) ([]byte, error) {
	if content == nil {
		return nil, nil
	}
	if content.Size() > limit {
		return nil, refuse(name, fmt.Errorf("it is over the limit of %d KiB", limit>>10))
	}
	data := make([]byte, content.Size())
	_, err := io.ReadFull(io.NewSectionReader(content, 0, content.Size()), data)
	return data, err
}
