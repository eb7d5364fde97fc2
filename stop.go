package sandbox

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/sys/shortage"
)

const (
	// killPatience is how long a killed command may take to be reported dead before
	// its whole sandbox is closed instead.
	killPatience = 10 * time.Second
	// stallPatience is how long one Write may block once a timeout or a signal has
	// ended the command.
	stallPatience = 2 * time.Second
	// hurryPatience is how long a writer gets for the rest of the output after a
	// cancel or a Close.
	hurryPatience = 500 * time.Millisecond
	// signalAftermath is how long after a signal a command's end is put down to it.
	signalAftermath = 10 * time.Second

	endPoll = 20 * time.Millisecond
)

// stop ends the command's tree.
func (p *Process) stop(why Reason, grace time.Duration) {
	if why == TimedOut && p.ended() {
		return // it exited in time, and only its writer is slow
	}
	p.mu.Lock()
	first := p.stopped == "" && !p.finished
	if first {
		p.stopped = why
		p.stopping.Add(1)
		defer p.stopping.Done()
	}
	p.mu.Unlock()
	if first && grace > 0 {
		p.terminate(grace)
	}
	if why == Canceled {
		p.hurryWriters(p.ctx.Err())
	} else if first {
		p.limitWriters()
	}
	if first {
		p.kill()
	}
}

// terminate sends TERM, and returns when the whole tree has gone or grace is over.
func (p *Process) terminate(grace time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	go func() { // the backend may never answer
		defer cancel()
		askToEnd(ctx, p.proc.SignalTree, syscall.SIGTERM)
		p.awaitEnd(ctx)
		anyLeft := func() error { return p.proc.SignalTree(0) }
		for ctx.Err() == nil && shortage.Persist(ctx, anyLeft) == nil {
			time.Sleep(endPoll)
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
	err := shortage.Persist(p.session.life, func() error { return p.proc.SignalTree(syscall.SIGKILL) })
	if err != nil && !errors.Is(err, os.ErrProcessDone) {
		_ = p.session.Close()
	}
	answered.Store(true)
	<-p.exited // a guest can answer and do nothing
}

// askToEnd sends sig and then CONT, since a stopped process runs no handler.
func askToEnd(ctx context.Context, send func(syscall.Signal) error, sig syscall.Signal) {
	err := shortage.Persist(ctx, func() error { return send(sig) })
	if err == nil && sigContinue != 0 {
		_ = shortage.Persist(ctx, func() error { return send(sigContinue) })
	}
}

// asksForEnd reports whether sig is how a terminal or a supervisor ends a program.
func asksForEnd(sig os.Signal) bool {
	return sig == syscall.SIGINT || sig == syscall.SIGQUIT || sig == syscall.SIGTERM || sig == syscall.SIGHUP
}

// passEnd passes on a signal that asks for an end, through send.
func (p *Process) passEnd(send func(syscall.Signal) error, sig syscall.Signal) {
	askToEnd(p.session.life, send, sig)
	p.expectEnd(sig)
}

// expectEnd keeps a blocked writer from holding up a command that sig ends. One
// that survives the signal keeps its claim to have all its output delivered.
func (p *Process) expectEnd(sig syscall.Signal) {
	if len(p.outlets) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), signalAftermath)
	p.mu.Lock()
	if p.stopExpecting != nil {
		p.stopExpecting()
	}
	p.signaled, p.stopExpecting = sig, cancel
	p.mu.Unlock()
	go func() {
		defer cancel()
		if p.awaitEnd(ctx) {
			p.limitWriters()
		}
	}()
}

// ended reports whether the command's own process has exited, which a slow writer
// can keep the backend's Wait from telling.
func (p *Process) ended() bool {
	select {
	case <-p.exited:
		return true
	default:
		return p.proc.Ended()
	}
}

// awaitEnd reports whether the command ended before ctx did.
func (p *Process) awaitEnd(ctx context.Context) bool {
	for !p.ended() {
		select {
		case <-ctx.Done():
			return false
		case <-p.exited:
		case <-time.After(endPoll):
		}
	}
	return true
}

func (p *Process) limitWriters() {
	for _, o := range p.outlets {
		o.Limit(stallPatience)
	}
}

// hurryWriters makes cause the command's error if a writer is then abandoned.
func (p *Process) hurryWriters(cause error) {
	p.mu.Lock()
	if p.hurriedBy == nil {
		p.hurriedBy = cause
	}
	p.mu.Unlock()
	for _, o := range p.outlets {
		o.Hurry(hurryPatience)
	}
}
