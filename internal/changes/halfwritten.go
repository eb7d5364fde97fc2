package changes

import (
	"bytes"
	"time"
)

// BeingWritten returns the paths at which Apply would put, in place of the host's
// content, a file that a process was still writing. One that has only grown, as a
// log does, costs the host nothing and is not among them.
func (s *Set) BeingWritten() (paths []string) {
	for i, chosen := range s.choose(Options{}) {
		if e := &s.entries[i]; chosen && e.beingWritten && e.old.exists() && !s.onlyGrew(e) {
			paths = append(paths, e.path)
		}
	}
	return paths
}

func (s *Set) onlyGrew(e *entry) bool {
	if !e.old.held || e.old.size > min(e.new.size, maxText) {
		return false
	}
	start := e.new
	start.size = e.old.size
	old, errOld := s.content.read(e.old)
	now, errNow := s.content.read(start)
	return errOld == nil && errNow == nil && bytes.Equal(old, now)
}

// WrittenSince reports whether a command may have changed a file of the Set after
// a time that was given to Settle.
func (s *Set) WrittenSince(since time.Time) bool {
	return s.lastWrite.IsZero() || s.lastWrite.After(since)
}
