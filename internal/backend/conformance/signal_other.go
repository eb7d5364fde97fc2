//go:build !unix

package conformance

import "syscall"

// The suite compiles on a system without SIGUSR1, but does not run there.
const sigUSR1 = syscall.Signal(-1)
