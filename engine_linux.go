package sandbox

import (
	"context"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/native"
	"github.com/sandbox/sandbox/internal/backend/unconfined"
	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/spec"
)

// newEngine chooses the backend, and has it compile the policy.
func newEngine(ctx context.Context, c *config) (backend.Engine, error) {
	switch {
	case c.Disabled && client.Usable() != nil:
		return unconfined.Engine{StateDir: c.StateDir}, nil
	case c.vm != nil:
		return newMicroVM(ctx, c)
	}
	return newNative(ctx, c)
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
