//go:build unix

package unconfined

import (
	"errors"
	"os"
	"os/exec"
	"syscall"
)

func ownGroup(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} }

// groupLives reports whether the group of a reaped leader still has members. Its
// number is not reused while it has, so a process with that id means that the
// group is somebody else's.
func groupLives(leader *os.Process) bool {
	return errors.Is(syscall.Kill(leader.Pid, 0), syscall.ESRCH)
}

func signalGroup(leader *os.Process, sig syscall.Signal) error {
	if syscall.Kill(-leader.Pid, sig) != nil {
		return os.ErrProcessDone
	}
	return nil
}
