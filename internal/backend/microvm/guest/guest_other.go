//go:build !linux

package guest

import (
	"github.com/sandbox/sandbox/internal/spec"
)

// Init fails: a guest is Linux.
func Init() error { return spec.ErrUnsupported }

// Halt does nothing.
func Halt() {}
