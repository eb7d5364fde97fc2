package microvm

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandbox/sandbox/internal/spec"
)

// errNoSync also matches errors.ErrUnsupported, which tells a caller not to try again.
var errNoSync = fmt.Errorf("%w (%w)",
	spec.Conflict("a microVM's workspace is copied when it opens, and cannot take in the host's later changes"), errors.ErrUnsupported)

func (s *Session) sync(context.Context) error {
	if s.source.Target == "" {
		return nil
	}
	return errNoSync
}
