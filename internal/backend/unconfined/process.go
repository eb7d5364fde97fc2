package unconfined

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"syscall"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/spec"
)

type process struct {
	cmd     *exec.Cmd
	last    bool
	outputs []*output
	closed  atomic.Bool // its session was closed while it ran
	exited  chan struct{}
	err     error
}

func (s *session) Start(ctx context.Context, c backend.Command) (backend.Process, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if c.TTY != nil {
		return nil, fmt.Errorf("a terminal: %w", spec.ErrUnsupported)
	}
	if c.Limits != (backend.Limits{}) {
		return nil, fmt.Errorf("a limit on CPU time, the stack, file size or open files: %w", spec.ErrUnsupported)
	}
	if c.User != "" {
		return nil, spec.Conflict("Cmd.User needs namespaces")
	}
	s.starting.RLock()
	defer s.starting.RUnlock()
	name := c.Args[0]
	if c.Shell {
		if _, err := exec.LookPath("bash"); err == nil {
			name = "bash"
		}
	}
	cmd := exec.Command(name, c.Argv(name)[1:]...)
	var err error
	if cmd.Dir, err = s.path(c.Dir); err != nil {
		return nil, err
	}
	if c.HasLongScript() {
		script, err := storeScript(&c)
		if err != nil {
			return nil, fmt.Errorf("store the script: %w", err)
		}
		defer script.Close()
		cmd.ExtraFiles = append(make([]*os.File, backend.ScriptFD-3), script) // the first is descriptor 3
	}
	cmd.Env = spec.MergeEnv(s.env, c.Env)
	ownGroup(cmd)
	p := &process{cmd: cmd, last: c.Last, exited: make(chan struct{})}
	if err := p.start(c); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running == nil {
		_ = p.kill()
		return nil, spec.ErrClosed
	}
	// A command is remembered only while Close would find something of it to kill.
	maps.DeleteFunc(s.running, func(old *process, _ bool) bool { return old.Ended() && old.SignalTree(0) != nil })
	s.running[p] = true
	return p, nil
}

// storeScript returns a file without a name that holds the command's long script.
func storeScript(c *backend.Command) (*os.File, error) {
	if runtime.GOOS == "windows" { // a process inherits only its standard streams
		return nil, syscall.E2BIG
	}
	f, err := os.CreateTemp("", "sandbox-script-")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Remove(f.Name()), c.WriteScript(f)); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}

// start gives the command pipes that os/exec does not manage, since its Wait would
// wait for an idle reader or a blocked writer.
func (p *process) start(c backend.Command) error {
	cmd := p.cmd
	stdout, err := p.pipeTo(c.Stdout)
	if err != nil {
		return err
	}
	defer stdout.Close()
	cmd.Stdout, cmd.Stderr = stdout, stdout
	if c.Stderr != nil {
		stderr, err := p.pipeTo(c.Stderr)
		if err != nil {
			return err
		}
		defer stderr.Close()
		cmd.Stderr = stderr
	}
	var stdin io.WriteCloser
	if c.Stdin != nil {
		if stdin, err = cmd.StdinPipe(); err != nil {
			return err
		}
	}
	if err := cmd.Start(); err != nil {
		// A missing working directory gives the same error as a missing program.
		if _, errDir := os.Stat(cmd.Dir); errDir == nil && errors.Is(err, fs.ErrNotExist) {
			return backend.MissingProgram(c.Args[0])
		}
		return err
	}
	if stdin != nil {
		go func() {
			_, _ = io.Copy(stdin, c.Stdin)
			_ = stdin.Close()
		}()
	}
	go func() {
		p.err = cmd.Wait()
		close(p.exited)
	}()
	return nil
}

// pipeTo returns the command's end of a pipe that is copied to w.
func (p *process) pipeTo(w io.Writer) (*os.File, error) {
	ours, theirs, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	p.outputs = append(p.outputs, copyOutput(w, ours, p.exited))
	return theirs, nil
}

func (p *process) Wait() (backend.Status, error) {
	<-p.exited
	if p.last {
		_ = p.kill()
	}
	var errs []error
	for _, o := range p.outputs {
		errs = append(errs, o.wait())
	}
	if p.closed.Load() {
		errs = []error{spec.ErrClosed}
	}
	state := p.cmd.ProcessState
	if state == nil {
		return backend.Status{}, p.err
	}
	status := backend.Status{Exited: true, Code: state.ExitCode(), CPU: state.UserTime() + state.SystemTime()}
	if wait, ok := state.Sys().(syscall.WaitStatus); ok && wait.Signaled() {
		status.Signal = wait.Signal()
	}
	return status, errors.Join(errs...)
}

func (p *process) Ended() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *process) Signal(sig syscall.Signal) error { return p.cmd.Process.Signal(sig) }

func (p *process) SignalTree(sig syscall.Signal) error {
	if p.Ended() && !groupLives(p.cmd.Process) {
		return os.ErrProcessDone
	}
	return signalGroup(p.cmd.Process, sig)
}

func (p *process) kill() error { return p.SignalTree(syscall.SIGKILL) }

func (*process) Resize(backend.Size) error { return backend.ErrNoTerminal }
