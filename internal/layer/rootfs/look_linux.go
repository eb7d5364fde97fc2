package rootfs

import (
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
)

// Sight is what commands will see, or why that could not be worked out.
type Sight struct {
	policy *view.Policy
	view   *view.View
	began  time.Time
	err    error
}

// Look works out a Sight from the workspace and grants of s, and the host's files as they are now.
func (r *Root) Look(s *spec.Spec) Sight {
	sight := Sight{began: time.Now(), policy: r.view.For(viewed(s))}
	sight.view, sight.err = sight.policy.Look()
	return sight
}

// LookAgain is Look for an s that has the same workspace, grants and variables at each call. It
// builds the view again only if a file that went into it has changed.
func (r *Root) LookAgain(s *spec.Spec) Sight {
	// Show adapts a copy-on-write view to its one sandbox. The trail leaves out what a look at
	// the lasting caches and at a repository for rootfs.Commits depends on.
	if s.CopyOnWrite() || r.caches != nil || s.Workspace != nil && s.Workspace.Commits {
		return r.Look(s)
	}
	sight := Sight{began: time.Now(), policy: r.view.For(viewed(s))}
	if last := r.last.Load(); last != nil && last.trail.Holds() {
		sight.view = last.view
		return sight
	}
	var trail *view.Trail
	if sight.view, trail, sight.err = sight.policy.LookWithTrail(); sight.err == nil {
		r.last.Store(&lookResult{view: sight.view, trail: trail})
	}
	return sight
}
