// Package lower finds files in the lower directories of an image's overlay, as the kernel will.
package lower

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync"
	"syscall"
)

// Stack is an image's lower directories. They never change, and none has an opaque directory.
// It is safe for concurrent use.
type Stack struct {
	// Dirs holds the directories, top first, with symlinks resolved.
	Dirs []string
	// Common lists directories that hold several of Dirs and nothing but layers, so that one
	// mount can serve them all.
	Common []string
	// Workspace is a root that has the whole of an InImage workspace in one directory.
	Workspace string

	found sync.Map // of Entry, by path
}

// Entry is what a Stack has at a path.
type Entry struct {
	// Dirs lists the layers that have a share in it, top first. It is empty if the path is missing.
	Dirs []string
	// Hides says that a whiteout or a file covers what lies beneath the stack at this path.
	Hides bool
}

// Find looks up a clean, absolute path, which has no symlink before its last name.
func (s *Stack) Find(name string) Entry {
	if name == "/" || len(s.Dirs) == 1 {
		return Entry{Dirs: s.Dirs}
	}
	if e, ok := s.found.Load(name); ok {
		return e.(Entry)
	}
	parent := s.Find(path.Dir(name))
	e, lasting := Entry{Hides: parent.Hides}, true
	for _, dir := range parent.Dirs {
		info, err := os.Lstat(dir + name)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
			continue
		}
		if err == nil && !info.IsDir() {
			if e.Hides = true; len(e.Dirs) == 0 && info.Mode()&fs.ModeCharDevice == 0 {
				e.Dirs = []string{dir}
			}
			break
		}
		// With any other error, whoever uses the path meets it too.
		e.Dirs, lasting = append(e.Dirs, dir), lasting && err == nil
	}
	if lasting {
		s.found.Store(name, e)
	}
	return e
}

// HostPath returns where the host has the file at a path, which is as for Find. A nil Stack is
// the host's root.
func (s *Stack) HostPath(name string) (string, error) {
	if s == nil {
		return name, nil
	}
	e := s.Find(name)
	if len(e.Dirs) == 0 {
		return "", &fs.PathError{Op: "find", Path: name, Err: syscall.ENOENT}
	}
	return e.Dirs[0] + name, nil
}

// Shorten splits one of Dirs into the directory to mount for it, and the rest of its path.
func (s *Stack) Shorten(dir string) (top, rest string) {
	for _, common := range s.Common {
		if strings.HasPrefix(dir, common+"/") {
			return common, dir[len(common):]
		}
	}
	return dir, ""
}
