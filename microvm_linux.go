package sandbox

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/microvm"
	"github.com/sandbox/sandbox/internal/spec"
)

func (c *config) microVM() microvm.Options {
	o := microvm.Options{Spec: c.Spec, Local: c.local, Image: c.image, Egress: c.egress, Pool: c.pool}
	if m := c.vm; m != nil {
		o.Machine = microvm.Config{
			Bundle: m.Bundle, VCPUs: m.VCPUs, Memory: m.Memory, Start: string(m.Start), Timeout: m.Timeout,
			Firecracker: m.Firecracker, Jailer: m.Jailer, CacheDir: m.CacheDir, Logger: c.logger,
		}
	}
	return o
}

// lacksMicroVM tells a host without microVMs from a guest without some layer.
func lacksMicroVM(err error) bool {
	u, ok := errors.AsType[*spec.UnsupportedError](err)
	return ok && u.Layer == spec.MicroVM
}

func newMicroVM(ctx context.Context, c *config) (backend.Engine, error) {
	e, err := microvm.NewBackend(ctx, c.microVM())
	if err == nil {
		return e, nil
	}
	if !lacksMicroVM(err) || !c.MayDrop(spec.MicroVM) {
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

// withoutMicroVM stands in for an optional microVM that the host lacks.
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
	o := c.microVM()
	o.Pool, o.Spec.Optional = 0, spec.Layers()
	e, err := microvm.NewBackend(ctx, o)
	switch {
	case err == nil:
		return e.Report(), e.Close()
	case ctx.Err() != nil || errors.Is(err, spec.ErrConflict) || errors.Is(err, microvm.ErrConfig):
		return nil, err
	}
	status := spec.Lacking(spec.MicroVM, err)
	status.Cause = strings.TrimPrefix(status.Cause, string(spec.MicroVM)+": ")
	return []spec.LayerStatus{status}, nil
}
