package changes

import (
	"context"
	"fmt"
)

// preview is mergeWith for List and Diff. It opens the directory that Apply would write to.
func (s *Set) preview(o Options) (merged *Set, release func(), err error) {
	dir := s.source.Target
	if o.Into != nil {
		dir = *o.Into
	}
	if !o.Merge || dir == "" {
		return s, func() {}, nil
	}
	host, done, err := s.openHost(dir)
	if err != nil {
		return nil, nil, err
	}
	defer done()
	return s.mergeWith(context.Background(), host, o)
}

// mergeWith returns the changes that remain to be made to host, as it is now, under
// Options.Merge. A file that merges becomes a plain change, from the host's version to the
// merged one. One that does not is left as it is, for check to report.
func (s *Set) mergeWith(ctx context.Context, host hostTree, o Options) (merged *Set, release func(), err error) {
	if !o.Merge {
		return s, func() {}, nil
	}
	dir, err := host.id()
	if err != nil {
		return nil, nil, err
	}
	copied := *s
	merged = &copied
	merged.entries, merged.content = nil, s.content.extended()
	release = func() { _ = merged.content.close() } // closing a file without a name loses nothing
	for i, chosen := range s.choose(o) {
		e := s.entries[i]
		if s.merged.has(dir, e.path) {
			continue
		}
		if chosen {
			if err := merged.mergeEntry(ctx, host, &e); err != nil {
				release()
				return nil, nil, fmt.Errorf("%q: %w", e.path, err)
			}
		}
		merged.entries = append(merged.entries, e)
	}
	return merged, release, nil
}

func (s *Set) mergeEntry(ctx context.Context, host hostTree, e *entry) error {
	found, err := host.look(ctx, e.path, measure)
	if err != nil {
		return err
	}
	if found.identity == e.new.identity {
		e.old = e.new // nothing is left to do
		return nil
	}
	base, ok := e.mergeBase()
	if !ok || !found.isFile() || found.identity == e.old.identity && !e.stale {
		return nil
	}
	found, err = host.look(ctx, e.path, s.holdOld)
	if err != nil || !found.isFile() {
		return err
	}
	merged, ok, err := s.content.merge(ctx, base, found.version, e.new)
	if ok {
		e.unmerged, e.old, e.new, e.stale = new(e.new), found.version, merged, false
	}
	return err
}

// noteApplied records that the host has a step's change. After a merge the commands still
// see their own version, so that is what their next edit starts from.
func (s *Set) noteApplied(host hostTree, ledger *Ledger, st step) {
	if st.history {
		return // see gitWork.settle
	}
	if st.unmerged == nil {
		ledger.record(st.path, st.want, s.content)
		return
	}
	ledger.record(st.path, *st.unmerged, s.content)
	if dir, err := host.id(); err == nil {
		s.merged.add(dir, st.path)
	}
}
