// Package engine is what the root package needs of a backend before any sandbox
// is open: a way to open one, a report, and a pool.
package engine

import (
	"context"
	"errors"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/fault"
	"github.com/sandbox/sandbox/internal/spec"
)

// Engine is a compiled policy, from which sandboxes are opened.
type Engine interface {
	// Open returns a sandbox that no command has used. With once, exactly one
	// command will follow, marked Last, and a set-up error may wait until then.
	Open(ctx context.Context, once bool) (backend.Session, error)
	// Report covers the layers that the policy concerns, in any order.
	Report() []LayerStatus
	// Close frees what the engine holds. Its sessions are already closed.
	Close() error
}

// LayerStatus is one row of a report.
type LayerStatus struct {
	Layer    spec.Layer
	Enforced bool
	How      string   // the mechanism, or why the layer is not in use
	Gaps     []string // what it cannot stop here
	// Cause is why the host cannot enforce the layer, and Remedy the cure.
	Cause, Remedy string
}

// Lacking is the status of a layer whose probe failed with err.
func Lacking(l spec.Layer, err error) LayerStatus {
	if u, ok := errors.AsType[*fault.Unsupported](err); ok {
		return LayerStatus{Layer: l, Cause: u.Cause.Error(), Remedy: u.Remedy}
	}
	return LayerStatus{Layer: l, Cause: err.Error()}
}
