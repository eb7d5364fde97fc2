package changes

import (
	"maps"
	"slices"
	"sync"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
)

// Ledger connects a session with its Sets, which outlive it. Scan reads the session's
// baseline there, and Apply moves that forward, so that the next Apply does not mistake
// this one's writes for conflicting edits. The zero value has an empty baseline in memory,
// and a nil Ledger remembers nothing.
type Ledger struct {
	// Baseline is set before the first use, or never.
	Baseline *baseline.Baseline
	// Shield, if not nil, is called before an Apply writes to the workspace. If anything
	// needs the files that it will replace, Shield calls save with an empty directory.
	Shield func(save func(dir string) error) error
	// Applied, if not nil, is called after an Apply has written to the workspace.
	Applied func()

	mu   sync.Mutex
	dirs map[string]appliedDir
}

// appliedDir is how an Apply left a directory.
type appliedDir struct {
	mode  uint32
	stamp int64 // of modification
}

func (l *Ledger) baseline() *baseline.Baseline {
	if l == nil {
		return baseline.New()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.Baseline == nil {
		l.Baseline = baseline.New()
	}
	return l.Baseline
}

func (l *Ledger) lookup(name string) (baseline.Record, bool) {
	if l == nil {
		return baseline.Record{}, false
	}
	return l.baseline().Lookup(name)
}

func (v identity) state() baseline.State {
	return baseline.State{Mode: v.mode, Size: v.size, Hash: v.hash}
}

// is reports whether the session's file is still its baseline.
func (v identity) is(base baseline.Record) bool {
	return !base.Unknown && (v.state() == base.State || base.Placed && baseline.SameButSetID(v.state(), base.State))
}

// record makes v, which both the session and the host now have, the baseline of a path.
func (l *Ledger) record(name string, v version, content *spool) {
	old, known := l.lookup(name)
	if old.IsDir() && !v.isDir() {
		l.clearBeneath(name)
	}
	l.set(name, v, content, baseline.Record{Placed: true, Whole: v.isDir() && known && (old.Whole || !old.IsDir())})
}

// clearBeneath records that a directory's contents are gone on both sides. A record that
// stayed would count as a deletion by the session, if the host made the directory again.
func (l *Ledger) clearBeneath(dir string) {
	for name := range l.baseline().In(dir, func(r baseline.Record) bool { return r.Exists() || r.Unknown }) {
		l.clearBeneath(dir + "/" + name)
		l.baseline().Set(dir+"/"+name, baseline.Record{})
	}
}

// confirm records the content of a baseline that may have been known only by its stamp.
func (l *Ledger) confirm(name string, v version, content *spool) {
	if old, known := l.lookup(name); !known || old.Unread() {
		l.set(name, v, content, baseline.Record{})
	}
}

func (l *Ledger) set(name string, v version, content *spool, r baseline.Record) {
	if l == nil {
		return
	}
	if v.held && v.mode&typeMask == typeFile && v.size <= baseline.MaxContent {
		if data, err := content.read(v); err == nil {
			l.baseline().Keep(name, v.hash, data)
		}
	}
	r.State = v.state()
	l.baseline().Set(name, r)
}

// applied ends an Apply. If the baseline cannot be written now, a later flush writes it.
// If it never is, the next Sync finds that both sides have the same files.
func (l *Ledger) applied() {
	if l == nil {
		return
	}
	_ = l.baseline().Flush()
	if l.Applied != nil {
		l.Applied()
	}
}

func (l *Ledger) recordDir(dir string, mode uint32, stamp int64) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.dirs == nil {
		l.dirs = map[string]appliedDir{}
	}
	l.dirs[dir] = appliedDir{mode, stamp}
}

func (l *Ledger) dir(name string) (appliedDir, bool) {
	if l == nil {
		return appliedDir{}, false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	d, ok := l.dirs[name]
	return d, ok
}

// has reports whether v is what an Apply left at name.
func (l *Ledger) has(name string, v version) bool {
	if v.isDir() {
		d, ok := l.dir(name)
		return ok && d.mode == v.mode
	}
	r, known := l.lookup(name)
	return known && !r.Unknown && r.State == v.state()
}

// wrote reports whether an Apply was the last to change a directory's entries.
func (l *Ledger) wrote(dir string, stamp int64) bool {
	d, ok := l.dir(dir)
	return ok && d.stamp == stamp
}

// placed reports whether an Apply or a Sync has made the two sides equal at a path.
func (l *Ledger) placed(name string) bool {
	r, _ := l.lookup(name)
	return r.Placed && r.Exists()
}

// placedIn returns the sorted names of such paths in a directory.
func (l *Ledger) placedIn(dir string) []string {
	if l == nil {
		return nil
	}
	return slices.Sorted(maps.Keys(l.baseline().In(dir, func(r baseline.Record) bool { return r.Placed && r.Exists() })))
}
