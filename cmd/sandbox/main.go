// Command sandbox runs an untrusted command inside independent isolation
// layers. It is a thin client of package sandbox; docs/cli.md is its manual.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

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

func main() {
	spec.SetAudience(spec.CommandLine)
	err := dispatch(context.Background(), os.Args[1:])
	if err == nil {
		return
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
