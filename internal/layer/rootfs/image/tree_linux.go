package image

import (
	"context"
	"errors"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/owner"
)

// Tree is an image's layers as one tree. It holds every name in memory and resolves paths
// there, so the kernel never follows one of the image's symlinks. It is not safe for
// concurrent use.
type Tree struct {
	root    *node
	sources []source // one for each layer, bottom first
	loaded  int      // how many of them root shows
	agent   *owner.Agent
	release func()
}

// node is a file. Hard links share one.
type node struct {
	attrs
	children map[string]child
	// hidden holds what earlier layers have under the names that the layer being built has
	// removed or replaced.
	hidden map[string]*node
	born   int32 // the layer that made it
}

type child struct {
	*node
	layer int32 // the last layer that wrote this name, or anything beneath it, from 1
}

func (n *node) is(kind uint32) bool { return n != nil && n.kind() == kind }

func newNode(a attrs, layer int32) *node {
	n := &node{attrs: a, born: layer}
	if n.is(unix.S_IFDIR) {
		n.children = map[string]child{}
	}
	return n
}

var plainDir = attrs{mode: unix.S_IFDIR | 0o755}

func newTree(sources ...source) *Tree { return &Tree{root: newNode(plainDir, 0), sources: sources} }

// Close frees the tree, and lets its image be pruned.
func (t *Tree) Close() {
	if t.agent != nil {
		t.agent.Close()
	}
	if t.release != nil {
		t.release()
		t.release = nil
	}
}

// load brings the names in memory up to date with the sources.
func (t *Tree) load(ctx context.Context) error {
	for t.loaded < len(t.sources) {
		t.loaded++
		layer, dirs := int32(t.loaded), []*node{t.root}
		var nodes []*node
		err := t.sources[layer-1].records(ctx, func(_ int, r *record) error {
			dirs = dirs[:r.depth+1]
			parent := dirs[r.depth]
			n := parent.children[r.name].node
			switch {
			case r.kind() == unix.S_IFCHR:
				delete(parent.children, r.name)
				nodes = append(nodes, nil)
				return nil
			case r.twin > 0:
				if n = nodes[r.twin-1]; n == nil || n.is(unix.S_IFDIR) || n.kind() != r.kind() {
					return errBadIndex
				}
			case r.kind() == unix.S_IFDIR && n.is(unix.S_IFDIR):
				n.attrs = r.attrs
			default:
				n = newNode(r.attrs, layer)
			}
			parent.children[r.name] = child{n, layer}
			nodes, dirs = append(nodes, n), append(dirs, n)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// follow resolves a path as a process in the sandbox would, for which ".." of the root is the
// root. It returns the path without symlinks, relative to the root, and its node, which is nil if
// the end of the path is missing.
func (t *Tree) follow(rest string) (*node, string, error) {
	const maxLinks = 40 // the kernel's
	nodes, names := append(make([]*node, 0, 16), t.root), make([]string, 0, 16)
	for links := 0; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		parent := nodes[len(nodes)-1]
		switch {
		case name == "" || name == ".":
			continue
		case parent != nil && !parent.is(unix.S_IFDIR):
			return nil, "", notDir(names[len(names)-1])
		case name == "..":
			keep := max(len(names)-1, 0)
			nodes, names = nodes[:keep+1], names[:keep]
			continue
		case len(names) >= owner.MaxDepth:
			return nil, "", owner.ErrTooDeep
		}
		var next *node
		if parent != nil {
			next = parent.children[name].node
		}
		if !next.is(unix.S_IFLNK) {
			nodes, names = append(nodes, next), append(names, name)
			continue
		}
		if links++; links > maxLinks {
			return nil, "", unix.ELOOP
		}
		if path.IsAbs(next.target) {
			nodes, names = nodes[:1], names[:0]
		}
		rest = next.target + "/" + rest
	}
	return nodes[len(nodes)-1], strings.Join(names, "/"), nil
}

func notDir(name string) error { return &os.PathError{Op: "enter", Path: name, Err: unix.ENOTDIR} }

// findDir is follow for a directory that may not be there, in which case the node is nil.
func (t *Tree) findDir(name string) (*node, string, error) {
	n, real, err := t.follow(name)
	if errors.Is(err, unix.ENOTDIR) || err == nil && !n.is(unix.S_IFDIR) {
		return nil, "", nil
	}
	return n, real, err
}

// find returns the entry at a clean path, which may be a symlink or have no node, and the path
// with its directory resolved.
func (t *Tree) find(name string) (child, string, error) {
	parent, dir, err := t.findDir(path.Dir(name))
	if parent == nil {
		return child{}, "", err
	}
	return parent.children[path.Base(name)], path.Join(dir, path.Base(name)), nil
}

// content opens the regular file c, whose resolved path is name.
func (t *Tree) content(c child, name string) (*os.File, error) {
	top := t.sources[c.layer-1].dir
	how := unix.OpenHow{Flags: unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS}
	if fd, err := unix.Openat2(unix.AT_FDCWD, top+"/"+name, &how); err == nil {
		var st unix.Stat_t
		if unix.Fstat(fd, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG {
			return os.NewFile(uintptr(fd), name), nil
		}
		unix.Close(fd)
	}
	// The file, or a directory above it, may be closed to the caller.
	if t.agent == nil {
		t.agent = owner.New(mapFor(User{}))
	}
	dir, err := t.agent.OpenDir(unix.AT_FDCWD, top)
	for part := range strings.SplitSeq(path.Dir(name), "/") {
		if err == nil {
			above := dir
			dir, err = t.agent.OpenDir(above, part)
			unix.Close(above)
		}
	}
	if err != nil {
		return nil, err
	}
	defer unix.Close(dir)
	f, _, err := t.agent.OpenFile(dir, path.Base(name))
	return f, err
}
