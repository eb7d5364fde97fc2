package changes

import (
	"path"
	"strings"
)

// gitIndex is the paths that git tracks, on the host or inside, and the
// directories above them.
type gitIndex struct {
	tracked map[string]bool
	whole   bool // no other path is tracked
}

func (index *gitIndex) add(name string) {
	for ; len(name) <= maxPath && !index.tracked[name]; name = path.Dir(name) {
		index.tracked[name] = true
	}
}

func (s *scanner) readIndex() *gitIndex {
	index := &gitIndex{tracked: map[string]bool{}}
	add := func(name []byte) { index.add(strings.TrimSuffix(string(name), "/")) }
	trackedPaths(s.upper.readFile(indexFile, maxIndex), add)
	index.whole = true
	if s.rules().inRepository() {
		index.whole = trackedPaths(s.lower.readFile(indexFile, maxIndex), add)
	}
	return index
}

// reader returns a function that reads files as the sandbox sees them: from the upper
// layer if they are there, and otherwise from the lower. replaced says that the upper
// directory hides the lower one.
func (s *scanner) reader(replaced bool) func(name string, limit int64) []byte {
	return func(name string, limit int64) []byte {
		if _, err := s.upper.stat(name); err == nil || replaced {
			return s.upper.readFile(name, limit)
		}
		return s.lower.readFile(name, limit)
	}
}

// skipIfIgnored records a path as unread if git ignores it and everything beneath it,
// and reports whether it did. In case of doubt the path is read, and markIgnored decides
// later.
func (s *scanner) skipIfIgnored(name string, scope ignoreScope) bool {
	// Most paths match no rule, and need no system call.
	if !scope.ignores(name, true) && !scope.ignores(name, false) || s.inGit(name) {
		return false
	}
	// What cannot be found has the mode 0, which stands for no file.
	above, _ := s.upper.stat(name)
	below, _ := s.lower.stat(name)
	e := entry{path: name, unread: true}
	e.old.mode, e.new.mode = below.Mode, above.Mode
	if !e.new.isDir() && !e.new.isBlob() {
		e.new.mode = 0 // a whiteout
	}
	for _, v := range []version{e.old, e.new} {
		if v.exists() && !scope.ignores(name, v.isDir()) {
			return false
		}
	}
	if s.index == nil {
		s.index = s.readIndex()
	}
	mayBeTracked := s.index.tracked[name] || e.old.exists() && (scope.nested || !s.index.whole)
	// A .gitignore that ignores itself still applies to other files.
	if mayBeTracked || path.Base(name) == ".gitignore" {
		return false
	}
	// The entry keeps Apply from removing a directory that still holds this path.
	s.entries = append(s.entries, e)
	return true
}
