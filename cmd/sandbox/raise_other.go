//go:build !linux

package main

import (
	"os"
	"os/signal"
	"syscall"
	"time"
)

// raise ends this process by a signal. It returns for those that Go's runtime would ignore or
// answer with a trace, and on a system without signals.
func raise(sig syscall.Signal) {
	if sig != syscall.SIGINT && sig != syscall.SIGTERM && sig != syscall.SIGHUP {
		return
	}
	signal.Reset(sig)
	if self, err := os.FindProcess(os.Getpid()); err == nil && self.Signal(sig) == nil {
		time.Sleep(time.Second) // another thread may get it
	}
}

// signalKeys returns no keys, since only Linux gives commands a terminal.
func signalKeys(*os.File) map[syscall.Signal]byte { return nil }
