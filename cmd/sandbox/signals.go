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

// A second interrupt this long after the first is a person's. One that comes
// sooner is a wrapper's copy of the first.
const minRepeat, maxRepeat = 200 * time.Millisecond, 3 * time.Second

// endSignals ask for the end of a program.
var endSignals = []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}

// signalAftermath is how long after a signal a command's end is put down to it.
const signalAftermath = 10 * time.Second

// relay passes signals to the command while it runs. At other times one that
// asks for an end cancels the work in hand.
type relay struct {
	listening chan struct{} // closed once no signal can end this process unhandled
	cancel    context.CancelFunc

	mu          sync.Mutex
	command     chan os.Signal // nil unless a command is running
	endCommand  context.CancelFunc
	terminal    *sandbox.Process
	interrupted time.Time      // by the last INT
	askedToEnd  time.Time      // by the last INT, QUIT, TERM or HUP
	fatal       syscall.Signal // the one that cancelled something
}

func newRelay(ctx context.Context) (context.Context, *relay) {
	r := &relay{listening: make(chan struct{})}
	ctx, r.cancel = context.WithCancel(ctx)
	go r.listen() // each signal costs a switch of threads, which the set-up need not wait for
	return ctx, r
}

func (r *relay) listen() {
	signals := make(chan os.Signal, 16)
	// With SIGPIPE caught, a closed pipe fails a write and does not skip the clean-up.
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
		losePatience()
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

// during runs a command with signals passed on.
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
		losePatience()
	}
	// The result tells of a cancel. A reader that has gone, as head does, is the
	// command's to die of.
	if res != nil && (ctx.Err() != nil || errors.Is(err, syscall.EPIPE)) {
		err = nil
	}
	return res, err
}

// onTerminal is Session.Run for a command whose terminal follows the caller's.
func (r *relay) onTerminal(session *sandbox.Session) runFunc {
	return func(ctx context.Context, cmd sandbox.Cmd) (*sandbox.Result, error) {
		if cmd.Stdin != nil && isTerminal(os.Stdin) {
			restore, err := rawMode(os.Stdin)
			if err != nil {
				return nil, err
			}
			defer restore()
		}
		process, err := session.Start(ctx, cmd)
		if err != nil {
			return nil, err
		}
		r.mu.Lock()
		r.terminal = process
		r.resize() // for a change during the start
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
