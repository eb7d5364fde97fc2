package microvm

import (
	"context"
	"path"

	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
)

// Masks implements backend.Session. It looks at the host only at the first call, since few sessions
// are asked. Each sync renews the list.
func (s *Session) Masks(context.Context) ([]view.Mask, error) {
	if s.masks.Load() == nil {
		seen, err := s.policy.view.Look()
		if err != nil {
			return nil, named(err)
		}
		s.noteMasks(seen)
	}
	return *s.masks.Load(), nil
}

func (s *Session) noteMasks(seen *view.View) {
	masks := seen.Masks(s.Workdir())
	// The guest hides these in its image, which the host's view does not have.
	for _, g := range s.policy.spec.Grants {
		if g.Access == spec.Hidden {
			masks = append(masks, view.Mask{Path: path.Clean(g.Path)})
		}
	}
	s.masks.Store(&masks)
}
