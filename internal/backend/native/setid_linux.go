package native

import (
	"context"

	"github.com/sandbox/sandbox/internal/layer/namespaces"
	"github.com/sandbox/sandbox/internal/layer/seccomp/setid"
)

// assistSetID lets commands make set-id files and file capabilities in an image, where the filter
// has to keep those from the host. Call it after assistRenames.
func (s *session) assistSetID(ctx context.Context) (err error) {
	e := s.e
	guarded := namespaces.SetIDReachesRoot(&e.Spec, e.inForce) || namespaces.FileCapsReachHost(&e.Spec, e.inForce)
	if e.image == nil || !guarded || !s.filter.Listens() {
		return nil
	}
	s.setID, err = setid.New(ctx, setid.Sandbox{
		Helper: s.helper, IDs: e.user.IDs, Become: e.user.BecomeThread, Hold: s.renames.Hold, Own: s.files.OwnMounts(),
	})
	if err != nil {
		return s.blameSetUp(ctx, err)
	}
	return nil
}
