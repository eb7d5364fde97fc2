package view

import (
	"fmt"
	"slices"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// copies reports whether the workspace is a private copy rather than an overlay.
func (b *builder) copies() bool {
	return b.workspace != nil && b.Spec.CopyOnWrite() && (b.Spec.Copies() || !b.Mounts || b.NoUppers)
}

// isCopy reports whether a node is the workspace's copy, or that of its git directory.
func (b *builder) isCopy(n *Node) bool {
	return n != nil && n.Kind == Overlay && !n.Optional && !n.FromImage && b.copies()
}

// showing returns the grant through which commands without mounts reach the host's p, or nil.
// A copy is no such grant, since they use its own path.
func (b *builder) showing(p string) *Node {
	n := b.nodes.Cover(p)
	for b.isCopy(n) {
		n = b.nodes.Above(n.Path)
	}
	if n == nil || !n.Shows() && n.Kind != Guard {
		return nil
	}
	return n
}

// checkCopies refuses the grants that a copy cannot go with.
func (b *builder) checkCopies() error {
	if !b.copies() {
		return nil
	}
	if !b.workspace.Writable {
		return spec.Conflict(fmt.Sprintf("%s is both a workspace to copy and read-only", b.workspace.Path))
	}
	if b.Mounts {
		return nil
	}
	var writable []string
	for _, g := range b.Spec.Landlock.Paths {
		if f, err := b.resolve(g.Path); err == nil && g.Access == spec.ReadWrite {
			writable = append(writable, f.path)
		}
	}
	for _, n := range b.nodes.Sorted() {
		if n.writesHost() {
			writable = append(writable, n.Path)
		}
	}
	for _, p := range writable {
		if w := b.workspace.Path; pathname.Within(w, p) || pathname.Within(p, w) {
			return spec.Conflict(fmt.Sprintf("without namespaces, commands work in a copy of %s, so the writable %s cannot overlap it", w, p))
		}
	}
	return nil
}

// takeCopies lists the copies in v. Without mounts they leave the nodes, which then say
// that the originals are out of reach.
func (b *builder) takeCopies(v *View) {
	v.Copies = slices.DeleteFunc(b.nodes.Sorted(), func(n *Node) bool { return !b.isCopy(n) })
	if b.Mounts {
		return
	}
	for _, n := range v.Copies {
		delete(b.nodes, n.Path)
	}
}
