package changes

import (
	"path"
	"strings"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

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

// maxSearched bounds findMoved, which must stay cheaper than reading the ignored paths.
const maxSearched = 10_000

// findMoved searches the skipped paths, shallowest first, for files with the size of one
// that has vanished. It marks them for the next pass to read, and reports whether it
// found any.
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
