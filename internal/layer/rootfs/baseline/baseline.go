// Package baseline remembers what the host had at each path that a session has written.
//
// That is the common ancestor of the session's file and the host's. A path is a change if
// the session's file differs from it, and a conflict if the host's does too. A merge starts
// from its content. Apply and [Baseline.Sync] move it forward, by making the two sides equal.
//
// A path without a [Record] is one that the session has not written, so the host's file is
// its baseline, unless that file changed after [Baseline.Since].
//
// Paths are relative to the workspace and use slashes. The workspace itself is ".".
package baseline

import (
	"maps"
	"path"
	"sync"
	"time"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

// The file types of st_mode, which every system's modes are converted to.
const (
	TypeMask = 0o170000
	TypeDir  = 0o040000
	TypeFile = 0o100000
	TypeLink = 0o120000
)

// State is a file's type, permissions and content. The zero value means that no file exists.
type State struct {
	Mode uint32
	Size int64      // 0 for a directory
	Hash owner.Hash // zero for a directory, and if the content was not read
}

// Exists reports whether there is a file of any type.
func (s State) Exists() bool { return s.Mode != 0 }

// IsDir reports whether the file is a directory.
func (s State) IsDir() bool { return s.Mode&TypeMask == TypeDir }

// IsBlob reports whether the file has content: it is a regular file or a symlink.
func (s State) IsBlob() bool { return s.Mode&TypeMask == TypeFile || s.Mode&TypeMask == TypeLink }

// Unread reports whether the file has content that Hash does not describe.
func (s State) Unread() bool { return s.IsBlob() && s.Hash == owner.Hash{} }

// Stamp changes whenever a file does, so comparing it saves reading the file. The zero
// value matches no file.
type Stamp struct {
	Inode             uint64
	Changed, Modified int64 // in Unix nanoseconds
}

// Record is the baseline of one path.
type Record struct {
	State
	// Stamp is that of the host's file when it was last seen to have State.
	Stamp Stamp
	// Unknown says that the host changed the path before State could be recorded.
	Unknown bool
	// Whole says that each entry of the directory has a record, so any other is new.
	Whole bool
	// Placed says that the session had its own copy of the file when the record was made,
	// and did not merely see the host's.
	Placed bool
}

// Overtakes reports whether r, a later baseline than old, has an edit of the host's that a session
// would not take in if it went back to old and to its own regular file of that time.
func (r Record) Overtakes(old Record, own State) bool {
	moved := r.State != old.State && !old.Unread()
	return moved && r.Mode&TypeMask == TypeFile && own.Mode&TypeMask == TypeFile && !SameButSetID(own, old.State)
}

// directory holds the records of one directory's entries. Forks share it until one writes.
type directory struct {
	owner   *token // who may change it in place
	records map[string]Record
}

type token struct{ _ byte }

// Baseline is safe for concurrent use. Until [Baseline.Attach] it lives in memory alone.
type Baseline struct {
	*shared
	root string // see LinkedGit; empty for the workspace
}

// shared is the same for a workspace's baseline and its LinkedGit.
type shared struct {
	mu    sync.Mutex
	dirs  map[string]*directory
	token *token
	since int64
	// revision counts the changes of records.
	revision int

	journal journal
	onDir   map[string]func(name string) // by root
}

// New returns an empty baseline.
func New() *Baseline { return newBaseline(map[string]*directory{}, 0) }

func newBaseline(dirs map[string]*directory, since int64) *Baseline {
	return &Baseline{shared: &shared{dirs: dirs, token: new(token), since: since, onDir: map[string]func(string){}}}
}

// LinkedGit returns the baseline of a git directory that lies outside the workspace, as a
// linked worktree's does. It shares b's journal and Since. Its records are stored beneath a
// name that no file can have.
func (b *Baseline) LinkedGit() *Baseline { return &Baseline{b.shared, "\x00/.git"} }

// stored returns the name under which a path's record is kept.
func (b *Baseline) stored(name string) string {
	if b.root == "" {
		return name
	}
	return path.Join(b.root, name)
}

// Fork returns a copy that is attached to no journal, or nil for nil. It costs one
// pointer for each directory.
func (b *Baseline) Fork() *Baseline {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.token = new(token)
	return newBaseline(maps.Clone(b.dirs), b.since)
}

// Since is when the session opened or last synced, or zero if that was never set.
func (b *Baseline) Since() time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.since == 0 {
		return time.Time{}
	}
	return time.Unix(0, b.since)
}

// SetSince sets what Since returns.
func (b *Baseline) SetSince(t time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.since = t.UnixNano()
	b.journal.addSince(b.since)
}

// Revision grows whenever Set changes a record. It is zero in a new, loaded or forked baseline.
func (b *Baseline) Revision() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.revision
}

// Own returns a path's own record.
func (b *Baseline) Own(name string) (Record, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.own(name)
}

func (b *Baseline) own(name string) (r Record, ok bool) {
	name = b.stored(name)
	if d := b.dirs[path.Dir(name)]; d != nil {
		r, ok = d.records[path.Base(name)]
	}
	return r, ok
}

// Lookup is like Own, but also knows that no file existed beneath a path that was not a
// directory, or in a Whole directory that has no record of it.
func (b *Baseline) Lookup(name string) (Record, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if r, ok := b.own(name); ok {
		return r, true
	}
	for name != "." {
		name = path.Dir(name)
		if r, ok := b.own(name); ok {
			return Record{}, !r.IsDir() || r.Whole
		}
	}
	return Record{}, false
}

// In returns the records of a directory's entries that keep accepts, by name.
func (b *Baseline) In(dir string, keep func(Record) bool) map[string]Record {
	b.mu.Lock()
	defer b.mu.Unlock()
	found := map[string]Record{}
	if d := b.dirs[b.stored(dir)]; d != nil {
		for name, r := range d.records {
			if name != "." && keep(r) {
				found[name] = r
			}
		}
	}
	return found
}

// All returns every record, by path.
func (b *Baseline) All() map[string]Record {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := map[string]Record{}
	for dir, d := range b.dirs {
		for name, r := range d.records {
			all[path.Join(dir, name)] = r
		}
	}
	return all
}

// OnDir has notify called, with the baseline locked, whenever a path's record becomes that of
// a directory. nil ends that.
func (b *Baseline) OnDir(notify func(name string)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.onDir[b.root] = notify
}

// Set records a path's baseline. It reaches the journal at the next Flush.
func (b *Baseline) Set(name string, r Record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	old, ok := b.own(name)
	if ok && old == r {
		return
	}
	if notify := b.onDir[b.root]; notify != nil && r.IsDir() && !old.IsDir() {
		notify(name)
	}
	b.revision++
	b.set(b.stored(name), r)
	b.journal.addRecord(b.stored(name), r)
}

func (b *Baseline) set(name string, r Record) {
	dir := path.Dir(name)
	d := b.dirs[dir]
	switch {
	case d == nil:
		d = &directory{b.token, map[string]Record{}}
	case d.owner != b.token:
		d = &directory{b.token, maps.Clone(d.records)}
	}
	b.dirs[dir], d.records[path.Base(name)] = d, r
}
