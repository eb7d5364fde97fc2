package conformance

import (
	"context"
	"errors"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func (f *fixture) timeout(t *testing.T) {
	s := f.session
	testbox.Output(t, s, `sleep 300 & echo $! >earlier.pid`)
	// The daemon is an orphan. Where the backend can follow it, it also leaves the
	// command's process group.
	daemon := `sh -c 'echo $$ >daemon.pid; exec sleep 300'`
	if !f.ProcessGroupsOnly {
		daemon = "setsid " + daemon
	}
	cmd := sandbox.Shell(`(` + daemon + ` &); echo partial; sleep 300`)
	var res *sandbox.Result
	// The timeout doubles until it is long enough for the daemon to start.
	for cmd.Timeout = 200 * time.Millisecond; res == nil || testbox.Script(t, s, `test -s daemon.pid`).ExitCode != 0; cmd.Timeout *= 2 {
		res = testbox.Run(t, s, cmd)
	}
	testbox.WantEnd(t, res, sandbox.TimedOut, 137)
	if string(res.Stdout) != "partial\n" {
		t.Errorf("output %q", res.Stdout)
	}
	testbox.Eventually(t, "the command's daemon is dead", func() bool { return !f.alive(t, "daemon.pid") })
	if !f.alive(t, "earlier.pid") {
		t.Error("the timeout killed an earlier command's child")
	}
}

func (f *fixture) grace(t *testing.T) {
	s := f.session
	for _, c := range []struct {
		trap  string
		grace time.Duration
		line  string
		code  int
	}{{"echo bye; exit 0", testbox.Patience, "bye", 143}, {"", 50 * time.Millisecond, "", 137}} {
		ctx, cancel := context.WithCancel(t.Context())
		cmd := sandbox.Shell(`trap '` + c.trap + `' TERM; sleep 300 & echo ready; wait`)
		cmd.Grace = c.grace
		p, next := testbox.StartReady(ctx, t, s, cmd)
		cancel()
		if line := next(); line != c.line {
			t.Errorf("line %q, want %q", line, c.line)
		}
		res, _ := p.Wait()
		testbox.WantEnd(t, res, sandbox.Canceled, c.code)
	}
}

// TERM kills the outer shell at once. Its child must still get the grace period.
func (f *fixture) graceForChildren(t *testing.T) {
	testenv.Slow(t)
	s := f.session
	ctx, cancel := context.WithCancel(t.Context())
	cmd := sandbox.Shell(`sh -c 'trap "sleep 1; touch tidy; exit" TERM; (echo ready; exec sleep 300) & wait'; true`)
	cmd.Grace = testbox.Patience
	p, _ := testbox.StartReady(ctx, t, s, cmd)
	cancel()
	_, _ = p.Wait()
	testbox.Output(t, s, `rm tidy`)
}

func (f *fixture) cancel(t *testing.T) {
	s := f.session
	ctx, cancel := context.WithCancel(t.Context())
	p, _ := testbox.StartReady(ctx, t, s, sandbox.Shell(`echo so far >&2; echo ready; sleep 300`))
	cancel()
	res, err := p.Wait()
	if !errors.Is(err, context.Canceled) || res == nil || string(res.Stderr) != "so far\n" {
		t.Fatalf("got %+v, %v", res, err)
	}
	testbox.WantEnd(t, res, sandbox.Canceled, 137)
	if res, err := s.Run(ctx, sandbox.Shell(`touch ran`)); res != nil || !errors.Is(err, context.Canceled) {
		t.Errorf("with an ended context: %v, %v", res, err)
	}
	testbox.WantRefused(t, s, `test -e ran`)
}

func (f *fixture) signal(t *testing.T) {
	s := f.session
	p, next := testbox.StartReady(t.Context(), t, s, sandbox.Shell(`trap 'echo bye; exit 7' TERM; sleep 60 & echo ready; wait`))
	if err := p.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if line := next(); line != "bye" {
		t.Errorf("line %q", line)
	}
	res, _ := p.Wait()
	testbox.WantEnd(t, res, sandbox.Exited, 7)
	if err := p.Signal(os.Kill); !errors.Is(err, os.ErrProcessDone) {
		t.Errorf("signal after the end: %v", err)
	}
}

func (f *fixture) kill(t *testing.T) {
	s := f.session
	testbox.Output(t, s, `sleep 300 & echo $! >spared.pid`)
	for rest, exits := range map[string]bool{"wait": false, "exit 0": true} {
		p, _ := testbox.StartReady(t.Context(), t, s, sandbox.Shell(`sleep 300 & echo $! >child.pid; echo ready; `+rest))
		if exits {
			<-p.Done()
		}
		select {
		case <-p.Done():
			if !exits {
				t.Error("a running command is done")
			}
		default:
		}
		if !f.alive(t, "child.pid") {
			t.Fatalf("%s: the child died by itself", rest)
		}
		if err := p.Kill(); err != nil {
			t.Fatalf("%s: %v", rest, err)
		}
		<-p.Done()
		res, err := p.Wait()
		if err != nil {
			t.Fatalf("%s: %v", rest, err)
		}
		if exits {
			testbox.WantEnd(t, res, sandbox.Exited, 0)
		} else {
			testbox.WantEnd(t, res, sandbox.Signaled, 137)
		}
		testbox.Eventually(t, "the child is dead", func() bool { return !f.alive(t, "child.pid") })
		if err := p.Kill(); err != nil {
			t.Errorf("%s: with nothing left: %v", rest, err)
		}
	}
	if !f.alive(t, "spared.pid") {
		t.Error("Kill ended another command's child")
	}
}

func (f *fixture) signalChannel(t *testing.T) {
	s := f.session
	signals := make(chan os.Signal)
	// The outer shell runs its trap only once the inner one has ended.
	cmd := sandbox.Shell(`trap 'echo outer' USR1; trap 'exit 7' TERM; sh -c 'echo ready; exec sleep 600'; echo "$?"`)
	cmd.Signals = signals
	p, next := testbox.StartReady(t.Context(), t, s, cmd)
	signals <- sigUSR1
	signals <- syscall.SIGTERM
	if line := next(); line != "outer" {
		t.Errorf("line %q", line)
	}
	res, _ := p.Wait()
	testbox.WantEnd(t, res, sandbox.Exited, 7)
}

func (f *fixture) closeCancels(t *testing.T) {
	s := testbox.Open(t, f.sandbox)
	p, _ := testbox.StartReady(t.Context(), t, s, sandbox.Shell(`echo ready; sleep 300`))
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	res, err := p.Wait()
	if !errors.Is(err, sandbox.ErrClosed) {
		t.Errorf("wait: %v", err)
	}
	testbox.WantEnd(t, res, sandbox.Canceled, 137)
	if _, err := s.Run(t.Context(), sandbox.Command("true")); !errors.Is(err, sandbox.ErrClosed) {
		t.Errorf("run: %v", err)
	}
	if _, err := s.ReadFile(t.Context(), "hello.txt"); !errors.Is(err, sandbox.ErrClosed) {
		t.Errorf("read: %v", err)
	}
}
