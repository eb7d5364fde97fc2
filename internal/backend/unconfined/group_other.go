//go:build !unix

package unconfined

import (
	"os"
	"os/exec"
	"syscall"
)

// Without process groups, only the command's own process can be reached.

func ownGroup(*exec.Cmd) {}

func groupLives(*os.Process) bool { return false }

func signalGroup(leader *os.Process, sig syscall.Signal) error { return leader.Signal(sig) }
