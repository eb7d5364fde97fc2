package native

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/proc"
)

// This file names the cause when a command uses a user or a group that the sandbox lacks.

// watchedIDs says which ids commands can use.
func (e *Engine) watchedIDs() seccomp.WatchedIDs {
	return seccomp.WatchedIDs{
		// Without namespaces, an ordinary caller's commands have all the ids that they have outside.
		On:  e.inForce.Namespaces || os.Geteuid() == 0,
		UID: e.user.UID, GID: e.user.GID, Short: e.image != nil && e.user.IDs.Kind != ids.Single,
	}
}

// noteID records a call that watchedIDs has selected.
func (p *process) noteID(c seccomp.Call) {
	if !c.NamesOtherID || canUseIDs(c) {
		return
	}
	e := p.s.e
	d := spec.Denial{Kind: spec.DeniedSyscall, Name: c.Name, Detail: e.whyFewIDs()}
	if e.image != nil && e.user.UID == 0 {
		// Root expects the call to work, and some programs hide that it did not.
		p.denials.Add(d)
	} else {
		// cp -p and the like try it for any user, and expect to fail.
		p.probes.Add(d)
	}
}

func (e *Engine) whyFewIDs() string {
	const subordinate = "newuidmap and 65,536 subordinate ids in /etc/subuid and /etc/subgid"
	switch {
	case e.watchedIDs().Short:
		return "the sandbox maps no user or group id above 65535; use a lower one"
	case e.image != nil:
		return "the sandbox maps only one user and one group; for more, the caller needs " + subordinate
	case os.Geteuid() == 0:
		return fmt.Sprintf("commands lack root's privileges, so they can use only their own user and group; "+
			"for others, run as root in an image, with %s", spec.WithOverlay)
	}
	return fmt.Sprintf("the sandbox maps only one user and one group; for more, run as root in an image, with %s, "+
		"for which the caller needs %s", spec.WithOverlay, subordinate)
}

// canUseIDs reports whether the calling thread is in a user namespace of its own that maps the
// ids of its call.
func canUseIDs(c seccomp.Call) bool {
	thread := proc.Process(c.PID)
	users, groups := c.IDs()
	return len(users)+len(groups) > 0 && thread.Status().Capabilities() != 0 &&
		mapsAll(thread.Path("uid_map"), users) && mapsAll(thread.Path("gid_map"), groups)
}

func mapsAll(file string, inside []uint32) bool {
	text, _ := os.ReadFile(file)
	var ranges ids.Ranges
	for line := range strings.Lines(string(text)) {
		var r ids.Range
		if _, err := fmt.Sscan(line, &r.Inside, &r.Host, &r.Count); err == nil {
			ranges = append(ranges, r)
		}
	}
	return !slices.ContainsFunc(inside, func(id uint32) bool {
		_, mapped := ranges.ToHost(id)
		return !mapped
	})
}
