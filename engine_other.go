//go:build !linux

package sandbox

import (
	"context"
	"errors"
	"os/exec"
	"runtime"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/unconfined"
	"github.com/sandbox/sandbox/internal/spec"
)

var errNotLinux = &spec.UnsupportedError{
	Cause:  errors.New(runtime.GOOS + ": every layer needs Linux"),
	Remedy: "run in a Linux virtual machine, or pass sandbox.Disabled() to run commands unconfined",
}

func newEngine(_ context.Context, c *config) (backend.Engine, error) {
	if !c.Disabled {
		return nil, errNotLinux
	}
	return unconfined.New(c.Spec), nil
}

func probe(context.Context, *config) ([]spec.LayerStatus, error) {
	var statuses []spec.LayerStatus
	for _, l := range spec.Layers() {
		statuses = append(statuses, spec.Lacking(l, errNotLinux))
	}
	return statuses, nil
}

type wrapper struct{}

func (*wrapper) close() {}

func (sb *Sandbox) wrap(cmd *exec.Cmd) error { return sb.wrapUnconfined(cmd) }
