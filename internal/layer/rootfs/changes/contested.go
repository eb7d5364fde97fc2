package changes

// Contest is a file or symlink that both the host and the commands have changed.
type Contest struct {
	Path string
	// Merges says that Options.Merge joins the two sides' changes.
	Merges bool
	// HasBase says that Options.FromBase can show the commands' change by itself.
	HasBase bool
}

// Contested lists the chosen paths that both sides have changed, whatever o says about merging.
// A plain patch starts from the host's version of each, and so takes back the host's change.
func (s *Set) Contested(o Options) []Contest {
	var list []Contest
	o.Merge = true
	chosen := s.choose(o)
	o.Only = nil
	for i := range s.entries {
		if e := &s.entries[i]; chosen[i] && e.contested() {
			list, o.Only = append(list, Contest{Path: e.path, HasBase: e.base.held}), append(o.Only, e.path)
		}
	}
	if list == nil {
		return nil
	}
	merged, release, err := s.preview(o)
	if err != nil {
		return list // nothing merges with a host that cannot be read
	}
	defer release()
	for i := range list {
		at, found := merged.find(list[i].Path)
		list[i].Merges = !found || !merged.entries[at].contested()
	}
	return list
}

func (e *entry) contested() bool {
	return e.stale && !e.history && blobOrNone(e.old).identity != blobOrNone(e.new).identity
}
