//go:build !linux

package host

import "runtime"

// Observe returns the facts about this process's host.
func Observe() Facts { return Facts{Kernel: NotLinux, Release: runtime.GOOS} }
