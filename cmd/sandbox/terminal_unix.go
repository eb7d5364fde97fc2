//go:build unix

package main

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func otherSignals() []os.Signal { return []os.Signal{unix.SIGUSR1, unix.SIGUSR2, unix.SIGWINCH} }

func isResize(sig syscall.Signal) bool { return sig == unix.SIGWINCH }

// inForeground reports whether this process may use a terminal without being stopped.
func inForeground(terminal *os.File) bool {
	front, err := unix.IoctlGetInt(descriptor(terminal), unix.TIOCGPGRP)
	own, _ := unix.Getpgid(0)
	return err != nil || front == own // the ioctl fails unless this is our controlling terminal, and no other can stop us
}

// signalJob sends a signal to this process's group, if that is the terminal's foreground job.
func signalJob(sig syscall.Signal) {
	if inForeground(os.Stdin) {
		_ = unix.Kill(0, sig)
	}
}
