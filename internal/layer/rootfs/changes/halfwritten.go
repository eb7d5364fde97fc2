package changes

import (
	"bytes"
	"time"
)

// BeingWritten returns the paths at which Apply would put, in place of the host's
// content, a file that a process was still writing.
func (s *Set) BeingWritten() []string {
	return s.overwriting(func(e *entry) bool { return e.beingWritten })
}

// WrittenBetween is BeingWritten for the files that were last written in a period
// whose start was given to AwaitFileClock. It knows of none in a microVM.
func (s *Set) WrittenBetween(start, end time.Time) []string {
	return s.overwriting(func(e *entry) bool { return e.written > start.UnixNano() && e.written <= end.UnixNano() })
}

// overwriting passes over a file that has only grown, as a log does, since it
// costs the host nothing.
func (s *Set) overwriting(suspect func(*entry) bool) (paths []string) {
	for i, chosen := range s.choose(Options{}) {
		if e := &s.entries[i]; chosen && suspect(e) && e.old.exists() && e.new.isBlob() && !s.onlyGrew(e) {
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
// a time that was given to AwaitFileClock.
func (s *Set) WrittenSince(since time.Time) bool {
	return s.lastWrite.IsZero() || s.lastWrite.After(since)
}
