package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/sys/state"
	"github.com/sandbox/sandbox/policy"
)

func init() {
	register(command{
		name: "run", args: "(-c SCRIPT | [--] COMMAND [ARG...])", summary: "Run a command in a fresh sandbox", stopAtArgs: true,
		help: `By default the current directory is the workspace, and there is no network.
Use -c for a command line with && or |. With --, your own shell would run
everything after the && or | outside the sandbox. With --image and no command,
the image's entrypoint and command run.

The exit status is the command's own, 128+n after signal n, 124 after a timeout,
152 after too much CPU time, 153 after too much output,
125 when the sandbox failed, 126 when the program cannot run and 127 when it is missing.`,
		setup: func(set *pflag.FlagSet) action {
			r := &run{}
			set.StringArrayVarP(&r.scripts, "command", "c", nil, "run `SCRIPT` with bash, or else sh")
			set.BoolVarP(&r.tty, "tty", "t", false, "give the command a terminal (default if input and output are terminals)")
			set.BoolVar(&r.noTTY, "no-tty", false, "give the command pipes, even on a terminal")
			set.BoolVar(&r.json, "json", false, "capture the output, and print the result as one JSON object")
			r.sandboxFlags = newSandboxFlags(set)
			r.commandNext = true
			return r.main
		},
	})
}

// run holds the state of one invocation of `sandbox run`.
type run struct {
	*sandboxFlags
	scripts          []string
	tty, noTTY, json bool

	signals  *relay
	symptoms tail
	report   report

	// These stay open until the report has been printed. If printing fails, the
	// session's files are the only copy of the changes.
	sandbox  *sandbox.Sandbox
	delivery *delivery
}

func (r *run) main(ctx context.Context, args []string) error {
	// Finding the toolchains allocates enough to start the garbage collector, which slows the start.
	// A higher target for the first second spares a short run that work.
	usual := debug.SetGCPercent(400)
	time.AfterFunc(time.Second, func() { debug.SetGCPercent(usual) })
	ctx, r.signals = newRelay(showCopies(ctx, r.quiet))
	defer r.close()
	err := r.execute(ctx, args)
	status := r.status(err)
	if r.json {
		if errPrint := r.report.print(status, err); errPrint != nil {
			return errors.Join(err, r.unreported(ctx, errPrint))
		}
	}
	if err != nil && (!errors.Is(err, context.Canceled) || r.report.result != nil) {
		say("%s", message(err))
	}
	if err != nil && status == exitNotFound && len(args) == 1 && strings.ContainsAny(args[0], " ;|&") {
		r.warn("for a shell line, use -c %s", shellWord(args[0]))
	}
	if err != nil && status == exitNotFound && r.verbose && len(args) > 0 && strings.Contains(args[0], ":/") {
		r.warn("-v is --verbose; for a volume, use --mount %s", shellWord(args[0]))
	}
	if sig := syscall.Signal(status - 128); sig > 0 && !r.json && r.endedBySignal(err) {
		return exitSignal{sig, r.signals.keys.typed(sig)}
	}
	return exitStatus(status)
}

// endedBySignal reports whether a status above 128 stands for a signal. It does not if the command
// chose that status, or the sandbox killed it at a limit.
func (r *run) endedBySignal(err error) bool {
	res := r.report.result
	if err != nil {
		return errors.Is(err, context.Canceled)
	}
	atLimit := res.ExitCode == 128+int(syscall.SIGKILL) &&
		slices.ContainsFunc(res.Denials, func(d sandbox.Denial) bool { return d.Kind == sandbox.DeniedLimit })
	return res.Reason == sandbox.Signaled && !atLimit || res.Reason == sandbox.Canceled
}

// unreported keeps the session's files after printing the JSON report failed, if
// that report held the only copy of the patch.
func (r *run) unreported(ctx context.Context, cause error) error {
	if r.report.diff == nil || r.review.apply {
		return cause
	}
	return r.delivery.keepFiles(ctx, state.WorkspaceUpper, cause)
}

func (r *run) close() {
	if r.delivery != nil {
		r.delivery.release()
	}
	if r.sandbox != nil {
		closeSandbox(r.sandbox)
	}
	r.release()
}

func (r *run) status(err error) int {
	cannotRun, isExec := errors.AsType[*exec.Error](err)
	res := r.report.result
	switch {
	case errors.Is(err, context.Canceled):
		return r.signals.status()
	case isExec && (errors.Is(cannotRun, exec.ErrNotFound) || errors.Is(cannotRun, os.ErrNotExist)):
		return exitNotFound
	case isExec:
		return exitNotExecutable
	case err != nil:
		return exitFailed
	case res.Reason == sandbox.TimedOut:
		return exitTimeout
	case res.Reason == sandbox.Canceled:
		return r.signals.status()
	}
	return res.ExitCode
}

func (r *run) execute(ctx context.Context, args []string) error {
	cmd, err := r.command(args)
	if err != nil {
		return err
	}
	p, err := r.load(ctx)
	if err != nil {
		return err
	}
	if len(cmd.Args) == 0 && !hasImage(p) {
		return errNoCommand
	}
	cmd.Grace = time.Duration(p.Limits.Grace)
	r.connect(&cmd, p)

	sb, err := r.newSandbox(ctx, p)
	if err != nil {
		return err
	}
	r.sandbox = sb
	if len(cmd.Args) == 0 {
		if err := useEntrypoint(ctx, &cmd, p.Image); err != nil {
			return err
		}
	}
	if err := r.takePorts(sb, p); err != nil {
		return err
	}
	program := args
	if len(r.scripts) > 0 {
		program = strings.Fields(r.scripts[0])
	}
	own := findUserProgram(p, program)
	if name := namedDescriptor(args); name != "" {
		r.warn("%s stays outside, as does every descriptor but the three standard ones; use standard input, or put <(...) in a -c script", name)
	}

	// Sandbox.Run is faster, so open a session only if something needs one.
	start := runFunc(sb.Run)
	if cmd.TTY != nil || own != nil || r.review.wanted() || r.review.lasting != nil || len(r.published.ports) > 0 {
		r.delivery, err = r.review.open(ctx, sb, p, &r.report.review)
		if err != nil {
			return err
		}
		session := r.delivery.session
		if l := r.review.lasting; l != nil {
			if err := l.beginRun(ctx, session); err != nil {
				return err
			}
		}
		r.publish(session)
		start = session.Run
		if cmd.TTY != nil {
			start = r.signals.onTerminal(session)
		}
		if own != nil && !own.visibleIn(ctx, session) {
			r.warn("%s", own.warning())
		}
	}
	res, err := r.signals.during(ctx, start, cmd)
	// A disabled sandbox has no terminals where no helper can start, as under gVisor.
	if res == nil && cmd.TTY != nil && !r.tty && errors.Is(err, sandbox.ErrUnsupported) {
		cmd.TTY = nil
		res, err = r.signals.during(ctx, r.delivery.session.Run, cmd)
	}
	r.report.result = res
	if l := r.review.lasting; l != nil {
		l.endRun(res != nil)
	}
	if res == nil {
		return err
	}
	if !r.json {
		r.explain(res, p)
	}
	if !r.review.wanted() {
		return err
	}
	obstacle := ""
	if err != nil || res.ExitCode != 0 {
		obstacle = "the command failed"
	}
	return errors.Join(err, r.report.deliverWorkspace(ctx, r.delivery, obstacle, r.json), r.delivery.image(ctx, obstacle))
}

func (r *run) command(args []string) (sandbox.Cmd, error) {
	switch {
	case r.tty && r.noTTY:
		return sandbox.Cmd{}, errors.New("--tty and --no-tty contradict each other")
	case len(r.scripts) > 1:
		return sandbox.Cmd{}, errors.New("-c: give one script")
	case len(r.scripts) == 1 && len(args) > 0:
		return sandbox.Cmd{}, fmt.Errorf("-c takes the whole script as one quoted word, but %q follows it", args[0])
	case len(r.scripts) == 1:
		return sandbox.Shell(r.scripts[0]), nil
	case len(args) == 0 && !r.mayHaveImage(), len(args) > 0 && args[0] == "":
		return sandbox.Cmd{}, errNoCommand
	}
	return sandbox.Cmd{Args: args}, nil
}

// connect gives the command its streams.
func (r *run) connect(cmd *sandbox.Cmd, p *policy.Policy) {
	// A background job gets SIGTTIN and stops if it reads its terminal, so it gets no
	// input.
	keyboard := isTerminal(os.Stdin)
	if !keyboard || inForeground(os.Stdin) {
		cmd.Stdin = os.Stdin
	}
	if r.tty || !r.noTTY && !r.json && keyboard && cmd.Stdin != nil && isTerminal(os.Stdout) && sameFile(os.Stdout, os.Stderr) {
		cmd.TTY = new(terminalSize())
		p.Env = append(terminalEnv(p), p.Env...)
	}
	if r.json {
		return
	}
	cmd.Stderr = os.Stderr
	if isTerminal(os.Stderr) {
		cmd.Stderr = io.MultiWriter(&r.symptoms, os.Stderr) // symptoms first: an abandoned Write must not touch it later
	}
	cmd.Stdout = os.Stdout
	// With --diff, standard output is reserved for the patch, so that the command
	// cannot add lines to it.
	if r.review.diff || sameFile(os.Stdout, os.Stderr) {
		cmd.Stdout = cmd.Stderr
	}
}

func sameFile(a, b *os.File) bool {
	x, errA := a.Stat()
	y, errB := b.Stat()
	return errA == nil && errB == nil && os.SameFile(x, y)
}

// describeExcess names the limits that can have ended a command with OutputExceeded.
func describeExcess(l policy.Limits) string {
	var causes []string
	if l.MaxOutput > 0 {
		causes = append(causes, fmt.Sprintf("printed more than %d bytes (--max-output)", int64(l.MaxOutput)))
	}
	if l.FileSize > 0 {
		causes = append(causes, fmt.Sprintf("wrote more than %d bytes to a file (--file-size)", int64(l.FileSize)))
	}
	return strings.Join(causes, ", or ")
}

// explain tells the user of a limit or denials, which may be why the command
// failed.
func (r *run) explain(res *sandbox.Result, p *policy.Policy) {
	switch res.Reason {
	case sandbox.TimedOut:
		r.warn("timed out after %v", time.Duration(p.Limits.Timeout))
	case sandbox.CPUTimeExceeded:
		r.warn("used more than %v of CPU time (--cpu-time)", time.Duration(p.Limits.CPUTime))
	case sandbox.OutputExceeded:
		r.warn("%s", describeExcess(p.Limits))
	}
	for _, line := range describeDenials(res.Denials) {
		r.warn("%s", line)
	}
	if res.Reason == sandbox.Exited && res.ExitCode != 0 && len(res.Denials) == 0 && !p.Explain && !p.Disabled && r.symptoms.looksLikeDenial() {
		r.warn("if the sandbox withheld a path or a host, --explain will name it")
	}
	if res.ExitCode != 0 && !p.Explain && *p.Toolchains && p.Image.Ref == "" && p.VM.Bundle == "" && r.symptoms.looksUnauthorized() {
		r.warn("the credentials in your settings stay outside the sandbox; --explain names those that were left out")
	}
}
