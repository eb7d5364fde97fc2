package guest

import (
	"context"
	"io"
	"os"

	"github.com/sandbox/sandbox/internal/backend/microvm/copyin"
	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
)

const stagingDir = stateDir + "/staging"

// Applied implements proto.Session.
func (s *session) Applied(ctx context.Context, files map[string]baseline.State) error {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	if s.ledger == nil {
		set, err := s.Changes(ctx, true)
		if err != nil {
			return err
		}
		defer set.Close()
		s.ledger = set.Ledger()
	}
	s.ledger.Accept(files)
	return nil
}

// Update implements proto.Session. To the sandbox, the guest's copy of the workspace is the
// host's directory. So Update changes that copy as a person would, and then syncs.
func (s *session) Update(ctx context.Context, files io.Reader) error {
	s.syncing.Lock() // the host may have given up on a call that is still running
	defer s.syncing.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := os.MkdirAll(stagingDir, 0o700); err != nil {
		return err
	}
	if err := copyin.Update(files, "/", stagingDir); err != nil {
		return err
	}
	return s.Sync(ctx)
}
