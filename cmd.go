package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/sandbox/sandbox/internal/spec"
)

// Cmd is a command to run. It is plain data, and can be run many times.
type Cmd struct {
	// Args is the program and its arguments. A program without a slash is looked
	// for along PATH, inside the sandbox.
	Args []string
	// Env holds KEY=VALUE entries, added to the sandbox's environment.
	Env []string
	// Dir is the working directory, as the command sees it. A relative one
	// starts at the default, which is the workspace, and "~/" at the home inside.
	Dir string

	// Stdin is the command's input, empty when nil. An idle reader never delays
	// the result, but unless it is a file, one Read of it may outlive the command.
	Stdin io.Reader
	// Stdout and Stderr get all of their stream. A nil one is captured in the
	// [Result] instead. The same writer for both means one pipe, in order.
	//
	// The result waits for a slow writer, whose time does not count towards
	// Timeout once the command has exited. But a writer that blocks is abandoned:
	// half a second after a cancel or a Close, and after a Write of two seconds if
	// a timeout or a signal has ended the command. The rest of its stream is then
	// lost, and ExitCode is not 0. That one Write may outlive the call; no other follows.
	Stdout, Stderr io.Writer
	// MergeOutput sends standard error, in order, wherever standard output goes.
	MergeOutput bool
	// TTY gives the command a terminal of that size for all three streams. Its
	// output goes wherever standard output does.
	TTY *TTY

	// Timeout ends the command and all that it started. Zero means the one from
	// [WithTimeout], by default none.
	Timeout time.Duration
	// Grace is the time that the command and all that it started get between
	// TERM and KILL, on a timeout or a cancel. Zero means KILL at once. CONT
	// follows TERM, so that a stopped process runs its handler too.
	Grace time.Duration
	// Signals are passed on while the command runs. INT, QUIT, TERM and HUP go to
	// it and all that it started, as a terminal's would, and CONT follows them. Any
	// other goes to its own process. The channel suits [os/signal.Notify].
	Signals <-chan os.Signal

	shell bool
}

// TTY is a terminal's size in characters. Zeros mean 24 rows of 80.
type TTY struct{ Rows, Cols uint16 }

// Command returns a Cmd that runs a program with arguments, through no shell.
func Command(name string, args ...string) Cmd {
	return Cmd{Args: append([]string{name}, args...)}
}

// Shell returns a Cmd that runs a script with bash where the sandbox has it,
// and else with sh.
func Shell(script string) Cmd {
	return Cmd{Args: []string{"sh", "-c", script}, shell: true}
}

func (c *Cmd) check() error {
	switch {
	case len(c.Args) == 0:
		return errors.New("Cmd.Args is empty")
	case c.Args[0] == "":
		return errors.New("Cmd.Args names no program")
	case c.Timeout < 0:
		return fmt.Errorf("Cmd.Timeout %v is negative", c.Timeout)
	case c.Grace < 0:
		return fmt.Errorf("Cmd.Grace %v is negative", c.Grace)
	case c.MergeOutput && c.Stderr != nil && !sameWriter(c.Stdout, c.Stderr):
		return fmt.Errorf("%w: Cmd.MergeOutput leaves nothing for Cmd.Stderr", ErrConflict)
	}
	for i, arg := range c.Args {
		if err := spec.CheckText("argument", arg); err != nil {
			return fmt.Errorf("Cmd.Args[%d]: %w", i, err)
		}
	}
	for _, entry := range c.Env {
		if err := checkVariable(entry); err != nil {
			return fmt.Errorf("Cmd.Env: %w", err)
		}
	}
	return spec.CheckText("Cmd.Dir", c.Dir)
}

func sameWriter(a, b io.Writer) (same bool) {
	defer func() { _ = recover() }() // some writers cannot be compared
	return a != nil && a == b
}
