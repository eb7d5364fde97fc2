//go:build !linux

package guest

import "github.com/sandbox/sandbox/internal/fault"

// Init fails: a guest is Linux.
func Init() error { return fault.ErrUnsupported }

// Halt does nothing.
func Halt() {}
