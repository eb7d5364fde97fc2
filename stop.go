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
	// killPatience is how long the backend may take to report that a killed command is
	// dead. After that, the whole sandbox is closed.
	killPatience = 10 * time.Second
	// stallPatience is how long one Write may block once a timeout or a signal has
	// ended the command.
	stallPatience = 2 * time.Second
	// hurryPatience is how long a writer gets for the rest of the output after a
	// cancel or a Close.
	hurryPatience = 500 * time.Millisecond
	// signalAftermath is how long after a signal a command's exit is attributed to
	// that signal.
	signalAftermath = 10 * time.Second

	// endPoll is the interval between checks of whether processes have exited.
	endPoll = 20 * time.Millisecond
)

// stop ends the command and its descendants, after a timeout, a cancel or too much output.
// Only the first call sends signals, but a later cancel still puts a deadline on the writers.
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

// terminate sends SIGTERM to the command and its descendants. It returns when they
// have all exited, or when grace has passed.
func (p *Process) terminate(grace time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	go func() { // a separate goroutine, because a microVM's guest may never answer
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

// kill sends SIGKILL to the command and its descendants, and waits for the command
// to exit. If the signal fails or has no effect in time, kill closes the session.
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
	<-p.exited // keep the timer running: a hostile guest can acknowledge the signal and ignore it
}

// askToEnd sends sig and then SIGCONT, because a stopped process runs no handler.
func askToEnd(ctx context.Context, send func(syscall.Signal) error, sig syscall.Signal) {
	err := shortage.Persist(ctx, func() error { return send(sig) })
	if err == nil && sigContinue != 0 {
		_ = shortage.Persist(ctx, func() error { return send(sigContinue) })
	}
}

// asksForEnd reports whether sig is one that a terminal or a supervisor sends to end
// a program.
func asksForEnd(sig os.Signal) bool {
	return sig == syscall.SIGINT || sig == syscall.SIGQUIT || sig == syscall.SIGTERM || sig == syscall.SIGHUP
}

// passEnd uses send to forward a signal for which asksForEnd is true.
func (p *Process) passEnd(send func(syscall.Signal) error, sig syscall.Signal) {
	askToEnd(p.session.life, send, sig)
	p.expectEnd(sig)
}

// expectEnd watches whether the command exits soon after sig. If it does, the
// writers get a time limit, so that a blocked one cannot delay the result. A command
// that survives the signal still has all its output delivered.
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

// ended reports whether the command's own process has exited. The backend's Wait may
// tell that much later, because it also waits for the writers.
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

// limitWriters abandons any writer that blocks in one Write for stallPatience.
func (p *Process) limitWriters() {
	for _, o := range p.outlets {
		o.Limit(stallPatience)
	}
}

// hurryWriters gives the writers hurryPatience to take the remaining output. If one
// is abandoned as a result, cause becomes the command's error.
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
