//go:build !linux

package sandbox

import (
	"context"
	"errors"
	"os/exec"
	"runtime"

	"github.com/sandbox/sandbox/internal/backend/unconfined"
	"github.com/sandbox/sandbox/internal/engine"
	"github.com/sandbox/sandbox/internal/fault"
	"github.com/sandbox/sandbox/internal/spec"
)

var errNotLinux = &fault.Unsupported{
	Layer:  runtime.GOOS,
	Cause:  errors.New("every layer needs Linux"),
	Remedy: "run in a Linux virtual machine, or pass sandbox.Disabled() to run commands unconfined",
}

func newEngine(_ context.Context, c *config) (engine.Engine, error) {
	if !c.Disabled {
		return nil, errNotLinux
	}
	return unconfined.New(c.Spec), nil
}

func probe(context.Context, *config) ([]engine.LayerStatus, error) {
	var statuses []engine.LayerStatus
	for _, l := range spec.Layers {
		statuses = append(statuses, engine.Lacking(l, errNotLinux))
	}
	return statuses, nil
}

type wrapper struct{}

func (*wrapper) close() {}

func (sb *Sandbox) wrap(cmd *exec.Cmd) error { return sb.wrapUnconfined(cmd) }
