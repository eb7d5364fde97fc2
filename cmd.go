package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/spec"
)

// Cmd describes a command to run. Running it does not modify it, so it can be run
// again, but each run uses the same Stdin, writers and Signals channel.
//
// A Cmd cannot be serialized as it is: besides those streams, it holds an unexported
// mark by which [Shell] asks for bash.
type Cmd struct {
	// Args is the program and its arguments. A program name without a slash is looked
	// up in PATH, inside the sandbox.
	Args []string
	// Env holds KEY=VALUE entries, added to the sandbox's environment.
	Env []string
	// Dir is the working directory, as the command sees it. The default is
	// [Session.Workdir], and a relative path starts there. A leading "~/" means the
	// home directory inside the sandbox.
	Dir string
	// User runs the command as another user, as `docker exec -u` does: "name", "uid",
	// "name:group" or "uid:gid". Names are looked up in the sandbox's /etc/passwd and
	// /etc/group as they are when the command starts. HOME and USER follow the user,
	// unless the image or [WithEnv] sets them. The default is the user of [WithUser].
	//
	// The sandbox must have ids for that user. It does if the caller is root, or in an
	// image if the caller has subordinate ids. Otherwise the error matches [ErrConflict].
	User string

	// Stdin is the command's input. Nil means no input. A reader that blocks never
	// delays the result, but unless it is a file, one call of its Read may still be in
	// progress after the command has ended.
	//
	// On a Linux host, a regular file of up to 256 MiB arrives as a read-only copy, from
	// its offset on, which the command can seek in and map. Any other input is a pipe.
	Stdin io.Reader
	// Stdout and Stderr receive the whole of their stream. A stream whose writer is
	// nil is captured in the [Result] instead. If both are the same writer, the
	// streams share one pipe and keep their order.
	//
	// The result waits for a slow writer, and once the command has exited that time
	// does not count towards Timeout. A writer that blocks is abandoned in two cases:
	// half a second after a cancel or a Close, and when one Write takes two seconds
	// after a timeout or a signal has ended the command. The rest of its stream is
	// then lost, and ExitCode is not 0. The blocked Write may return after the call
	// does, and no other Write follows it.
	//
	// Two commands that get the ends of one [os.Pipe], as Stdout and Stdin, talk to each
	// other directly on a Linux host. The files stay the caller's. As with os/exec, close
	// them once [Session.Start] has returned: a reader sees the end only when both the
	// command and the caller have closed the writing end. If the reader goes first, the
	// command gets SIGPIPE, and the call returns no error for that.
	Stdout, Stderr io.Writer
	// MergeOutput sends standard error to the same place as standard output, in the
	// order in which the command wrote them.
	MergeOutput bool
	// TTY, if set, gives the command a terminal of that size for all three streams.
	// The terminal's output is treated as standard output.
	TTY *TTY

	// Timeout is how long the command may run before it is killed, with every process
	// that it started. Zero means the timeout of [WithTimeout], which by default is
	// none.
	Timeout time.Duration
	// Grace is how long the command and its descendants get between SIGTERM and
	// SIGKILL, after a timeout or a cancel. Zero means SIGKILL at once. SIGCONT
	// follows SIGTERM, so that a stopped process runs its handler too.
	Grace time.Duration
	// Limits bounds the command's CPU time, stack, files and output.
	Limits Limits
	// Signals carries signals to forward while the command runs, and can be the
	// channel given to [os/signal.Notify]. SIGINT, SIGQUIT, SIGTERM and SIGHUP go to
	// the command and all its descendants, as a terminal would send them, followed by
	// SIGCONT. Any other signal goes only to the command's own process.
	Signals <-chan os.Signal

	shell bool // set by Shell: use bash in place of sh, if the sandbox has it
}

// TTY is a terminal's size in characters. A zero Rows means 24, and a zero Cols 80.
type TTY struct{ Rows, Cols uint16 }

// Command returns a Cmd that runs a program directly, without a shell.
func Command(name string, args ...string) Cmd {
	return Cmd{Args: append([]string{name}, args...)}
}

// Shell returns a Cmd that runs a script with bash if the sandbox has it, and
// otherwise with sh. The script may be up to 15 MiB long, whereas Linux limits any
// other argument or variable to 128 KiB.
func Shell(script string) Cmd {
	return Cmd{Args: []string{"sh", "-c", script}, shell: true}
}

func (c *Cmd) check() error {
	switch {
	case len(c.Args) == 0:
		return errors.New("Cmd.Args is empty")
	case c.Args[0] == "":
		return errors.New("Cmd.Args names no program")
	case c.shell && len(c.Args) > 2 && len(c.Args[2]) > backend.MaxScript:
		return fmt.Errorf("the script has %d bytes, and the limit is %d MiB; write it to a file: %w", len(c.Args[2]), backend.MaxScript>>20, syscall.E2BIG)
	case c.Timeout < 0:
		return fmt.Errorf("Cmd.Timeout %v is negative", c.Timeout)
	case c.Grace < 0:
		return fmt.Errorf("Cmd.Grace %v is negative", c.Grace)
	case c.MergeOutput && c.Stderr != nil && !sameWriter(c.Stdout, c.Stderr):
		return fmt.Errorf("%w: Cmd.MergeOutput leaves nothing for Cmd.Stderr", ErrConflict)
	}
	if err := c.Limits.check(); err != nil {
		return fmt.Errorf("Cmd.Limits: %w", err)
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
	return cmp.Or(spec.CheckText("Cmd.User", c.User), spec.CheckText("Cmd.Dir", c.Dir))
}

// explainLength adds the cause to a start's error, if that is E2BIG. env holds the sandbox's
// own variables.
func explainLength(err error, c *backend.Command, env []string) error {
	if !errors.Is(err, syscall.E2BIG) {
		return err
	}
	tooLong := func(what, text string) error {
		return fmt.Errorf("%w: %s has %d bytes, and the limit for one is %d; pass it in a file or on standard input", err, what, len(text), backend.MaxArgument)
	}
	total := 0
	for i, arg := range c.Argv(c.Args[0]) {
		if total += len(arg) + 1; len(arg) > backend.MaxArgument {
			return tooLong(fmt.Sprintf("argument %d", i), arg)
		}
	}
	for _, entry := range spec.MergeEnv(env, c.Env) {
		if total += len(entry) + 1; len(entry) > backend.MaxArgument {
			key, _, _ := strings.Cut(entry, "=")
			return tooLong(fmt.Sprintf("the variable %.80q", key), entry)
		}
	}
	if c.HasLongScript() && total < backend.MaxArgument {
		return fmt.Errorf("%w: the script has %d bytes, and Windows or an older microVM bundle takes at most %d; write it to a file, or run `sandbox vm build` again",
			err, len(c.Args[2]), backend.MaxArgument)
	}
	return fmt.Errorf("%w: the arguments and variables have %d bytes together, which is over the system's ARG_MAX", err, total)
}

func sameWriter(a, b io.Writer) (same bool) {
	defer func() { _ = recover() }() // == panics for a type that is not comparable
	return a != nil && a == b
}
