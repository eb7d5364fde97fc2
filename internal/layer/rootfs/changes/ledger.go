package changes

import (
	"maps"
	"path"
	"slices"
	"sync"
)

// Ledger remembers what a session's Applies left on the host, so that the next
// does not take that for somebody else's work. The zero value is ready, and nil
// remembers nothing.
type Ledger struct {
	mu      sync.Mutex
	folders map[string]*ledgerFolder
}

type ledgerFolder struct {
	placed map[string]identity // by name
	mode   uint32
	stamp  int64 // of modification
}

// in calls use, under the lock, with what is known of a folder.
func (l *Ledger) in(dir string, create bool, use func(*ledgerFolder)) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.folders[dir] == nil && create {
		if l.folders == nil {
			l.folders = map[string]*ledgerFolder{}
		}
		l.folders[dir] = &ledgerFolder{placed: map[string]identity{}}
	}
	if f := l.folders[dir]; f != nil {
		use(f)
	}
}

func (l *Ledger) record(name string, v version) {
	l.in(path.Dir(name), true, func(f *ledgerFolder) { f.placed[path.Base(name)] = v.identity })
}

func (l *Ledger) recordFolder(dir string, mode uint32, stamp int64) {
	l.in(dir, true, func(f *ledgerFolder) { f.mode, f.stamp = mode, stamp })
}

// has reports whether v is what an Apply left at name.
func (l *Ledger) has(name string, v version) (ok bool) {
	if v.isDir() {
		l.in(name, false, func(f *ledgerFolder) { ok = f.mode == v.mode })
		return ok
	}
	l.in(path.Dir(name), false, func(f *ledgerFolder) {
		got, known := f.placed[path.Base(name)]
		ok = known && got == v.identity
	})
	return ok
}

// wrote reports whether an Apply was the last to change a folder's entries.
func (l *Ledger) wrote(dir string, stamp int64) (ok bool) {
	l.in(dir, false, func(f *ledgerFolder) { ok = f.stamp == stamp })
	return ok
}

// placedIn returns the sorted names that Applies put in a folder.
func (l *Ledger) placedIn(dir string) (names []string) {
	l.in(dir, false, func(f *ledgerFolder) {
		names = slices.DeleteFunc(slices.Sorted(maps.Keys(f.placed)), func(name string) bool { return !f.placed[name].exists() })
	})
	return names
}
