package changes

import (
	"bytes"
	"time"
)

// BeingWritten returns the paths where Apply would overwrite a host file with one that a
// process still had open for writing, and that may be incomplete.
func (s *Set) BeingWritten() []string {
	return s.overwriting(func(e *entry) bool { return e.beingWritten })
}

// WrittenBetween is like BeingWritten, for the files that were last written between
// start and end. start must have been passed to AwaitFileClock. The changes from a
// microVM carry no times, so for those it returns nothing.
func (s *Set) WrittenBetween(start, end time.Time) []string {
	return s.overwriting(func(e *entry) bool { return e.written > start.UnixNano() && e.written <= end.UnixNano() })
}

// overwriting returns the suspect paths that would replace a host file. It skips a file
// that was only appended to, such as a log, since the host loses nothing by it.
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
