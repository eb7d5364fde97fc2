// Package view works out what a command sees: one list of nodes, made from the
// grants and the host's files as they are now, that feeds both the mounts and
// Landlock. It only reads the host, and needs no privileges.
//
// What lies in a writable grant is hostile, since an earlier command may have
// planted it. Nothing found there may widen the view.
package view

import (
	"io/fs"
	"path"
	"slices"
	"strings"
)

// Kind says what a node puts at its path.
type Kind uint8

const (
	// System is a host folder, read-only, with the host's own owners.
	System Kind = iota + 1
	// Bind is a granted host file or folder.
	Bind
	// Overlay is a folder whose changes stay in the sandbox.
	Overlay
	// Private is an empty, writable folder in memory.
	Private
	// Empty is a mask: an empty, read-only file or folder.
	Empty
	// File is a generated file.
	File
	// Link is a symbolic link to Source.
	Link
	// Folder is a folder that an image may lack.
	Folder
	// Guard mounts what is already there on itself, so that it cannot be renamed
	// or replaced, nor written to unless Writable.
	Guard
)

// Node is one thing in a sandbox's file system.
type Node struct {
	Path     string // as the command sees it, free of links
	Kind     Kind
	Source   string // on the host, free of links
	Mode     fs.FileMode
	UID, GID uint32 // Source's owner
	Writable bool
	Content  []byte
	// Perm is the permissions of an Empty node, unless it is 0.
	Perm fs.FileMode

	Workspace bool
	FromImage bool // Source lies in the image's tree
	// Optional says that the sandbox is no weaker if this is left out, or if its
	// target has gone.
	Optional bool
	// Implied is a protection that nobody asked for by name.
	Implied    bool
	Credential bool
	// UnlessTracked marks a mask that is needless for content that git holds.
	UnlessTracked bool
	// ToGrant says that a Link leads to a path that the caller granted.
	ToGrant bool
}

// Shows reports whether host files are visible beneath the node.
func (n *Node) Shows() bool { return n.Kind == System || n.Kind == Bind || n.Kind == Overlay }

// writesHost reports whether a command can change host files beneath the node.
func (n *Node) writesHost() bool { return n.Kind == Bind && n.Writable }

// hostile reports whether a command, or an Apply of its changes, may have
// written beneath the node.
func (n *Node) hostile() bool { return n.writesHost() || n.Workspace }

// Nodes is a set of nodes by path.
type Nodes map[string]*Node

// Cover returns the nearest node at or above p, or nil.
func (ns Nodes) Cover(p string) *Node {
	for ; len(p) > 1; p = p[:max(0, strings.LastIndexByte(p, '/'))] {
		if n := ns[p]; n != nil {
			return n
		}
	}
	return nil
}

// Above returns the nearest node strictly above p, or nil.
func (ns Nodes) Above(p string) *Node { return ns.Cover(path.Dir(p)) }

// grantOver is Cover, passing over guards.
func (ns Nodes) grantOver(p string) *Node {
	n := ns.Cover(p)
	for n != nil && n.Kind == Guard {
		n = ns.Above(n.Path)
	}
	return n
}

// Sorted lists the nodes, parents first.
func (ns Nodes) Sorted() []*Node {
	list := make([]*Node, 0, len(ns))
	for _, n := range ns {
		list = append(list, n)
	}
	slices.SortFunc(list, byPath)
	return list
}

func byPath(a, b *Node) int { return strings.Compare(a.Path, b.Path) }
