package changes

import (
	"maps"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
)

// In a microVM, the guest has the session's baseline, but the host runs Apply. So the
// host's Ledger holds what was applied until it has been handed over to the guest's.

// Ledger returns the ledger of the Set's session.
func (s *Set) Ledger() *Ledger { return s.source.Ledger }

// Placed returns the paths at which an Apply has made both sides equal, with what it left.
func (l *Ledger) Placed() map[string]baseline.State {
	placed := map[string]baseline.State{}
	for name, r := range l.baseline().All() {
		if r.Placed {
			placed[name] = r.State
		}
	}
	return placed
}

// Accept records what another ledger's Placed returned.
func (l *Ledger) Accept(placed map[string]baseline.State) {
	for _, name := range slices.Sorted(maps.Keys(placed)) {
		state := placed[name]
		l.record(name, version{identity: identity{state.Mode, state.Size, state.Hash}}, nil)
	}
}

// Clear empties a ledger that lives in memory alone. No Apply may be running.
func (l *Ledger) Clear() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.Baseline, l.dirs = nil, nil
}
