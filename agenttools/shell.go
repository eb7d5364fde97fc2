package agenttools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/agent/bridge"
	"github.com/sandbox/sandbox/internal/agent/shellstate"
)

const (
	defaultTimeout = 2 * time.Minute
	// grace lets a shell that is being ended report its state.
	grace = time.Second
	// firstWords is how long the start of a background job waits, so that the reply can show
	// an early failure.
	firstWords = 200 * time.Millisecond
)

func (s *Set) shellTools() []Tool {
	return []Tool{
		define("shell", "Run a shell command in the sandbox, with no input, and return its output and exit code. "+
			"Its directory, variables and functions last from call to call. "+
			"For a server or a long task, set background and do not use &, whose later output is lost.", s.Shell),
		define("job_output", "Return whether a job of the shell tool still runs, and its new output, or its output from an offset.", s.JobOutput).readOnly(),
		define("job_kill", "End a job of the shell tool, with every process that it started.", s.JobKill),
	}
}

// ShellArgs are the arguments of [Set.Shell].
type ShellArgs struct {
	Command        string  `json:"command" jsonschema:"a script for bash, or for sh where there is no bash"`
	TimeoutSeconds float64 `json:"timeout_seconds,omitempty" jsonschema:"end the command after this long"`
	Background     bool    `json:"background,omitempty" jsonschema:"return at once, and leave the command running as a job"`
}

// Shell runs a script in a new shell, which starts with the directory, variables and functions
// that the last one left, even if that one timed out or called exit. With args.Background the
// command runs as a job, for [Set.JobOutput] and [Set.JobKill]. A job starts with that state too,
// but does not change it. No background job can start while 64 jobs are running.
//
// The default timeout is that of [sandbox.WithTimeout], which is then also the most that a call
// can ask for. Without that option it is two minutes, or none for a background job, and a call
// can ask for up to a day.
//
// A command that fails or times out is not an error. Cancelling ctx ends the command, unless it
// has become a job.
func (s *Set) Shell(ctx context.Context, args ShellArgs) (Output, error) {
	timeout, err := s.checkShell(args)
	if err != nil {
		return Output{}, err
	}
	notes, ended := s.beginCommand(ctx, "shell "+summary(args.Command))
	s.placeState(ctx)
	c := &command{args: args, ended: ended}
	if err := s.start(ctx, c, timeout); err != nil {
		ended()
		return Output{}, err
	}
	wait := s.detachAfter
	if args.Background {
		wait = firstWords
	}
	if err := c.await(ctx, wait); err != nil {
		c.stop()
		<-c.done
		return Output{}, fmt.Errorf("the command was ended, and may have changed files: %w", err)
	}
	// The command may be ending just now. It either saves its state or becomes a job.
	detached := c.decided.CompareAndSwap(false, true)
	if !detached {
		<-c.done
		if c.err != nil {
			return Output{}, c.err
		}
	}
	if args.Background {
		s.jobs.name(&c.job)
	} else if detached {
		notes = append(notes, fmt.Sprintf("it has taken %v so far; as a job, it does not change the shell's directory or variables", wait))
	}
	out := s.news(&c.job, !detached)
	out.Notes = append(notes, out.Notes...)
	return s.withUsersEdits(ctx, out), nil
}

// checkShell returns the command's timeout.
func (s *Set) checkShell(args ShellArgs) (time.Duration, error) {
	switch {
	case strings.TrimSpace(args.Command) == "":
		return 0, errors.New("command is empty; give a script to run")
	case strings.Contains(args.Command, "\x00"):
		return 0, errors.New(`command holds a NUL byte, which no shell takes; have printf '\0' write it`)
	}
	timeout, err := seconds("timeout_seconds", args.TimeoutSeconds)
	if err != nil {
		return 0, err
	}
	if ceiling := s.inner.Timeout; ceiling > 0 {
		timeout = min(cmp.Or(timeout, ceiling), ceiling)
	}
	if args.Background {
		return timeout, s.jobs.checkRoom()
	}
	return cmp.Or(timeout, defaultTimeout), nil
}

// summary returns a command's start, to name it by.
func summary(command string) string {
	command = strings.Join(strings.Fields(command[:min(len(command), 1000)]), " ")
	if short := fmt.Sprintf("%.80s", command); short != command {
		return "`" + short + "…`"
	}
	return "`" + command + "`"
}

// command is a job, with what is needed until it has ended.
type command struct {
	job
	args    ShellArgs
	ended   func()            // from beginCommand
	known   *shellstate.State // as given to the script
	report  reportBuffer
	decided atomic.Bool // set by the command's end or by the end of the wait, whichever is first
}

func (s *Set) start(ctx context.Context, c *command, timeout time.Duration) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	if !c.args.Background {
		c.known = cmp.Or(s.shell.known.Load(), new(shellstate.State))
	}
	c.timeout, c.log.limit, c.done = timeout, s.outputLimit, make(chan struct{})
	script, env := shellstate.Script(c.args.Command, c.known)
	cmd := sandbox.Shell(script)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.Timeout, cmd.Grace = env, &c.report, &c.log, timeout, grace

	// A job outlives the call.
	lasting := context.WithoutCancel(ctx)
	running, stop := context.WithCancel(lasting)
	defer context.AfterFunc(ctx, stop)()
	if c.process, err = s.session.Start(bridge.ShowAs(running, sandbox.Shell(c.args.Command).Args), cmd); err != nil {
		stop()
		return err
	}
	c.stop = stop
	go func() {
		defer close(c.done)
		defer c.ended()
		defer stop()
		c.result, c.err = c.process.Wait()
		s.settle(lasting, c, c.decided.CompareAndSwap(false, true))
	}()
	return nil
}

// settle saves the state that an ended command left, if its call was still waiting.
func (s *Set) settle(ctx context.Context, c *command, awaited bool) {
	report := shellstate.ParseReport(string(c.report))
	c.report = nil
	if report.Gone != "" {
		// The command may be `rm -r *`, so it must not run somewhere else.
		c.err = errors.Join(fmt.Errorf("the shell's directory %.200q is gone, so the command did not run; the shell is now in %s, so call again if that is right",
			report.Gone, s.session.Workdir()), s.saveState(ctx, shellstate.LeaveDirectory()))
		c.notes = []string{c.err.Error()}
		return
	}
	if !awaited || c.args.Background {
		return
	}
	before := c.known
	if report.Before != nil {
		before = report.Before
		s.shell.known.Store(before)
	}
	if report.After == nil {
		c.notes = []string{"the shell has the directory and variables that it had before this command"}
		return
	}
	report.After.AddFunctions(c.args.Command)
	changes := report.After.Since(before)
	if len(changes) == 0 {
		return
	}
	if err := s.saveState(ctx, changes); err != nil {
		c.notes = []string{fmt.Sprintf("the shell has the directory and variables that it had before this command: %.300v", err)}
	}
}

// reportBuffer keeps the start of what is written to it.
type reportBuffer []byte

func (b *reportBuffer) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), 2*shellstate.MaxSize-len(*b))]...)
	return len(p), nil
}
