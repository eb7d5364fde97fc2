package view

import (
	"maps"
	"slices"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// This file gives the workspace and the grants in the caller's home their paths inside.

// workspaceAt returns where the workspace goes, if not at its host path.
func (b *builder) workspaceAt() string {
	switch w := b.Spec.Workspace; {
	case b.workspace == nil || !b.Mounts || w.At == b.workspace.Path:
		return ""
	case w.At == "" && b.Image != "":
		return DefaultWorkspace
	default:
		return w.At
	}
}

// moveWorkspace moves the workspace's node, and the nodes beneath it, to the workspace's
// path inside the sandbox.
func (b *builder) moveWorkspace() {
	at := b.workspaceAt()
	if at == "" {
		return
	}
	from := b.workspace
	above := b.nodes.Above(from.Path)
	// Where another grant shows the host path too, the masks stay there as well.
	stays := above != nil && (above.Shows() || above.Kind == Guard)
	moved := Nodes{}
	for _, n := range b.nodes.Sorted() {
		rest, ok := pathname.Cut(n.Path, from.Path)
		if !ok || b.isBase(n) {
			continue
		}
		twin := *n
		twin.Path = at + rest
		moved[twin.Path] = &twin
		if !stays {
			delete(b.nodes, n.Path)
		} else if n.Kind == Overlay && n != from && !n.Optional {
			b.nodes[n.Path] = guardInstead(n)
		}
	}
	from.Workspace = false
	if from.Kind == Overlay {
		from.Kind, from.Writable = Bind, false
	}
	maps.Copy(b.nodes, moved)
	b.workspace = moved[at]
}

// addHomeLinks adds a symlink in the private home for each path that is granted beneath
// the caller's home, so that tools find it under "~".
func (b *builder) addHomeLinks() {
	if b.Home == "" {
		return
	}
	var paths []string
	for _, g := range b.Spec.Grants {
		if g.Access != spec.Hidden && g.At == "" {
			paths = append(paths, g.Path)
		}
	}
	slices.Sort(paths)
	free := func(p string) bool {
		n := b.nodes.Cover(p)
		return n == nil || n.Kind == Private
	}
	for _, p := range paths {
		if rest, ok := pathname.Cut(p, b.CallerHome()); ok && len(b.homes) > 0 && rest != "" && free(b.Home+rest) {
			b.nodes[b.Home+rest] = &Node{Path: b.Home + rest, Kind: Symlink, Source: p, ToGrant: b.granted[p] != nil}
		}
	}
	if n := b.granted[b.CallerHome()]; n != nil && n.Writable && !b.Spec.Disabled && !b.ForGuest {
		b.warnOf([]string{b.CallerHome()}, "~ inside is a private directory, so what a command writes there does not reach %s; have it use that path")
	}
}
