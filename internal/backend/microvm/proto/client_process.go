package proto

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/sys/shortage"
)

// maxAfterKill is more output than pipes and sockets can hold for a command
// that has been killed.
const maxAfterKill = 16 << 20

// heldUpFor is how long after a write an exit status can still be on its way
// behind it, and how long the guest gets to say so.
const heldUpFor = 2 * time.Second

// Start implements backend.Session.
func (c *Client) Start(ctx context.Context, cmd backend.Command) (backend.Process, error) {
	p := &process{id: c.lastID.Add(1), done: make(chan struct{})}
	k, err := c.begin(ctx, &request{Op: opStart, Process: p.id, Command: &command{
		Args: cmd.Args, Env: cmd.Env, Dir: cmd.Dir, Shell: cmd.Shell, Last: cmd.Last,
		Stdin: cmd.Stdin != nil, Stderr: cmd.Stderr != nil, TTY: cmd.TTY,
	}})
	if err != nil {
		return nil, err
	}
	starting := c.deadline("start the command")
	_, err = k.await()
	starting.Stop()
	if err == nil {
		err = k.outlive()
	}
	if err != nil {
		k.close()
		return nil, err
	}
	p.call = k
	if cmd.Stdin != nil {
		go func() {
			// As with a pipe, the command sees any failure as the end.
			_, _ = io.Copy(frameWriter{k.link, kindData}, cmd.Stdin)
			_ = k.send(kindEnd, nil)
		}()
	}
	go func() {
		p.status, p.err = p.relay(cmd.Stdout, cmd.Stderr)
		k.close()
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.dying != nil {
			p.dying.Stop()
		}
		close(p.done)
	}()
	return p, nil
}

type process struct {
	call   *call
	id     uint64
	done   chan struct{}
	status backend.Status
	err    error

	// A killed command has to end. The time that the caller's own writer
	// takes does not count against the guest.
	mu        sync.Mutex
	dying     *time.Timer
	left      time.Duration
	since     time.Time
	writing   bool
	wrote     time.Time // when the last write returned
	afterKill int
}

// relay delivers output until the exit status arrives.
func (p *process) relay(stdout, stderr io.Writer) (backend.Status, error) {
	var failed error
	for {
		got, payload, err := p.call.receive()
		var w *io.Writer
		switch {
		case err != nil:
		case got == kindData:
			w = &stdout
		case got == kindStderr && stderr != nil:
			w = &stderr
		case got == kindMessage:
			status, err := p.exit(payload)
			return status, errors.Join(err, failed)
		default:
			err = violation("a frame of kind %c in a command's output", got)
		}
		if err == nil {
			err = p.beginWrite(len(payload))
		}
		if err != nil {
			return backend.Status{}, p.call.broken(err)
		}
		err = backend.Deliver(*w, payload)
		p.endWrite()
		if err == nil {
			continue
		}
		if errors.Is(err, backend.ErrAbandoned) {
			p.call.payload = nil // the Write still has it
		} else {
			failed = errors.Join(failed, err)
		}
		*w = io.Discard
		go p.mute(got)
	}
}

// mute makes the command's further writes to a stream fail.
func (p *process) mute(stream kind) {
	_ = shortage.Persist(p.call.client.life, func() error { return p.control(&request{Op: opMute, Stream: stream}) })
}

// Ended implements backend.Process. The exit status travels behind the output, so
// while a writer holds that up, the guest is asked with the null signal.
func (p *process) Ended() bool {
	select {
	case <-p.done:
		return true
	default:
	}
	p.mu.Lock()
	heldUp := p.writing || time.Since(p.wrote) < heldUpFor
	p.mu.Unlock()
	if !heldUp {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), heldUpFor)
	defer cancel()
	err := shortage.Persist(ctx, func() error {
		_, err := p.call.client.ask(ctx, &request{Op: opSignal, Process: p.id})
		return err
	})
	if !errors.Is(err, os.ErrProcessDone) {
		return false
	}
	p.expectExit() // or a guest could escape its timeout by saying so
	return true
}

func (p *process) exit(payload []byte) (backend.Status, error) {
	r, err := decodeReply(payload)
	if err != nil {
		return backend.Status{}, p.call.broken(err)
	}
	status, err := r.Status.unpack(&p.call.client.policy)
	if err == nil && !status.Exited && r.Error == nil {
		err = violation("a command that neither ended nor failed")
	}
	if err != nil {
		return backend.Status{}, p.call.broken(err)
	}
	return status, r.Error.unpack()
}

func (p *process) beginWrite(size int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writing = true
	if p.dying == nil {
		return nil
	}
	p.dying.Stop()
	p.left -= time.Since(p.since)
	if p.afterKill += size; p.afterKill > maxAfterKill {
		return violation("endless output from a killed command")
	}
	return nil
}

func (p *process) endWrite() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writing, p.wrote = false, time.Now()
	if p.dying != nil {
		p.since = time.Now()
		p.dying.Reset(p.left)
	}
}

func (p *process) expectExit() {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.done:
		return
	default:
	}
	if p.dying == nil {
		c := p.call.client
		p.dying, p.left, p.since = c.deadline("end a killed command"), c.patience, time.Now()
		if p.writing {
			p.dying.Stop()
		}
	}
}

func (p *process) Wait() (backend.Status, error) {
	<-p.done
	return p.status, p.err
}

func (p *process) Signal(sig syscall.Signal) error { return p.signal(opSignal, sig) }

func (p *process) SignalTree(sig syscall.Signal) error { return p.signal(opSignalTree, sig) }

func (p *process) signal(op op, sig syscall.Signal) error {
	if sig == syscall.SIGKILL {
		p.expectExit()
	}
	return p.control(&request{Op: op, Signal: sig})
}

func (p *process) Resize(size backend.Size) error {
	return p.control(&request{Op: opResize, Size: &size})
}

func (p *process) control(req *request) error {
	req.Process = p.id
	c := p.call.client
	_, err := c.askPromptly(context.Background(), req)
	if errors.Is(err, os.ErrProcessDone) || c.Err() != nil {
		return os.ErrProcessDone
	}
	return err
}
