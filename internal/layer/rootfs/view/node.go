// Package view works out what a command sees of the host's files. The result is one list
// of nodes, computed from the grants and from the files as they are now. The mounts, the
// Landlock rules and the copy that goes to a microVM are all built from that list. The
// package only reads the host, and needs no privileges.
//
// [New] prepares the part that all sandboxes of a policy share, and [Policy.Look]
// completes it for one sandbox. These terms recur:
//
//   - A grant is a host path that the caller asked to make visible.
//   - The base is the nodes that depend on no grant, such as /usr and /tmp.
//   - A mask covers a path inside a grant with empty or replaced content.
//   - A guard is a path mounted on itself. Linux refuses to rename or remove a mount
//     point, so a command cannot swap it for something else.
//
// Everything in a writable grant is untrusted, because an earlier command may have put
// it there. Nothing found there, such as a symlink or a git setting, may make more of
// the host visible.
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
	// System is a host directory such as /usr. It is read-only and is never idmapped.
	System Kind = iota + 1
	// Bind is a granted host file or directory.
	Bind
	// Overlay is a copy-on-write directory: changes to it stay in the sandbox.
	Overlay
	// Private is an empty, writable directory in memory.
	Private
	// Empty is a mask: an empty, read-only file or directory.
	Empty
	// File is a generated file.
	File
	// Symlink is a symlink to Source.
	Symlink
	// Dir is a directory that is created if an image lacks it.
	Dir
	// Guard mounts what is already at the path on itself, so that a command cannot
	// rename or replace it. It is also read-only, unless Writable is set.
	Guard
)

// Node is one mount, file, directory or symlink in a sandbox's file system.
type Node struct {
	Path     string // as the command sees it, with symlinks resolved
	Kind     Kind
	Source   string // on the host, with symlinks resolved
	Mode     fs.FileMode
	UID, GID uint32 // Source's owner
	Writable bool
	Content  []byte
	// Size is that of a Private node with a file system of its own, and otherwise 0.
	Size int64
	// Perm is the permission bits of an Empty node, or 0 for the default.
	Perm fs.FileMode

	// Copy is the host path of the private copy that is mounted in place of an Overlay, or empty.
	Copy string

	Workspace bool
	FromImage bool // Source lies in the image's tree
	// InMount marks the nodes of WithMount, whose paths are not the host's. Each has a Source.
	InMount bool
	// Optional says that the sandbox is no weaker without this node, so set-up may skip
	// it if its mount point has disappeared.
	Optional bool
	// Implied marks a default protection, which the caller did not ask for by name.
	Implied bool
	// Credential marks a mask over a file that may hold secrets.
	Credential bool
	// UnlessTracked marks a mask that is dropped if git tracks the same content, which a
	// command could read through git anyway.
	UnlessTracked bool
	// Scratch marks a directory that only WithHostScratch grants.
	Scratch bool
	// Cache names the toolchain's cache that the node holds, or is empty.
	Cache string
	// Public says that the mount is never idmapped. A root caller's commands then have only the
	// rights of their own unused ids.
	Public bool
	// ToGrant says that a Symlink leads to a path that the caller granted.
	ToGrant bool
}

// Shows reports whether host files are visible beneath the node.
func (n *Node) Shows() bool { return n.Kind == System || n.Kind == Bind || n.Kind == Overlay }

// writesHost reports whether a command can change host files beneath the node.
func (n *Node) writesHost() bool { return n.Kind == Bind && n.Writable }

// hostile reports whether the files beneath the node are untrusted: a command may have
// written them, directly or through an Apply of its changes.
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

// grantOver is like Cover, but skips guards.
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
