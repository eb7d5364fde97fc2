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

// maxAfterKill limits the output that is accepted after a command was killed. It is
// more than the pipes and sockets on the way can hold.
const maxAfterKill = 16 << 20

// heldUpFor is how long after a write to the caller's writer an exit status may
// still be queued behind output. It is also how long Ended waits for the guest's
// answer.
const heldUpFor = 2 * time.Second

// Start implements backend.Session.
func (c *Client) Start(ctx context.Context, cmd backend.Command) (backend.Process, error) {
	p := &process{id: c.lastID.Add(1), done: make(chan struct{})}
	if c.collector.watch.Denied != nil {
		c.collector.commands.Store(p.id, cmd.ID)
	}
	k, err := c.begin(ctx, &request{Op: opStart, Process: p.id, Command: &command{
		Args: cmd.Args, Env: cmd.Env, Dir: cmd.Dir, User: cmd.User, Shell: cmd.Shell, Last: cmd.Last,
		Stdin: cmd.Stdin != nil, Stderr: cmd.Stderr != nil, TTY: cmd.TTY, Limits: cmd.Limits,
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
	p.call, p.command = k, cmd.ID
	if cmd.Stdin != nil {
		go func() {
			// As with a pipe, the command sees a failure to read its input as the
			// end of it.
			_, _ = io.Copy(frameWriter{k.link, kindData}, cmd.Stdin)
			_ = k.send(kindEnd, nil)
		}()
	}
	go func() {
		p.status, p.err = p.relay(cmd.Stdout, cmd.Stderr)
		k.close()
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.exitTimer != nil {
			p.exitTimer.Stop()
		}
		close(p.done)
	}()
	return p, nil
}

// process is a command that runs in the guest.
type process struct {
	call    *call
	id      uint64
	command int // its Command.ID
	done    chan struct{}
	status  backend.Status
	err     error

	// Once a command is killed, the guest has a limited time to report its exit.
	// That clock stops while the caller's writer is busy, since the delay is then
	// not the guest's fault.
	mu        sync.Mutex
	exitTimer *watchdog     // nil until an exit is expected
	left      time.Duration // what remains of that time
	since     time.Time     // when the clock last started
	writing   bool
	wrote     time.Time // when the last write returned
	afterKill int       // bytes of output since the exit was expected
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
			p.call.payload = nil // the abandoned Write still uses this buffer, so it must not be reused
		} else if !errors.Is(err, backend.ErrNoReader) {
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

// Ended implements backend.Process. The exit status comes after the output on the
// same connection, so a slow writer delays it. In that case Ended asks the guest
// directly, by sending the command signal 0.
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
	p.expectExit() // otherwise a guest could escape a timeout by claiming that the command has ended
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

// beginWrite stops the exit clock while size bytes go to the caller's writer.
// endWrite starts it again.
func (p *process) beginWrite(size int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writing = true
	if p.exitTimer == nil {
		return nil
	}
	p.exitTimer.Stop()
	p.left -= time.Since(p.since)
	p.afterKill += size
	if p.afterKill > maxAfterKill {
		return violation("endless output from a killed command")
	}
	return nil
}

func (p *process) endWrite() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.writing, p.wrote = false, time.Now()
	if p.exitTimer != nil {
		p.since = time.Now()
		p.exitTimer.Reset(p.left)
	}
}

// expectExit starts the clock within which the guest has to report the command's
// exit.
func (p *process) expectExit() {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.done:
		return
	default:
	}
	if p.exitTimer == nil {
		c := p.call.client
		p.exitTimer, p.left, p.since = c.deadline("end a killed command"), c.patience, time.Now()
		if p.writing {
			p.exitTimer.Stop()
		}
	}
}

func (p *process) Wait() (backend.Status, error) {
	<-p.done
	p.call.client.tellDenials(p.command, p.status.Denials)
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
