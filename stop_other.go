//go:build !unix

package sandbox

import "syscall"

// sigContinue is zero on systems that have no SIGCONT.
const sigContinue = syscall.Signal(0)
