package sandbox

import (
	"context"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/native"
	"github.com/sandbox/sandbox/internal/backend/unconfined"
	"github.com/sandbox/sandbox/internal/spec"
)

// newEngine chooses the backend, and has it compile the policy.
func newEngine(ctx context.Context, c *config) (backend.Engine, error) {
	if c.vm != nil {
		return newMicroVM(ctx, c)
	}
	e, err := newNative(ctx, c)
	if c.Disabled && spec.Lacks(err, "") { // no helper can run a command here
		return unconfined.Engine{StateDir: c.StateDir}, nil
	}
	return e, err
}

func newNative(ctx context.Context, c *config) (backend.Engine, error) {
	e, err := native.New(ctx, native.Config{Config: c.forBackend()})
	if err != nil {
		return nil, err
	}
	return e, nil
}

func probe(ctx context.Context, c *config) ([]spec.LayerStatus, error) {
	statuses, err := probeMicroVM(ctx, c)
	if err != nil {
		return nil, err
	}
	rest, err := native.Probe(ctx, c.forBackend())
	return append(statuses, rest...), err
}
