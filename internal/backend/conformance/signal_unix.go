//go:build unix

package conformance

import "syscall"

const sigUSR1 = syscall.SIGUSR1
