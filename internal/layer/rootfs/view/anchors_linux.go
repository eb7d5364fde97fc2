package view

import (
	"io/fs"
	"iter"
	"maps"
	"path"
)

// anchors returns the mount points that keep the way to a grant in place, where
// that way leads through a directory that ends with the sandbox.
//
// Editors and sed -i save a file by renaming a new one over it. Over a symlink in
// the private home that would succeed, and the host's file would never change.
// A mount point cannot be renamed, replaced or removed.
//
// Anchors change nobody's rights, so they stay out of the nodes that Cover sees.
func (b *builder) anchors() Nodes {
	anchors := Nodes{}
	if !b.Mounts {
		return anchors
	}
	for _, n := range b.nodes {
		above := b.nodes.Above(n.Path)
		private := above != nil && above.Kind == Private
		inImage := b.Image != "" && (above == nil || above.Kind == Folder)
		if n.Kind == Link && n.ToGrant && (private || inImage) {
			anchors[n.Path] = &Node{Path: n.Path, Kind: Guard, Mode: fs.ModeSymlink, Writable: true, Optional: true}
		}
		// An image's directories need none: overlayfs refuses to rename them.
		if private && (n.ToGrant || n.writesHost() || n.Workspace) {
			maps.Insert(anchors, pinsBetween(above, n))
		}
	}
	return anchors
}

// pinsBetween yields a mount point for each directory between two nodes.
func pinsBetween(above, n *Node) iter.Seq2[string, *Node] {
	return func(yield func(string, *Node) bool) {
		for dir := path.Dir(n.Path); dir != above.Path; dir = path.Dir(dir) {
			if !yield(dir, &Node{Path: dir, Kind: Guard, Mode: fs.ModeDir, Writable: true, Optional: n.Optional}) {
				return
			}
		}
	}
}
