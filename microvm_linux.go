package sandbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/microvm"
	"github.com/sandbox/sandbox/internal/spec"
)

// newMicroVM falls back on the native backend if the microVM is optional and the host lacks it.
func newMicroVM(ctx context.Context, c *config) (backend.Engine, error) {
	e, err := microvm.New(ctx, c.forBackend(), *c.vm)
	if err == nil {
		return e, nil
	}
	if !spec.Lacks(err, spec.MicroVM) || !c.MayDrop(spec.MicroVM) {
		return nil, err
	}
	if c.image == nil && c.Workspace != nil && c.Workspace.InImage {
		return nil, spec.Conflict(fmt.Sprintf("the workspace is in the bundle's image, and this host lacks %s", err))
	}
	c.dropMicroVM()
	host, errHost := newNative(ctx, c)
	if errHost != nil {
		return nil, fmt.Errorf("%w (this host lacks %s)", errHost, err.Error())
	}
	return withoutMicroVM{host, spec.Lacking(spec.MicroVM, err)}, nil
}

// withoutMicroVM is a native engine whose report also says why there is no microVM.
type withoutMicroVM struct {
	backend.Engine
	why spec.LayerStatus
}

func (e withoutMicroVM) Report() []spec.LayerStatus { return append(e.Engine.Report(), e.why) }

// probeMicroVM starts a guest if the policy has a bundle, and otherwise checks
// what it can without one.
func probeMicroVM(ctx context.Context, c *config) ([]spec.LayerStatus, error) {
	if c.vm == nil {
		if !c.On(spec.MicroVM) {
			return nil, nil
		}
		return []spec.LayerStatus{microvm.Probe(ctx)}, nil
	}
	o := c.forBackend()
	o.Pool, o.Spec.Optional = 0, spec.Layers()
	e, err := microvm.New(ctx, o, *c.vm)
	switch {
	case err == nil:
		return e.Report(), e.Close()
	case ctx.Err() != nil || errors.Is(err, spec.ErrConflict) || errors.Is(err, microvm.ErrConfig):
		return nil, err
	}
	return []spec.LayerStatus{spec.Lacking(spec.MicroVM, err)}, nil
}
