//go:build !linux

package ebpf

import (
	"errors"

	"github.com/sandbox/sandbox/internal/spec"
)

// Probe says that only Linux has these hooks.
func Probe() error {
	return &spec.UnsupportedError{Layer: spec.EBPF, Cause: errors.New("it needs Linux")}
}
