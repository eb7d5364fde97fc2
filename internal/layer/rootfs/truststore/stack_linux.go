package truststore

import (
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

// Stack is a root file system as an overlay's layers, top first. A layer of "" is the host's
// root. Nobody may be writing to them.
type Stack []string

// entry is what a Stack has at a path.
type entry struct {
	path    string      // with symlinks resolved
	info    fs.FileInfo // nil if there is nothing
	layers  Stack       // those that have a share in it
	parents []entry     // the directories above it, from the root
}

// resolve follows symlinks as if the stack were the root. It fails if nothing could be created
// at the path.
func (s Stack) resolve(name string) (at entry, ok bool) {
	const maxLinks = 40 // the kernel's
	root := entry{path: "/", layers: s}
	at = root
	for links := 0; name != ""; {
		var base string
		base, name, _ = strings.Cut(name, "/")
		switch {
		case at.info != nil && !at.info.IsDir():
			return at, false
		case base == "" || base == "." || base == ".." && at.path == "/":
			continue
		case base == "..":
			at = at.parents[len(at.parents)-1]
			continue
		}
		next := at.child(base)
		if next.info == nil || next.info.Mode()&fs.ModeSymlink == 0 {
			at = next
			continue
		}
		target, err := os.Readlink(next.layers[0] + next.path)
		if links++; err != nil || links > maxLinks {
			return at, false
		}
		if name != "" {
			target += "/" + name
		}
		if name = target; path.IsAbs(target) {
			at = root
		}
	}
	return at, true
}

// child looks a name up in a directory, by the rules of overlayfs. A layer drops out where it
// has no directory, so no look-up passes through a layer's symlink.
func (dir entry) child(base string) entry {
	e := entry{path: path.Join(dir.path, base), parents: append(slices.Clip(dir.parents), dir)}
	for _, layer := range dir.layers {
		info, err := os.Lstat(layer + e.path)
		if err != nil {
			continue
		}
		whiteout := info.Mode()&fs.ModeCharDevice != 0
		if whiteout || e.info != nil && !info.IsDir() {
			break
		}
		if e.layers = append(e.layers, layer); e.info == nil {
			e.info = info
		}
		if !info.IsDir() || len(dir.layers) > 1 && isOpaque(layer+e.path) {
			break
		}
	}
	return e
}

func isOpaque(dir string) bool {
	value := make([]byte, 1)
	_, err := unix.Lgetxattr(dir, owner.OpaqueAttr, value)
	return err == nil && value[0] == 'y'
}

func (e entry) isDir() bool { return e.info != nil && e.info.IsDir() }

// names lists up to 100 entries of each of a directory's layers.
func (e entry) names() (names []string) {
	for _, layer := range e.layers {
		if dir, err := os.OpenFile(layer+e.path, os.O_RDONLY|unix.O_DIRECTORY, 0); err == nil {
			more, _ := dir.Readdirnames(100)
			names = append(names, more...)
			dir.Close()
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// read returns the content of a regular file that every user may read. The caller may have
// more rights than a command, and must not lend them.
func (e entry) read() (content []byte, ok bool) {
	closed := func(dir entry) bool { return dir.info != nil && dir.info.Mode()&0o001 == 0 }
	if e.info == nil || !e.info.Mode().IsRegular() || e.info.Mode()&0o004 == 0 || e.info.Size() > MaxStore || slices.ContainsFunc(e.parents, closed) {
		return nil, false
	}
	f, err := os.OpenFile(e.layers[0]+e.path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, false
	}
	defer f.Close()
	content = make([]byte, e.info.Size())
	_, err = io.ReadFull(f, content)
	return content, err == nil
}

// jdkStores lists the paths at which the stack's JDKs may have stores.
func (s Stack) jdkStores() (paths []string) {
	for _, name := range jdkDirs {
		dir, _ := s.resolve(name)
		for _, jdk := range dir.names() {
			for _, store := range jdkStores {
				paths = append(paths, path.Join(name, jdk, store))
			}
		}
	}
	return paths
}
