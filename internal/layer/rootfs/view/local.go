package view

import (
	"fmt"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
	"github.com/sandbox/sandbox/internal/spec"
)

// Local is the part of a policy that is resolved on the caller's host. It is not in the
// spec, so a microVM's guest sees only its results.
type Local struct {
	// Patterns are the hidden paths that contain wildcards. Each is also listed among
	// the spec's hidden paths, as a literal path.
	Patterns []glob.Pattern
	// Unmasked lists the host paths that no default mask applies to.
	Unmasked []string
	// SecretVariables names the variables that hold the placeholders of egress secrets.
	SecretVariables []string
	// HostPorts lists the ports of the caller's localhost that the egress policy opens.
	HostPorts []int
	// OwnTrust says that the egress gateway gives commands its own trust stores.
	OwnTrust bool
	// Caches says whether toolchain caches outlast the process.
	Caches spec.Caches
	// Online says that commands have a network, whole or under an egress policy.
	Online bool
	// Warn, if not nil, is called when the view differs from what the caller would
	// expect. Every Look repeats its warnings.
	Warn func(text string)
}

// warnOf gives one warning that lists the paths in place of the format's %s. It does
// nothing if there are no paths.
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
