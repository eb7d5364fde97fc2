package conformance

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// interruptions checks that a command can be ended while it is stopped, or while
// the caller's writer blocks.
func (f *fixture) interruptions(t *testing.T) {
	testenv.Slow(t)
	sb := f.sandbox
	s := testbox.Open(t, sb)
	run := testbox.Together
	if f.VirtualMachine {
		run = inTurn // an emulated guest is too slow to run them all at once
	}
	const flood, brief = `echo kept >&2; exec yes`, `echo kept >&2; echo hi`
	blocked := func(c blockedCase) func(*testing.T) { return func(t *testing.T) { c.check(t, s) } }
	run(t, map[string]func(*testing.T){
		"stopped at a cancel":                 func(t *testing.T) { stopped(t, s, 0) },
		"stopped at a TERM":                   func(t *testing.T) { stopped(t, s, syscall.SIGTERM) },
		"stopped at a HUP":                    func(t *testing.T) { stopped(t, s, syscall.SIGHUP) },
		"stopped at an INT":                   func(t *testing.T) { stopped(t, s, syscall.SIGINT) },
		"blocked until the close":             func(t *testing.T) { blockedUntilClose(t, sb) },
		"blocked until a cancel":              blocked(blockedCase{script: flood, reason: sandbox.Canceled}),
		"blocked until a cancel with a grace": blocked(blockedCase{script: flood, reason: sandbox.Canceled, grace: time.Hour}),
		"blocked until a cancel after exit":   blocked(blockedCase{script: brief, reason: sandbox.Canceled}),
		"blocked until a TERM":                blocked(blockedCase{script: flood, reason: sandbox.Signaled, signal: syscall.SIGTERM}),
		"blocked until a HUP after exit":      blocked(blockedCase{script: brief, reason: sandbox.Signaled, signal: syscall.SIGHUP}),
	})
	// The next commands must start before their timeout expires. So they run after
	// the others, with a timeout that grows with this machine's slowness.
	timeout := max(500*time.Millisecond, 10*testbox.Script(t, s, `sleep .01; sh -c true; true`).Usage.WallTime)
	run(t, map[string]func(*testing.T){
		"slow writer":               func(t *testing.T) { slowWriter(t, s, timeout) },
		"stopped at the timeout":    func(t *testing.T) { stoppedAtTimeout(t, s, timeout) },
		"blocked until the timeout": blocked(blockedCase{script: flood, reason: sandbox.TimedOut, timeout: 2 * timeout}),
	})
	testbox.WantOutput(t, s, "alive", `echo alive`)
}

func inTurn(t *testing.T, tests map[string]func(*testing.T)) {
	for name, test := range tests {
		t.Run(name, test)
	}
}

// blockedCase is a command whose Stdout blocks, and the event that should end it:
// a signal, a timeout, or else a cancel.
type blockedCase struct {
	script         string
	grace, timeout time.Duration
	signal         syscall.Signal
	reason         sandbox.Reason
}

func (c blockedCase) check(t *testing.T, s *sandbox.Session) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	idle, w := io.Pipe()
	defer w.Close()
	out, blocked := testbox.BlockedWriter(t)
	signals := make(chan os.Signal, 1)
	cmd := sandbox.Shell(c.script)
	cmd.Stdin, cmd.Stdout, cmd.Grace, cmd.Timeout, cmd.Signals = idle, out, c.grace, c.timeout, signals
	p, err := s.Start(ctx, cmd)
	if err != nil {
		t.Fatal(err)
	}
	testbox.AwaitClosed(t, blocked)
	if !strings.Contains(c.script, "yes") {
		testbox.Eventually(t, "the command has exited", func() bool { return p.Signal(syscall.Signal(0)) != nil })
	}
	var want error
	if c.signal != 0 {
		signals <- c.signal
	} else if c.timeout == 0 {
		want = context.Canceled
		cancel()
	}
	res, err := testbox.Wait(t, p)
	if !errors.Is(err, want) || res.Reason != c.reason || res.ExitCode <= 128 || string(res.Stderr) != "kept\n" {
		t.Errorf("got %+v, %v", res, err)
	}
}

func blockedUntilClose(t *testing.T, sb *sandbox.Sandbox) {
	s, err := sb.Open(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var running []*sandbox.Process
	for _, script := range []string{`exec yes >&2`, `echo hi >&2`} {
		cmd := sandbox.Shell(script)
		out, blocked := testbox.BlockedWriter(t)
		cmd.Stderr = out
		p, err := s.Start(t.Context(), cmd)
		if err != nil {
			t.Fatal(err)
		}
		testbox.AwaitClosed(t, blocked)
		running = append(running, p)
	}
	if err := testbox.Returns(t, s.Close); err != nil {
		t.Error(err)
	}
	for _, p := range running {
		if res, err := testbox.Wait(t, p); !errors.Is(err, sandbox.ErrClosed) || res.Reason != sandbox.Canceled || res.ExitCode == 0 {
			t.Errorf("got %+v, %v", res, err)
		}
	}
}

func slowWriter(t *testing.T, s *sandbox.Session, timeout time.Duration) {
	var got []byte
	cmd := sandbox.Shell(`echo hi; sleep .05; echo there`)
	cmd.Timeout, cmd.Stdout = timeout, testbox.WriterFunc(func(p []byte) (int, error) {
		if got == nil {
			time.Sleep(timeout + 2*time.Second)
		}
		got = append(got, p...)
		return len(p), nil
	})
	testbox.WantEnd(t, testbox.Run(t, s, cmd), sandbox.Exited, 0)
	if string(got) != "hi\nthere\n" {
		t.Errorf("output %q", got)
	}
}

// stoppedPair is a shell and its child, both stopped by SIGSTOP. Each prints a
// line when a signal reaches it.
const stoppedPair = `trap 'echo outer; exit 7' TERM HUP INT
sh -c 'trap "echo inner; exit" TERM HUP INT; kill -STOP $PPID; echo ready; kill -STOP $$; sleep 300'; sleep 300`

// stopped sends sig to a stopped command, or cancels its context if sig is 0.
func stopped(t *testing.T, s *sandbox.Session, sig syscall.Signal) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	signals := make(chan os.Signal, 1)
	cmd := sandbox.Shell(stoppedPair)
	cmd.Grace, cmd.Signals = time.Hour, signals
	p, next := testbox.StartReady(ctx, t, s, cmd)
	time.Sleep(100 * time.Millisecond) // for the child to stop too
	if sig == 0 {
		cancel()
	} else {
		signals <- sig
	}
	res, _ := testbox.Wait(t, p)
	if lines := next() + " " + next(); lines != "inner outer" || res.ExitCode != 7 {
		t.Errorf("exit %d after %q", res.ExitCode, lines)
	}
}

func stoppedAtTimeout(t *testing.T, s *sandbox.Session, timeout time.Duration) {
	cmd := sandbox.Shell(stoppedPair)
	cmd.Timeout, cmd.Grace = 2*timeout, 20*timeout
	res := testbox.Run(t, s, cmd)
	testbox.WantEnd(t, res, sandbox.TimedOut, 7)
	if string(res.Stdout) != "ready\ninner\nouter\n" {
		t.Errorf("output %q", res.Stdout)
	}
}
