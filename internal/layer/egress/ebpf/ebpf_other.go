//go:build !linux

package ebpf

import (
	"errors"

	"github.com/sandbox/sandbox/internal/fault"
)

// Probe says that only Linux has these hooks.
func Probe() error { return &fault.Unsupported{Layer: "ebpf", Cause: errors.New("it needs Linux")} }
