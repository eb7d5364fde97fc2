package proto

import (
	"context"
	"errors"
	"io"
	"os"
	"sync/atomic"
	"syscall"

	"github.com/sandbox/sandbox/internal/backend"
)

// keptProcesses is how many ended commands can still have their background
// children signalled.
const keptProcesses = 4096

// served is a command that the guest has started for the host.
type served struct {
	backend.Process
	stdout, stderr output
	ended          atomic.Bool
}

// output is one of a command's output streams. It blocks writes until the reply
// that announces the command's start has been sent, since the host expects that
// first.
type output struct {
	frames  frameWriter
	started <-chan struct{}
	muted   atomic.Bool
}

func (o *output) Write(p []byte) (int, error) {
	<-o.started
	if o.muted.Load() {
		return 0, io.ErrClosedPipe
	}
	return o.frames.Write(p)
}

func (s *Server) run(ctx context.Context, l *link, session Session, req *request, input io.Reader) (*reply, error) {
	c := req.Command
	if c == nil {
		return nil, violation("a start without a command")
	}
	started := make(chan struct{})
	p := &served{
		stdout: output{frames: frameWriter{l, kindData}, started: started},
		stderr: output{frames: frameWriter{l, kindStderr}, started: started},
	}
	cmd := backend.Command{Args: c.Args, Shell: c.Shell, Env: c.Env, Dir: c.Dir, User: c.User, TTY: c.TTY, Last: c.Last, Stdout: &p.stdout}
	cmd.ID = s.backlog.enrol(req.Process)
	cmd.Limits = c.Limits
	if c.Stdin {
		cmd.Stdin = input
	}
	if c.Stderr {
		cmd.Stderr = &p.stderr
	}
	var err error
	if p.Process, err = session.Start(ctx, cmd); err != nil {
		close(started)
		return nil, err
	}
	s.remember(req.Process, p)
	_ = sendMessage(l, &reply{})
	close(started)

	// If the host hangs up early, nobody is left to end the command, so kill it.
	defer context.AfterFunc(ctx, func() { _ = p.SignalTree(syscall.SIGKILL) })()
	status, err := p.Wait()
	p.ended.Store(true)
	if status.Signal != 0 {
		status.Code = 0
	}
	if errors.Is(err, io.ErrClosedPipe) && status.Exited {
		err = nil // the stream was muted, and the host already has its writer's error
	}
	return &reply{Status: packStatus(status)}, err
}

func (s *Server) remember(id uint64, p *served) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.processes[id] = p
	if len(s.processes) < 2*keptProcesses {
		return
	}
	for old, p := range s.processes {
		if old+keptProcesses < id && p.ended.Load() {
			delete(s.processes, old)
		}
	}
}

func (s *Server) control(req *request) error {
	s.mu.Lock()
	p := s.processes[req.Process]
	s.mu.Unlock()
	switch {
	case p == nil:
		return os.ErrProcessDone
	case req.Op == opSignal:
		return p.Signal(req.Signal)
	case req.Op == opSignalTree:
		return p.SignalTree(req.Signal)
	case req.Op == opResize && req.Size != nil:
		return p.Resize(*req.Size)
	case req.Op == opMute && req.Stream == kindData:
		p.stdout.muted.Store(true)
	case req.Op == opMute && req.Stream == kindStderr:
		p.stderr.muted.Store(true)
	default:
		return violation("an incomplete request")
	}
	return nil
}
