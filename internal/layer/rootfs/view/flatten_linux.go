package view

import (
	"fmt"

	"github.com/sandbox/sandbox/internal/spec"
)

// flatten drops the nodes that Landlock cannot express, for a sandbox without mounts.
// Landlock rules only add rights, so none can protect a path inside a grant. A lost
// default protection goes in v.Lost; one that the caller asked for is an error.
func (b *builder) flatten(v *View) error {
	if w := b.Spec.Workspace; w != nil && w.At != "" && w.At != w.Dir {
		return spec.Conflict(fmt.Sprintf("%s needs namespaces", spec.WorkspaceAt))
	}
	for _, n := range b.nodes.Sorted() {
		above := b.nodes.Above(n.Path)
		switch {
		case n.Kind == Symlink:
		case n.Implied:
			if above != nil && (!b.isCopy(above) || b.showing(above.Path) != nil) {
				v.Lost = append(v.Lost, n.Path)
			}
		case n.Kind == Bind && !n.Writable && above != nil && above.Writable:
			return spec.Conflict(fmt.Sprintf("without namespaces, %s cannot be read-only inside the writable %s", n.Path, above.Path))
		case n.Kind != Empty:
			continue
		}
		delete(b.nodes, n.Path)
	}
	return nil
}
