//go:build !unix

package main

import (
	"os"
	"syscall"
)

func otherSignals() []os.Signal { return nil }

func isResize(syscall.Signal) bool { return false }

func inForeground(*os.File) bool { return true }

func signalJob(syscall.Signal) {}
