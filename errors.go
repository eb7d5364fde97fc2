package sandbox

import (
	"fmt"

	"github.com/sandbox/sandbox/internal/fault"
)

var (
	// ErrUnsupported says that this host cannot enforce a layer that was asked
	// for. It wraps [errors.ErrUnsupported].
	ErrUnsupported = fault.ErrUnsupported
	// ErrConflict says that the options ask for something that the layers in
	// use cannot enforce, or contradict each other.
	ErrConflict = fault.ErrConflict
	// ErrClosed says that the [Sandbox] or [Session] has been closed.
	ErrClosed = fault.ErrClosed
)

// prefix marks an error as this package's, at the edge of the API.
func prefix(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("sandbox: %w", err)
}
