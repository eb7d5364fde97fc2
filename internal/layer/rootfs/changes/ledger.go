package changes

import (
	"maps"
	"path"
	"slices"
	"sync"
)

// Ledger remembers what a session's Applies wrote on the host, so that the next Apply
// does not mistake those writes for conflicting edits. The zero value is ready to use,
// and a nil Ledger remembers nothing.
type Ledger struct {
	mu   sync.Mutex
	dirs map[string]*ledgerDir
}

type ledgerDir struct {
	placed map[string]identity // by name
	mode   uint32
	stamp  int64 // of modification
}

// in calls use, under the lock, with what is known of a directory.
func (l *Ledger) in(dir string, create bool, use func(*ledgerDir)) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.dirs[dir] == nil && create {
		if l.dirs == nil {
			l.dirs = map[string]*ledgerDir{}
		}
		l.dirs[dir] = &ledgerDir{placed: map[string]identity{}}
	}
	if f := l.dirs[dir]; f != nil {
		use(f)
	}
}

func (l *Ledger) record(name string, v version) {
	l.in(path.Dir(name), true, func(f *ledgerDir) { f.placed[path.Base(name)] = v.identity })
}

func (l *Ledger) recordDir(dir string, mode uint32, stamp int64) {
	l.in(dir, true, func(f *ledgerDir) { f.mode, f.stamp = mode, stamp })
}

// has reports whether v is what an Apply left at name.
func (l *Ledger) has(name string, v version) (ok bool) {
	if v.isDir() {
		l.in(name, false, func(f *ledgerDir) { ok = f.mode == v.mode })
		return ok
	}
	l.in(path.Dir(name), false, func(f *ledgerDir) {
		got, known := f.placed[path.Base(name)]
		ok = known && got == v.identity
	})
	return ok
}

// wrote reports whether an Apply was the last to change a directory's entries.
func (l *Ledger) wrote(dir string, stamp int64) (ok bool) {
	l.in(dir, false, func(f *ledgerDir) { ok = f.stamp == stamp })
	return ok
}

// placedIn returns the sorted names that Applies put in a directory.
func (l *Ledger) placedIn(dir string) (names []string) {
	l.in(dir, false, func(f *ledgerDir) {
		names = slices.DeleteFunc(slices.Sorted(maps.Keys(f.placed)), func(name string) bool { return !f.placed[name].exists() })
	})
	return names
}
