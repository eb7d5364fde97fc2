package backend

import (
	"context"

	"github.com/sandbox/sandbox/internal/spec"
)

// Engine is a compiled policy, from which sandboxes are opened.
type Engine interface {
	// Open returns a sandbox that no command has used. With once, exactly one
	// command will follow, marked Last, and a set-up error may wait until then.
	Open(ctx context.Context, once bool) (Session, error)
	// Report covers the layers that the policy concerns, in any order.
	Report() []spec.LayerStatus
	// Close frees what the engine holds. Its sessions are already closed.
	Close() error
}
