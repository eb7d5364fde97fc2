package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/sys/shortage"
)

// Process is a running command, from [Session.Start].
type Process struct {
	session *Session
	id      int // as in Event.Command; 0 without observers
	proc    backend.Process
	started time.Time

	stdout, stderr capture
	outlets        []*backend.Outlet // wrap the caller's writers, so that a blocked one can be abandoned
	pipes          []*backend.PipeEnd
	limits         Limits
	quota          *quota        // nil without a limit on output
	running        chan struct{} // closed when proc is set

	ctx      context.Context
	unwatch  []func() bool  // each stops a timer or a context.AfterFunc
	stopping sync.WaitGroup // counts the call of stop that is ending the command

	mu            sync.Mutex
	finished      bool
	stopped       Reason             // why the command was told to end, if it was
	signaled      syscall.Signal     // the last signal that asked it to end
	stopExpecting context.CancelFunc // ends the wait that expectEnd started
	hurriedBy     error              // the cancel or Close that put a deadline on the writers

	exited chan struct{} // closed when the backend's Wait has returned
	done   chan struct{} // closed when result and err are set
	result *Result
	err    error
}

// start starts a command that has passed Cmd.check. last says that the session will
// run no other. The caller must then call finish.
func (s *Session) start(ctx context.Context, cmd Cmd, last bool) (*Process, error) {
	dir, err := s.expandHome(ctx, cmd.Dir)
	if err != nil {
		return nil, prefix(err)
	}
	limit := s.sandbox.config.outputLimit
	p := &Process{
		session: s, ctx: ctx, stdout: capture{limit: limit}, stderr: capture{limit: limit},
		limits:  cmd.Limits.or(s.sandbox.config.commandLimits),
		running: make(chan struct{}), exited: make(chan struct{}), done: make(chan struct{}),
	}
	p.quota = newQuota(p.limits.Output, func() {
		go func() {
			<-p.running
			p.stop(OutputExceeded, 0)
		}()
	})
	request := backend.Command{
		Args: cmd.Args, Shell: cmd.shell && cmd.Args[0] == "sh", Env: cmd.Env, Dir: dir, User: cmd.User,
		Stdin: cmd.Stdin, Pipes: backend.Pipes{Counted: p.quota != nil},
		Limits: p.limits.forBackend(),
		Last:   last && cmd.Grace == 0, // Last would kill the children as soon as the command exits
	}
	if f, ok := cmd.Stdin.(*os.File); ok {
		if pipe := p.hold(f, false); pipe != nil {
			request.Stdin = pipe
		}
	}
	request.Stdout, request.Pipes.Stdout = p.destination(cmd.Stdout, &p.stdout)
	if !cmd.MergeOutput && cmd.TTY == nil && !sameWriter(cmd.Stdout, cmd.Stderr) {
		request.Stderr, request.Pipes.Stderr = p.destination(cmd.Stderr, &p.stderr)
	}
	if cmd.TTY != nil {
		request.TTY = new(cmd.TTY.size())
	}

	p.id = s.trail.start(ctx, &cmd)
	request.ID = p.id
	p.started = time.Now()
	p.proc, err = s.backend.Start(ctx, request)
	if err != nil {
		p.releasePipes()
		err = prefix(explainLength(err, &request, s.sandbox.config.Env))
		s.trail.exit(ctx, p.id, nil, err)
		return nil, err
	}
	close(p.running)
	if len(p.outlets) > 0 {
		p.unwatch = append(p.unwatch, context.AfterFunc(s.life, func() { p.hurryWriters(ErrClosed) }))
	}
	if ctx.Done() != nil {
		p.unwatch = append(p.unwatch, context.AfterFunc(ctx, func() { p.stop(Canceled, cmd.Grace) }))
	}
	if timeout := cmp.Or(cmd.Timeout, s.sandbox.config.timeout); timeout > 0 {
		p.unwatch = append(p.unwatch, time.AfterFunc(timeout, func() { p.stop(TimedOut, cmd.Grace) }).Stop)
	}
	if cmd.Signals != nil {
		go p.forward(cmd.Signals)
	}
	return p, nil
}

// destination returns the writer for one stream: the caller's w, or kept if w is
// nil. It also returns the pipe, if w is one.
func (p *Process) destination(w io.Writer, kept *capture) (_ io.Writer, pipe *backend.PipeEnd) {
	if w == nil {
		return p.quota.limit(kept), nil
	}
	if f, ok := w.(*os.File); ok {
		if pipe = p.hold(f, true); pipe != nil {
			w = pipe
		}
	}
	outlet := backend.NewOutlet(p.quota.limit(w))
	p.outlets = append(p.outlets, outlet)
	return outlet, pipe
}

// hold is backend.HoldPipe, until releasePipes.
func (p *Process) hold(f *os.File, writes bool) *backend.PipeEnd {
	pipe := backend.HoldPipe(f, writes)
	if pipe != nil {
		p.pipes = append(p.pipes, pipe)
	}
	return pipe
}

func (p *Process) releasePipes() {
	for _, pipe := range p.pipes {
		pipe.Release()
	}
}

// forward passes signals to the command until it exits. Later ones stay in the
// channel.
func (p *Process) forward(signals <-chan os.Signal) {
	for {
		select {
		case <-p.exited:
			return
		case sig, open := <-signals:
			switch {
			case !open:
				return
			case asksForEnd(sig):
				p.passEnd(p.proc.SignalTree, sig.(syscall.Signal))
			default:
				_ = p.Signal(sig)
			}
		}
	}
}

func (t TTY) size() backend.Size {
	return backend.Size{Rows: cmp.Or(t.Rows, 24), Cols: cmp.Or(t.Cols, 80)}
}

// finish waits for the command, and sets p.result and p.err.
func (p *Process) finish() {
	defer close(p.done)
	status, err := p.proc.Wait()
	wall := time.Since(p.started)
	p.releasePipes()
	for _, unwatch := range p.unwatch {
		unwatch()
	}
	p.mu.Lock()
	p.finished = true
	stopped, signaled, hurriedBy := p.stopped, p.signaled, p.hurriedBy
	p.mu.Unlock()
	close(p.exited)
	p.stopping.Wait()

	abandoned := slices.ContainsFunc(p.outlets, (*backend.Outlet).IsAbandoned)
	if abandoned {
		err = cmp.Or(err, hurriedBy)
	}
	r := &Result{
		ExitCode: status.Code, Reason: Exited,
		Usage:   Usage{wall, status.CPU, status.PeakMemory},
		Denials: publicDenials(status.Denials),
		Layers:  slices.Clone(p.session.sandbox.layers),
	}
	r.Stdout, r.StdoutDropped = p.stdout.result()
	r.Stderr, r.StderrDropped = p.stderr.result()
	if !status.Exited {
		status.Signal = syscall.SIGKILL // the sandbox ended first, which killed the command
	}
	if status.Signal != 0 {
		r.ExitCode, r.Reason = 128+int(status.Signal), Signaled
	}
	switch {
	case status.OutOfMemory:
		r.ExitCode, r.Reason = 128+int(syscall.SIGKILL), OutOfMemory
	case stopped == Canceled:
		r.ExitCode, r.Reason = cmp.Or(r.ExitCode, 128+int(syscall.SIGTERM)), Canceled
	case status.CPUExceeded:
		r.ExitCode, r.Reason = exitCPUTime, CPUTimeExceeded
	case p.quota.spent(), p.limits.FileSize > 0 && 128+int(status.Signal) == exitOutput:
		r.ExitCode, r.Reason = exitOutput, OutputExceeded
	case stopped != "":
		r.ExitCode, r.Reason = cmp.Or(r.ExitCode, 128+int(syscall.SIGTERM)), stopped
	case errors.Is(err, ErrClosed):
		r.ExitCode, r.Reason = cmp.Or(r.ExitCode, 128+int(syscall.SIGTERM)), Canceled
	case abandoned && r.ExitCode == 0:
		// Output was lost, so this is not a success. Without our buffering, the command
		// would have been blocked in its write and died of the signal.
		r.ExitCode, r.Reason = 128+int(cmp.Or(signaled, syscall.SIGTERM)), Signaled
	}
	if stopped == Canceled {
		err = p.ctx.Err()
	}
	p.result, p.err = r, prefix(err)
	p.session.trail.exit(p.ctx, p.id, r, p.err)
}

// Wait waits for the command's own process to exit. The error is as in
// [Session.Run]. It may be called more than once.
func (p *Process) Wait() (*Result, error) {
	<-p.done
	return p.result, p.err
}

// Done returns a channel that is closed once [Process.Wait] would return at once.
func (p *Process) Done() <-chan struct{} { return p.done }

// Kill sends SIGKILL to the command and to all that it started, even if its own process
// has exited. The session's other commands carry on. Kill does not wait, and it is no
// error if nothing was left to kill. A command that dies of it has the Reason [Signaled].
//
// A [Disabled] sandbox on a system other than Linux reaches only the command's process
// group, and on Windows only its own process.
func (p *Process) Kill() error {
	err := shortage.Persist(p.session.life, func() error { return p.proc.SignalTree(syscall.SIGKILL) })
	p.expectEnd(syscall.SIGKILL)
	if errors.Is(err, os.ErrProcessDone) || p.session.life.Err() != nil {
		return nil
	}
	return prefix(err)
}

// Signal sends a signal to the command's own process, and not to its children. Once
// the command has ended, the error matches [os.ErrProcessDone].
func (p *Process) Signal(sig os.Signal) error {
	number, ok := sig.(syscall.Signal)
	if !ok {
		return prefix(fmt.Errorf("cannot send signal %v", sig))
	}
	err := p.proc.Signal(number)
	if asksForEnd(sig) || sig == os.Kill {
		p.expectEnd(number)
	}
	return prefix(err)
}

// Resize changes the size of the command's terminal.
func (p *Process) Resize(size TTY) error { return prefix(p.proc.Resize(size.size())) }
