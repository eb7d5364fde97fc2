// Command sandbox runs an untrusted command inside independent isolation
// layers. It is a thin client of package sandbox; docs/cli.md is its manual.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/sandbox/sandbox/internal/spec"
)

// Exit statuses, as timeout(1), env(1) and shells use them.
const (
	exitTimeout       = 124
	exitFailed        = 125
	exitNotExecutable = 126
	exitNotFound      = 127
)

// exitStatus is an error that makes the program exit with that status, without a
// message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// exitSignal is an error that makes the program end by a signal, without a message. A shell
// leaves its loop or script only if Ctrl-C has ended a program so, and not at a status of 130.
type exitSignal struct {
	syscall.Signal
	// typed says that the signal comes from a key that the terminal passed on as input. It would
	// otherwise have sent the signal to the rest of the job too, such as a script's shell.
	typed bool
}

func (s exitSignal) Error() string { return s.String() }

func main() {
	spec.SetAudience(spec.CommandLine)
	err := dispatch(context.Background(), os.Args[1:])
	if err == nil {
		return
	}
	if end, ok := errors.AsType[exitSignal](err); ok {
		if end.typed {
			signalJob(end.Signal)
		}
		raise(end.Signal)
		os.Exit(128 + int(end.Signal))
	}
	status := exitStatus(exitFailed)
	if !errors.As(err, &status) {
		say("%s", message(err))
	}
	os.Exit(int(status))
}

// say prints one of the program's own messages on standard error.
func say(format string, args ...any) {
	fmt.Fprintf(ownStderr, "sandbox: "+format+"\n", args...)
}
