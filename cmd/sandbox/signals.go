package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sandbox/sandbox"
)

// A second SIGINT between minRepeat and maxRepeat after the first is a person
// pressing Ctrl-C again, and kills the command. One that comes sooner is a
// duplicate, forwarded by a wrapper program that received the same Ctrl-C.
const minRepeat, maxRepeat = 200 * time.Millisecond, 3 * time.Second

// endSignals are the signals that ask a program to end.
var endSignals = []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}

// signalAftermath is how long after a signal a command's exit is attributed to that
// signal.
const signalAftermath = 10 * time.Second

// relay forwards signals to the command while it runs. Before and after that, a
// signal cancels whatever this program is doing.
type relay struct {
	listening chan struct{} // closed once the signal handlers are installed
	cancel    context.CancelFunc
	keys      *keyboard // nil unless the caller's terminal has been in raw mode

	mu          sync.Mutex
	command     chan os.Signal // nil unless a command is running
	endCommand  context.CancelFunc
	terminal    *sandbox.Process
	interrupted time.Time      // when the last SIGINT arrived
	askedToEnd  time.Time      // when the last of endSignals arrived
	fatal       syscall.Signal // the signal that caused a cancel, for the exit status
}

func newRelay(ctx context.Context) (context.Context, *relay) {
	r := &relay{listening: make(chan struct{})}
	ctx, r.cancel = context.WithCancel(ctx)
	go r.listen() // each signal.Notify waits for another thread, so overlap them with the set-up
	return ctx, r
}

func (r *relay) listen() {
	signals := make(chan os.Signal, 16)
	// Catch SIGPIPE too. A write to a closed pipe then fails with an error, instead of
	// killing this process before it has cleaned up.
	for _, sig := range slices.Concat(endSignals, []os.Signal{syscall.SIGPIPE}, otherSignals()) {
		if !signal.Ignored(sig) { // as under nohup
			signal.Notify(signals, sig)
		}
	}
	close(r.listening)
	for sig := range signals {
		r.handle(sig.(syscall.Signal))
	}
}

func (r *relay) handle(sig syscall.Signal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	since := time.Since(r.interrupted)
	switch {
	case sig == syscall.SIGPIPE:
	case isResize(sig):
		r.resize()
	case r.command == nil:
		r.fatal = sig
		r.cancel()
		beginShutdown()
	case sig == syscall.SIGINT && since > minRepeat && since < maxRepeat:
		r.fatal = sig
		r.endCommand()
	default:
		if sig == syscall.SIGINT {
			r.interrupted = time.Now()
		}
		if slices.Contains(endSignals, os.Signal(sig)) {
			r.askedToEnd = time.Now()
		}
		select {
		case r.command <- sig:
		default:
		}
	}
}

func (r *relay) resize() {
	if r.terminal != nil {
		_ = r.terminal.Resize(terminalSize()) // the command may just have ended
	}
}

// runFunc is the Run of a Sandbox or of a Session.
type runFunc func(context.Context, sandbox.Cmd) (*sandbox.Result, error)

// during runs a command, and forwards signals to it.
func (r *relay) during(ctx context.Context, run runFunc, cmd sandbox.Cmd) (*sandbox.Result, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	signals := make(chan os.Signal, 16)
	<-r.listening
	r.mu.Lock()
	r.command, r.endCommand, cmd.Signals = signals, cancel, signals
	r.mu.Unlock()
	res, err := run(ctx, cmd)
	r.mu.Lock()
	r.command, r.terminal = nil, nil
	signaled := time.Since(r.askedToEnd) < signalAftermath
	r.mu.Unlock()
	if signaled || ctx.Err() != nil || res != nil && res.Reason == sandbox.TimedOut {
		beginShutdown()
	}
	// These two are not failures of the sandbox. The result's Reason already reports a
	// cancel. EPIPE means that a reader such as head has exited, which the command
	// learns through SIGPIPE as it would outside.
	if res != nil && (ctx.Err() != nil || errors.Is(err, syscall.EPIPE)) {
		err = nil
	}
	return res, err
}

// onTerminal returns a runFunc that puts the caller's terminal in raw mode, and
// keeps the command's terminal at the same size.
func (r *relay) onTerminal(session *sandbox.Session) runFunc {
	return func(ctx context.Context, cmd sandbox.Cmd) (*sandbox.Result, error) {
		if cmd.Stdin != nil && isTerminal(os.Stdin) {
			keys := newKeyboard(os.Stdin)
			restore, err := rawMode(os.Stdin)
			if err != nil {
				return nil, err
			}
			defer restore()
			r.keys, cmd.Stdin = keys, keys
		}
		process, err := session.Start(ctx, cmd)
		if err != nil {
			return nil, err
		}
		r.mu.Lock()
		r.terminal = process
		r.resize() // in case the size changed while the command was starting
		r.mu.Unlock()
		return process.Wait()
	}
}

// status is the exit status after a cancel.
func (r *relay) status() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.fatal == 0 {
		return exitFailed
	}
	return 128 + int(r.fatal)
}
