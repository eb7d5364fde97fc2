package native

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/native/streams"
	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/layer/cgroup"
)

// finisher is a stream that has to be told of its command's end.
type finisher interface{ Finish() error }

// connectStreams adds the steps that give the command its standard descriptors.
func (p *process) connectStreams(ctx context.Context, steps *plan.Plan) {
	assign := func(from plan.Arg, fds ...int) {
		for _, fd := range fds {
			steps.Call("connect a standard stream", unix.SYS_DUP3, from, plan.Int(fd))
		}
	}
	if p.TTY != nil {
		terminal, err := p.s.e.setUp.openTerminal(steps, p)
		if err != nil {
			steps.Fail(fmt.Errorf("open a terminal: %w", err))
			return
		}
		steps.Call("take the terminal", unix.SYS_IOCTL, terminal, plan.Int(unix.TIOCSCTTY))
		assign(terminal, 0, 1, 2)
		return
	}
	give := func(theirs *os.File, err error, fds ...int) {
		if err != nil {
			steps.Fail(err)
		} else {
			assign(steps.Give(theirs), fds...)
		}
	}
	var theirs *os.File
	var err error
	if p.Stdin != nil {
		theirs, err = p.openInput(ctx)
		give(theirs, err, 0)
	} else if p.s.e.user.Privileged() {
		// The helper's /dev/null is on the host's writable mount, where its owner could change its mode.
		steps.Open("open /dev/null", plan.A, plan.CWD, "/dev/null", unix.OpenHow{Flags: unix.O_RDWR, Resolve: unix.RESOLVE_NO_SYMLINKS})
		assign(plan.A.Arg(), 0)
	}
	theirs, err = p.openOutput()
	if p.Stderr == nil {
		give(theirs, err, 1, 2)
		return
	}
	give(theirs, err, 1)
	p.stderr, theirs, err = streams.Pipe(false, p.s.e.inForce.Namespaces)
	give(theirs, err, 2)
}

// openInput returns the command's standard input.
func (p *process) openInput(ctx context.Context) (theirs *os.File, err error) {
	shared := p.s.e.inForce.Namespaces
	switch from := p.Stdin.(type) {
	case *os.File:
		if theirs, p.startInput, err = streams.Seal(ctx, from, cgroup.CallersMemory); theirs != nil || err != nil {
			return theirs, err
		}
	case *backend.PipeEnd:
		sink, theirs, err := streams.NewSink(from, shared)
		if err == nil {
			p.input, p.startInput = sink, sink.Start
		}
		return theirs, err
	}
	p.stdin, theirs, err = streams.Pipe(true, shared)
	return theirs, err
}

// openOutput returns the command's standard output. One that carries its errors too is never
// joined to another command, because denials are read from those.
func (p *process) openOutput() (theirs *os.File, err error) {
	shared := p.s.e.inForce.Namespaces
	if p.Pipes.Stdout == nil || p.Pipes.Counted || p.Stderr == nil {
		p.stdout, theirs, err = streams.Pipe(false, shared)
		return theirs, err
	}
	source, theirs, err := streams.NewSource(p.Pipes.Stdout, p.outRoute(), shared)
	if err == nil {
		p.outputs = append(p.outputs, source)
	}
	return theirs, err
}

func (p *process) outRoute() streams.Route {
	return streams.Route{To: p.Stdout, Tail: p.outTail, AtEnd: p.passEnd(p.Pipes.Stdout)}
}

// passEnd returns a function that lets go of a caller's pipe, so that its reader sees the end. After
// a kill that is left until every process is dead, since callers of Wrap take the end to mean so.
func (p *process) passEnd(pipe *backend.PipeEnd) func() {
	return func() {
		if !p.killed.Load() {
			pipe.Release()
		}
	}
}

// startStreams starts the copying, for a command that has started.
func (p *process) startStreams() {
	if from := cmp.Or(p.terminal, p.stdout); from != nil {
		p.outputs = append(p.outputs, streams.Copy(from, p.outRoute()))
	}
	if p.stderr != nil {
		p.outputs = append(p.outputs, streams.Copy(p.stderr, streams.Route{To: p.Stderr, Tail: p.errTail, AtEnd: p.passEnd(p.Pipes.Stderr)}))
	}
	if p.startInput != nil {
		p.startInput()
	} else if p.Stdin != nil {
		p.input = streams.Feed(cmp.Or(p.terminal, p.stdin), p.Stdin, p.terminal != nil)
	}
}

// dropStreams is for a command that has not started.
func (p *process) dropStreams() {
	for _, f := range []*os.File{p.stdin, p.stdout, p.stderr, p.terminal} {
		_ = f.Close() // a nil one only returns an error
	}
	for _, stream := range append(p.outputs, p.input) {
		if stream != nil {
			_ = stream.Finish()
		}
	}
}
