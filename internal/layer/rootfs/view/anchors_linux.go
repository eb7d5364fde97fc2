package view

import (
	"io/fs"
	"iter"
	"maps"
	"path"
)

// anchors returns guards for the symlinks and directories that lead to a grant from a
// directory that is discarded with the sandbox, such as the private home.
//
// Editors and sed -i save a file by renaming a new one over it. Renaming over a symlink
// in the private home would succeed, and the edit would be lost without ever reaching
// the host's file. A mount point cannot be renamed, replaced or removed, so the tool
// reports an error instead.
//
// Anchors change no access rights, so they are left out of the nodes that Cover sees.
func (b *builder) anchors() Nodes {
	anchors := Nodes{}
	if !b.Mounts {
		return anchors
	}
	for _, n := range b.nodes {
		above := b.nodes.Above(n.Path)
		private := above != nil && above.Kind == Private
		inImage := b.Image != "" && (above == nil || above.Kind == Dir)
		if n.Kind == Symlink && n.ToGrant && (private || inImage) {
			anchors[n.Path] = &Node{Path: n.Path, Kind: Guard, Mode: fs.ModeSymlink, Writable: true, Optional: true}
		}
		// An image's directories need none: one that holds a mount point cannot be renamed.
		if private && (n.ToGrant || n.writesHost() || n.Workspace) {
			maps.Insert(anchors, pinsBetween(above, n))
		}
	}
	return anchors
}

// pinsBetween yields a writable guard for each directory between two nodes.
func pinsBetween(above, n *Node) iter.Seq2[string, *Node] {
	return func(yield func(string, *Node) bool) {
		for dir := path.Dir(n.Path); dir != above.Path; dir = path.Dir(dir) {
			if !yield(dir, &Node{Path: dir, Kind: Guard, Mode: fs.ModeDir, Writable: true, Optional: n.Optional}) {
				return
			}
		}
	}
}
