//go:build !linux

package network

// Plug exists only on Linux.
type Plug struct{}
