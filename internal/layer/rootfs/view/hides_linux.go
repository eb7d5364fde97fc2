package view

import (
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
)

// Hides reports whether a hidden path or pattern covers the host's p. It also
// answers for a path outside every grant, where the view has no mask.
func (v *View) Hides(p string) bool {
	if n := v.hidden.Cover(p); n != nil && !n.Implied {
		return true
	}
	covers := func(r glob.Route) bool {
		return slices.ContainsFunc(r.Beneath("/"), func(tail string) bool { return glob.Covers(tail, p[1:]) })
	}
	return slices.ContainsFunc(v.patterns, func(pattern glob.Pattern) bool { return slices.ContainsFunc(pattern.Routes, covers) })
}
