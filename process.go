package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
)

// killPatience is how long a killed command may take to be reported dead before
// its whole sandbox is closed instead.
const killPatience = 10 * time.Second

// Process is a running command, from [Session.Start].
type Process struct {
	session *Session
	proc    backend.Process
	started time.Time

	stdout, stderr capture

	ctx      context.Context
	unwatch  []func() bool
	mu       sync.Mutex
	stopped  Reason // why the command was told to end, if it was
	finished bool
	stopping sync.WaitGroup

	exited chan struct{} // closed when the backend has reported
	done   chan struct{} // closed when result and err are set
	result *Result
	err    error
}

// start starts a checked command. The caller must then call finish.
func (s *Session) start(ctx context.Context, cmd Cmd, last bool) (*Process, error) {
	limit := s.sandbox.config.outputLimit
	p := &Process{
		session: s, ctx: ctx, stdout: capture{limit: limit}, stderr: capture{limit: limit},
		exited: make(chan struct{}), done: make(chan struct{}),
	}
	request := backend.Command{
		Args: cmd.Args, Shell: cmd.shell && cmd.Args[0] == "sh", Env: cmd.Env, Dir: cmd.Dir,
		Stdin: cmd.Stdin, Stdout: cmd.Stdout, Stderr: cmd.Stderr,
		Last: last && cmd.Grace == 0, // or its children would get no grace
	}
	if cmd.Stdout == nil {
		request.Stdout = &p.stdout
	}
	if cmd.MergeOutput || cmd.TTY != nil || sameWriter(cmd.Stdout, cmd.Stderr) {
		request.Stderr = nil
	} else if cmd.Stderr == nil {
		request.Stderr = &p.stderr
	}
	if cmd.TTY != nil {
		request.TTY = new(cmd.TTY.size())
	}

	p.started = time.Now()
	var err error
	if p.proc, err = s.backend.Start(ctx, request); err != nil {
		return nil, prefix(err)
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

// forward passes signals on until the command exits. One that comes too late is lost.
func (p *Process) forward(signals <-chan os.Signal) {
	for {
		select {
		case <-p.exited:
			return
		case sig, open := <-signals:
			switch {
			case !open:
				return
			case sig == syscall.SIGINT || sig == syscall.SIGQUIT || sig == syscall.SIGTERM || sig == syscall.SIGHUP:
				_ = p.proc.SignalTree(sig.(syscall.Signal))
			default:
				_ = p.Signal(sig)
			}
		}
	}
}

func (t TTY) size() backend.Size {
	return backend.Size{Rows: cmp.Or(t.Rows, 24), Cols: cmp.Or(t.Cols, 80)}
}

// ended tells a command that has exited from one that runs, while a slow writer
// holds up the result.
func (p *Process) ended() bool {
	e, ok := p.proc.(backend.Ender)
	return ok && e.Ended()
}

// stop ends the command's tree.
func (p *Process) stop(why Reason, grace time.Duration) {
	p.mu.Lock()
	first := p.stopped == "" && !p.finished && (why != TimedOut || !p.ended())
	if first {
		p.stopped = why
		p.stopping.Add(1)
	}
	p.mu.Unlock()
	if !first {
		return
	}
	defer p.stopping.Done()
	if grace > 0 {
		p.terminate(grace)
	}
	p.kill()
}

// terminate sends TERM, and returns when the whole tree has gone or grace is over.
func (p *Process) terminate(grace time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	go func() { // the backend may never answer
		defer cancel()
		_ = p.proc.SignalTree(syscall.SIGTERM)
		select {
		case <-p.exited:
		case <-ctx.Done():
		}
		for ctx.Err() == nil && p.proc.SignalTree(0) == nil {
			time.Sleep(20 * time.Millisecond)
		}
	}()
	<-ctx.Done()
}

func (p *Process) kill() {
	var answered atomic.Bool
	timer := time.AfterFunc(killPatience, func() {
		if !answered.Load() || !p.ended() {
			_ = p.session.Close()
		}
	})
	defer timer.Stop()
	if err := p.proc.SignalTree(syscall.SIGKILL); err != nil && !errors.Is(err, os.ErrProcessDone) {
		_ = p.session.Close()
	}
	answered.Store(true)
	<-p.exited // a guest can answer and do nothing
}

// finish waits for the command, and fills in the outcome.
func (p *Process) finish() {
	defer close(p.done)
	status, err := p.proc.Wait()
	wall := time.Since(p.started)
	for _, unwatch := range p.unwatch {
		unwatch()
	}
	p.mu.Lock()
	p.finished = true
	stopped := p.stopped
	p.mu.Unlock()
	close(p.exited)
	p.stopping.Wait()

	r := &Result{
		ExitCode: status.Code, Reason: Exited,
		Usage:   Usage{wall, status.CPU, status.PeakMemory},
		Denials: publicDenials(status.Denials),
		Layers:  slices.Clone(p.session.sandbox.layers),
	}
	r.Stdout, r.StdoutDropped = p.stdout.result()
	r.Stderr, r.StderrDropped = p.stderr.result()
	if !status.Exited {
		status.Signal = syscall.SIGKILL // it went with its sandbox
	}
	if status.Signal != 0 {
		r.ExitCode, r.Reason = 128+int(status.Signal), Signaled
	}
	switch {
	case status.OutOfMemory:
		r.ExitCode, r.Reason = 128+int(syscall.SIGKILL), OutOfMemory
	case stopped != "":
		r.ExitCode, r.Reason = cmp.Or(r.ExitCode, 128+int(syscall.SIGTERM)), stopped
	case errors.Is(err, ErrClosed):
		r.Reason = Canceled
	}
	if stopped == Canceled {
		err = p.ctx.Err()
	}
	p.result, p.err = r, prefix(err)
}

// Wait waits for the command's own process to exit. The error is as in
// [Session.Run]. It may be called more than once.
func (p *Process) Wait() (*Result, error) {
	<-p.done
	return p.result, p.err
}

// Signal sends a signal to the command's own process. After its end the error
// matches [os.ErrProcessDone].
func (p *Process) Signal(sig os.Signal) error {
	number, ok := sig.(syscall.Signal)
	if !ok {
		return prefix(fmt.Errorf("cannot send signal %v", sig))
	}
	return prefix(p.proc.Signal(number))
}

// Resize changes the size of the command's terminal.
func (p *Process) Resize(size TTY) error { return prefix(p.proc.Resize(size.size())) }
