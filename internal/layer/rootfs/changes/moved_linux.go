package changes

import (
	"path"
	"strings"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

// A file that is moved to an ignored path is an exception to SkipIgnored. Taking
// the deletion without the addition would destroy its only copy.

// vanished returns the content that is deleted at paths that are not ignored, and
// that no such path gets.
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

// content leaves out the mode.
func (v identity) content() identity { return identity{size: v.size, hash: v.hash} }

// keepMoved takes the mark off one ignored copy of each file that has vanished.
func (s *Set) keepMoved() {
	gone := s.vanished()
	for i := range s.entries {
		if e := &s.entries[i]; e.ignored && gone[e.new.content()] {
			e.ignored = false
			delete(gone, e.new.content())
		}
	}
}

// maxSearched bounds the search, which must not cost what passing over saves.
const maxSearched = 10_000

// findMoved searches the paths that were passed over, the shallowest first, for
// files of the size of one that has vanished. It reports whether there are any,
// and has the next pass read them.
func (s *scanner) findMoved() (found bool) {
	sizes := map[int64]bool{}
	for content := range s.vanished() {
		sizes[content.size] = true
	}
	var queue []string
	for _, e := range s.entries {
		if e.unread && e.new.exists() && len(sizes) > 0 {
			queue = append(queue, e.path)
		}
	}
	for i := 0; i < min(len(queue), maxSearched); i++ {
		st, err := s.upper.stat(queue[i])
		switch {
		case err != nil:
		case st.Mode&typeMask == typeDir:
			names, _ := s.upper.list(queue[i])
			for _, name := range names[:min(len(names), max(0, maxSearched-len(queue)))] {
				queue = append(queue, path.Join(queue[i], name))
			}
		case sizes[st.Size] && strings.Count(queue[i], "/") < owner.MaxDepth:
			s.index.add(queue[i])
			found = true
		}
	}
	return found
}
