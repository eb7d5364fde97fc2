//go:build !unix

package sandbox

import "syscall"

// sigContinue is zero where no process can be stopped.
const sigContinue = syscall.Signal(0)
