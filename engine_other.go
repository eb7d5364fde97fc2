//go:build !linux

package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"runtime"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/unconfined"
	"github.com/sandbox/sandbox/internal/spec"
)

func notLinux() error {
	return &spec.UnsupportedError{
		Cause:  errors.New(runtime.GOOS + ": every layer needs Linux"),
		Remedy: fmt.Sprintf("run in a Linux virtual machine, or pass %s to run commands unconfined", spec.Disabled),
	}
}

func newEngine(_ context.Context, c *config) (backend.Engine, error) {
	if !c.Disabled {
		return nil, notLinux()
	}
	return unconfined.Engine{StateDir: c.StateDir}, nil
}

func probe(context.Context, *config) ([]spec.LayerStatus, error) {
	var statuses []spec.LayerStatus
	for _, l := range spec.Layers() {
		statuses = append(statuses, spec.Lacking(l, notLinux()))
	}
	return statuses, nil
}

type standIns struct{}

func (*standIns) close() {}

func (sb *Sandbox) wrap(cmd *exec.Cmd) error { return sb.wrapUnconfined(cmd) }
