package view

import "github.com/sandbox/sandbox/internal/sys/pathname"

// Masks lists the masks of a sandbox whose commands see the workspace at workdir.
func (v *View) Masks(workdir string) (masks []Mask) {
	add := func(name string, n *Node) { masks = append(masks, Mask{name, n.Kind == File, n.Implied}) }
	for _, n := range v.Nodes {
		if n.Kind == Empty || n.Kind == File && n.Credential {
			add(n.Path, n)
		}
	}
	// A copy of the workspace has its masks as plain files, for which there are no nodes.
	for _, n := range v.Masked {
		if v.Workspace == nil || n.Kind == File && !n.Credential {
			continue
		}
		if rest, ok := pathname.Cut(n.Path, v.Workspace.Source); ok {
			add(workdir+rest, n)
		}
	}
	return masks
}
