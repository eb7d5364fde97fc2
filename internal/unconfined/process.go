package unconfined

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/fault"
	"github.com/sandbox/sandbox/internal/spec"
)

// pipeDelay is how long a background child may hold back the result. os/exec
// cannot tell its output from what the command left in the pipe.
const pipeDelay = 200 * time.Millisecond

type process struct {
	cmd    *exec.Cmd
	last   bool
	exited chan struct{}
	err    error
}

func (s *session) Start(ctx context.Context, c backend.Command) (backend.Process, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if c.TTY != nil {
		return nil, fmt.Errorf("a terminal: %w", fault.ErrUnsupported)
	}
	name := c.Args[0]
	if c.Shell {
		if _, err := exec.LookPath("bash"); err == nil {
			name = "bash"
		}
	}
	cmd := exec.Command(name, c.Args[1:]...)
	var err error
	if cmd.Dir, err = s.path(c.Dir); err != nil {
		return nil, err
	}
	cmd.Env, cmd.WaitDelay = spec.MergeEnv(s.env, c.Env), pipeDelay
	if cmd.Stdout, cmd.Stderr = c.Stdout, c.Stderr; c.Stderr == nil {
		// A pointer, so that os/exec can see that both are one writer.
		cmd.Stdout = &struct{ io.Writer }{c.Stdout}
		cmd.Stderr = cmd.Stdout
	}
	ownGroup(cmd)
	var stdin io.WriteCloser
	if c.Stdin != nil {
		// Not cmd.Stdin, whose idle reader Wait would wait for.
		if stdin, err = cmd.StdinPipe(); err != nil {
			return nil, err
		}
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	if stdin != nil {
		go func() {
			_, _ = io.Copy(stdin, c.Stdin)
			_ = stdin.Close()
		}()
	}
	p := &process{cmd: cmd, last: c.Last, exited: make(chan struct{})}
	go func() {
		p.err = cmd.Wait()
		close(p.exited)
	}()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running == nil {
		_ = p.kill()
		return nil, fault.ErrClosed
	}
	s.running[p] = true
	return p, nil
}

func (p *process) Wait() (backend.Status, error) {
	<-p.exited
	if p.last {
		_ = p.kill()
	}
	state := p.cmd.ProcessState
	if state == nil {
		return backend.Status{}, p.err
	}
	status := backend.Status{Exited: true, Code: state.ExitCode(), CPU: state.UserTime() + state.SystemTime()}
	if wait, ok := state.Sys().(syscall.WaitStatus); ok && wait.Signaled() {
		status.Signal = wait.Signal()
	}
	if _, failed := errors.AsType[*exec.ExitError](p.err); failed || errors.Is(p.err, exec.ErrWaitDelay) {
		return status, nil
	}
	return status, p.err
}

func (p *process) Signal(sig syscall.Signal) error { return p.cmd.Process.Signal(sig) }

func (p *process) SignalTree(sig syscall.Signal) error {
	select {
	case <-p.exited:
		if !groupLives(p.cmd.Process) {
			return os.ErrProcessDone
		}
	default:
	}
	return signalGroup(p.cmd.Process, sig)
}

func (p *process) kill() error { return p.SignalTree(syscall.SIGKILL) }

func (*process) Resize(backend.Size) error { return backend.ErrNoTerminal }
