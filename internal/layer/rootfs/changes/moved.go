package changes

// SkipIgnored makes an exception for a file that was moved to an ignored path. Applying
// the deletion without the addition would destroy the file's only copy.

// vanished returns the contents that would be lost: they are deleted from a path that is
// not ignored, and appear at no other path that is not ignored.
func (s *Set) vanished() map[identity]bool {
	gone := map[identity]bool{}
	for _, e := range s.entries {
		if !e.ignored && !e.unread && !e.new.exists() && e.old.size > 0 && !s.protected(e.path, Options{}) {
			gone[e.old.content()] = true
		}
	}
	for _, e := range s.entries {
		if !e.ignored && len(gone) > 0 {
			delete(gone, e.new.content())
		}
	}
	return gone
}

// content returns the identity without its mode.
func (v identity) content() identity { return identity{size: v.size, hash: v.hash} }

// keepMoved clears the ignored flag of one copy of each file that has vanished.
func (s *Set) keepMoved() {
	gone := s.vanished()
	for i := range s.entries {
		if e := &s.entries[i]; e.ignored && gone[e.new.content()] {
			e.ignored = false
			delete(gone, e.new.content())
		}
	}
}
