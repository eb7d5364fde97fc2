package sandbox

import (
	"context"
	"errors"

	"github.com/sandbox/sandbox/internal/engine"
	"github.com/sandbox/sandbox/internal/fault"
	"github.com/sandbox/sandbox/internal/spec"
)

var errNoMicroVM = &fault.Unsupported{Layer: string(spec.MicroVM), Cause: errors.New("this version has no microVM backend")}

func newMicroVM(context.Context, *config) (engine.Engine, error) { return nil, errNoMicroVM }

func probeMicroVM(context.Context, *config) ([]engine.LayerStatus, error) {
	return []engine.LayerStatus{engine.Lacking(spec.MicroVM, errNoMicroVM)}, nil
}
