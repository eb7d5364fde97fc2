package view

import (
	"fmt"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
)

// Local is the part of a policy that is resolved on the caller's host. It is no
// part of the spec, so a microVM's guest sees only what comes of it.
type Local struct {
	// Patterns also stand among the spec's hidden paths, each by its very name.
	Patterns []glob.Pattern
	// Unmasked lists the host paths that no default mask applies to.
	Unmasked []string
	// Warn, unless it is nil, is told where a view is not what the caller would
	// expect. Each Look says so again.
	Warn func(text string)
}

// warnOf gives one warning for any number of paths, which take the place of the
// format's %s.
func (l *Local) warnOf(paths []string, format string) {
	const shown = 5
	if l.Warn == nil || len(paths) == 0 {
		return
	}
	list := strings.Join(paths[:min(len(paths), shown)], ", ")
	if len(paths) > shown {
		list += fmt.Sprintf(" and %d more", len(paths)-shown)
	}
	l.Warn(fmt.Sprintf(format, list))
}
