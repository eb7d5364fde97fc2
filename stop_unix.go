//go:build unix

package sandbox

import "syscall"

const sigContinue = syscall.SIGCONT
