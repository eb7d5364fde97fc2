package changes

import (
	"path"
	"strings"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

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
