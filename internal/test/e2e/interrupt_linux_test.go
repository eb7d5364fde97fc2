package sandbox_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// returns gives the error of a call, and fails the test if the call hangs.
func returns(t *testing.T, call func() error) error {
	t.Helper()
	result := make(chan error, 1)
	go func() { result <- call() }()
	select {
	case err := <-result:
		return err
	case <-time.After(patience):
		t.Fatal("the call hangs")
		return nil
	}
}

// blockedWriter returns a writer that blocks until the test ends, and a channel
// that is closed once it does. It checks that nobody reuses the bytes meanwhile.
func blockedWriter(t *testing.T) (io.Writer, <-chan struct{}) {
	entered, release := make(chan struct{}), make(chan struct{})
	var given, copied []byte
	t.Cleanup(func() {
		select {
		case <-entered:
			if !bytes.Equal(given, copied) {
				t.Error("the bytes of a Write changed while it ran")
			}
		default:
		}
		close(release)
	})
	enter := sync.OnceFunc(func() { close(entered) })
	return writerFunc(func(p []byte) (int, error) {
		select {
		case <-entered:
		default:
			given, copied = p, bytes.Clone(p)
		}
		enter()
		<-release
		return len(p), nil
	}), entered
}

func awaitClosed(t *testing.T, c <-chan struct{}) {
	t.Helper()
	_ = returns(t, func() error {
		<-c
		return nil
	})
}

// together runs subtests that mostly wait, all at once.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, test) })
	}
	all.Wait()
}

func inTurn(t *testing.T, tests map[string]func(*testing.T)) {
	for name, test := range tests {
		t.Run(name, test)
	}
}

func conformInterruptions(t *testing.T, sb *sandbox.Sandbox) {
	s := openSession(t, sb)
	run := together
	if sb.Report().Layer(sandbox.MicroVM).Enforced {
		run = inTurn // an emulated guest cannot serve a crowd in time
	}
	const flood, brief = `echo kept >&2; exec yes`, `echo kept >&2; echo hi`
	blocked := func(c blockedCase) func(*testing.T) { return func(t *testing.T) { c.check(t, s) } }
	run(t, map[string]func(*testing.T){
		"stopped at a cancel":                 func(t *testing.T) { conformStopped(t, s, 0) },
		"stopped at a TERM":                   func(t *testing.T) { conformStopped(t, s, syscall.SIGTERM) },
		"stopped at a HUP":                    func(t *testing.T) { conformStopped(t, s, syscall.SIGHUP) },
		"stopped at an INT":                   func(t *testing.T) { conformStopped(t, s, syscall.SIGINT) },
		"blocked until the close":             func(t *testing.T) { conformBlockedUntilClose(t, sb) },
		"blocked until a cancel":              blocked(blockedCase{script: flood, reason: sandbox.Canceled}),
		"blocked until a cancel with a grace": blocked(blockedCase{script: flood, reason: sandbox.Canceled, grace: time.Hour}),
		"blocked until a cancel after exit":   blocked(blockedCase{script: brief, reason: sandbox.Canceled}),
		"blocked until a TERM":                blocked(blockedCase{script: flood, reason: sandbox.Signaled, signal: syscall.SIGTERM}),
		"blocked until a HUP after exit":      blocked(blockedCase{script: brief, reason: sandbox.Signaled, signal: syscall.SIGHUP}),
	})
	// These need their commands to get going within the timeout, so they run apart
	// from the crowd, and a slow machine gets longer.
	timeout := max(500*time.Millisecond, 10*runScript(t, s, `sleep .01; sh -c true; true`).Usage.WallTime)
	run(t, map[string]func(*testing.T){
		"slow writer":               func(t *testing.T) { conformSlowWriter(t, s, timeout) },
		"stopped at the timeout":    func(t *testing.T) { conformStoppedAtTimeout(t, s, timeout) },
		"blocked until the timeout": blocked(blockedCase{script: flood, reason: sandbox.TimedOut, timeout: 2 * timeout}),
	})
	wantOutput(t, s, "alive", `echo alive`)
}

// blockedCase is a command whose Stdout blocks, with what should end it.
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
	out, blocked := blockedWriter(t)
	signals := make(chan os.Signal, 1)
	cmd := sandbox.Shell(c.script)
	cmd.Stdin, cmd.Stdout, cmd.Grace, cmd.Timeout, cmd.Signals = idle, out, c.grace, c.timeout, signals
	p, err := s.Start(ctx, cmd)
	if err != nil {
		t.Fatal(err)
	}
	awaitClosed(t, blocked)
	if !strings.Contains(c.script, "yes") {
		eventually(t, "the command has exited", func() bool { return p.Signal(syscall.Signal(0)) != nil })
	}
	var want error
	if c.signal != 0 {
		signals <- c.signal
	} else if c.timeout == 0 {
		want = context.Canceled
		cancel()
	}
	res, err := waitFor(t, p)
	if !errors.Is(err, want) || res.Reason != c.reason || res.ExitCode <= 128 || string(res.Stderr) != "kept\n" {
		t.Errorf("got %+v, %v", res, err)
	}
}

func waitFor(t *testing.T, p *sandbox.Process) (res *sandbox.Result, err error) {
	t.Helper()
	err = returns(t, func() (err error) {
		res, err = p.Wait()
		return err
	})
	return res, err
}

func conformBlockedUntilClose(t *testing.T, sb *sandbox.Sandbox) {
	s, err := sb.Open(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var running []*sandbox.Process
	for _, script := range []string{`exec yes >&2`, `echo hi >&2`} {
		cmd := sandbox.Shell(script)
		out, blocked := blockedWriter(t)
		cmd.Stderr = out
		p, err := s.Start(t.Context(), cmd)
		if err != nil {
			t.Fatal(err)
		}
		awaitClosed(t, blocked)
		running = append(running, p)
	}
	if err := returns(t, s.Close); err != nil {
		t.Error(err)
	}
	for _, p := range running {
		if res, err := waitFor(t, p); !errors.Is(err, sandbox.ErrClosed) || res.Reason != sandbox.Canceled || res.ExitCode == 0 {
			t.Errorf("got %+v, %v", res, err)
		}
	}
}

func conformSlowWriter(t *testing.T, s *sandbox.Session, timeout time.Duration) {
	var got []byte
	cmd := sandbox.Shell(`echo hi; sleep .05; echo there`)
	cmd.Timeout, cmd.Stdout = timeout, writerFunc(func(p []byte) (int, error) {
		if got == nil {
			time.Sleep(timeout + 2*time.Second)
		}
		got = append(got, p...)
		return len(p), nil
	})
	wantEnd(t, runCmd(t, s, cmd), sandbox.Exited, 0)
	if string(got) != "hi\nthere\n" {
		t.Errorf("output %q", got)
	}
}

// stoppedPair is a stopped shell with a stopped child. Each has a handler.
const stoppedPair = `trap 'echo outer; exit 7' TERM HUP INT
sh -c 'trap "echo inner; exit" TERM HUP INT; kill -STOP $PPID; echo ready; kill -STOP $$; sleep 300'; sleep 300`

// conformStopped passes sig on, or cancels if it is 0.
func conformStopped(t *testing.T, s *sandbox.Session, sig syscall.Signal) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	signals := make(chan os.Signal, 1)
	cmd := sandbox.Shell(stoppedPair)
	cmd.Grace, cmd.Signals = time.Hour, signals
	p, next := startReady(ctx, t, s, cmd)
	time.Sleep(100 * time.Millisecond) // for the child to stop too
	if sig == 0 {
		cancel()
	} else {
		signals <- sig
	}
	res, _ := waitFor(t, p)
	if lines := next() + " " + next(); lines != "inner outer" || res.ExitCode != 7 {
		t.Errorf("exit %d after %q", res.ExitCode, lines)
	}
}

func conformStoppedAtTimeout(t *testing.T, s *sandbox.Session, timeout time.Duration) {
	cmd := sandbox.Shell(stoppedPair)
	cmd.Timeout, cmd.Grace = 2*timeout, 20*timeout
	res := runCmd(t, s, cmd)
	if wantEnd(t, res, sandbox.TimedOut, 7); string(res.Stdout) != "ready\ninner\nouter\n" {
		t.Errorf("output %q", res.Stdout)
	}
}

func TestSandboxCloseEndsABlockedRun(t *testing.T) {
	sb := newSandbox(t)
	out, blocked := blockedWriter(t)
	go func() {
		<-blocked
		_ = sb.Close()
	}()
	err := returns(t, func() error {
		_, err := sb.Run(t.Context(), sandbox.Cmd{Args: []string{"yes"}, Stdout: out})
		return err
	})
	if !errors.Is(err, sandbox.ErrClosed) {
		t.Errorf("got %v", err)
	}
}

func TestWrapEndsWhileNobodyReads(t *testing.T) {
	tests := map[string]func(*testing.T){}
	for name, end := range map[string]func(*sandbox.Sandbox, *exec.Cmd) error{
		"TERM":  func(_ *sandbox.Sandbox, cmd *exec.Cmd) error { return cmd.Process.Signal(syscall.SIGTERM) },
		"INT":   func(_ *sandbox.Sandbox, cmd *exec.Cmd) error { return cmd.Process.Signal(syscall.SIGINT) },
		"Close": func(sb *sandbox.Sandbox, _ *exec.Cmd) error { return sb.Close() },
	} {
		tests[name] = func(t *testing.T) {
			sb := newSandbox(t)
			u := execUse{T: t, wrap: sb.Wrap}
			cmd := u.sh(`exec yes`)
			u.await(cmd)
			time.Sleep(100 * time.Millisecond) // for the pipes to fill
			u.must(returns(t, func() error { return end(sb, cmd) }))
			if err := returns(t, cmd.Wait); err == nil || !strings.HasPrefix(err.Error(), "signal: ") {
				t.Errorf("got %v", err)
			}
		}
	}
	tests["stopped"] = func(t *testing.T) {
		u := execUse{T: t, wrap: newSandbox(t).Wrap}
		cmd := u.sh(`trap 'exit 7' TERM; sh -c 'kill -STOP $PPID; echo ready'; sleep 300`)
		u.await(cmd)
		u.must(cmd.Process.Signal(syscall.SIGTERM))
		if err := returns(t, cmd.Wait); cmd.ProcessState.ExitCode() != 7 {
			t.Errorf("got %v", err)
		}
	}
	together(t, tests)
}

// eachLocalBackend gives a test the backends whose workspace is a host directory.
func eachLocalBackend(t *testing.T, test func(*testing.T, *sandbox.Sandbox)) {
	t.Run("native", func(t *testing.T) { test(t, newSandbox(t, sandbox.WithWorkspace(makeTree(t, nil)))) })
	t.Run("unconfined", func(t *testing.T) { test(t, newUnconfined(t)) })
	t.Run("guest protocol", func(t *testing.T) {
		sb, _ := newOverProtocol(t)
		test(t, sb)
	})
}

func TestLongCopyIsInterrupted(t *testing.T) {
	const size = 1 << 30
	src := makeTree(t, map[string]string{"long": ""}) + "/long"
	if err := os.Truncate(src, size); err != nil {
		t.Fatal(err)
	}
	eachLocalBackend(t, func(t *testing.T, sb *sandbox.Sandbox) {
		for i, want := range []error{context.Canceled, sandbox.ErrClosed} {
			s := openSession(t, sb)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			dst := fmt.Sprint(s.Workdir(), "/copy", i)
			copied := func() int64 {
				var info unix.Stat_t
				_ = unix.Stat(dst, &info)
				return info.Size
			}
			result := make(chan error)
			go func() { result <- s.CopyIn(ctx, src, dst) }()
			eventually(t, "the copy has begun", func() bool { return copied() > 0 })
			if i == 0 {
				cancel()
			} else {
				_ = s.Close()
			}
			if err := <-result; !errors.Is(err, want) || copied() == size {
				t.Errorf("after %d bytes: %v, want %v", copied(), err, want)
			}
			_ = os.Remove(dst)
		}
	})
}

func TestFileCallsObeyAnEndedContext(t *testing.T) {
	eachLocalBackend(t, func(t *testing.T, sb *sandbox.Sandbox) {
		s := openSession(t, sb)
		output(t, s, `echo old >f`)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for name, call := range fileCalls(s, makeTree(t, nil)) {
			if err := call(ctx); !errors.Is(err, context.Canceled) {
				t.Errorf("%s: %v", name, err)
			}
		}
		wantOutput(t, s, "old", `cat f`)
	})
}

// fileCalls returns one call of each kind, on a file named f.
func fileCalls(s *sandbox.Session, src string) map[string]func(context.Context) error {
	return map[string]func(context.Context) error{
		"WriteFile": func(ctx context.Context) error { return s.WriteFile(ctx, "f", []byte("new"), 0o644) },
		"CopyIn":    func(ctx context.Context) error { return s.CopyIn(ctx, src, "copy") },
		"ReadFile": func(ctx context.Context) error {
			_, err := s.ReadFile(ctx, "f")
			return err
		},
		"Stat": func(ctx context.Context) error {
			_, err := s.Stat(ctx, "f")
			return err
		},
		"ReadDir": func(ctx context.Context) error {
			entries, err := s.ReadDir(ctx, ".")
			for _, entry := range entries {
				if info, _ := entry.Info(); info.ModTime().IsZero() {
					return fmt.Errorf("%s is listed without its details", entry.Name())
				}
			}
			return err
		},
	}
}

func TestCopyInDoesNotWaitForAFIFO(t *testing.T) {
	testenv.Heavy(t)
	s := openSession(t, newSandbox(t))
	for _, name := range []string{"file", "dir"} {
		top := makeTree(t, map[string]string{"src/file": "x", "src/dir/": ""})
		swapped, fifo := top+"/src/"+name, top+"/fifo"
		if err := unix.Mkfifo(fifo, 0o644); err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		var swapper sync.WaitGroup
		swapper.Go(func() {
			for ctx.Err() == nil {
				_ = unix.Renameat2(unix.AT_FDCWD, swapped, unix.AT_FDCWD, fifo, unix.RENAME_EXCHANGE)
			}
		})
		_ = returns(t, func() error {
			for range 100 {
				_ = s.CopyIn(ctx, top+"/src", "copy") // it fails whenever it meets the FIFO
				_ = s.CopyIn(ctx, swapped, "copy/"+name)
			}
			return nil
		})
		cancel()
		swapper.Wait()
	}
}

func TestCloseEndsADial(t *testing.T) {
	// A listener with a full backlog leaves further connections unanswered.
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fd)
	if err := errors.Join(unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}), unix.Listen(fd, 0)); err != nil {
		t.Fatal(err)
	}
	bound, _ := unix.Getsockname(fd)
	address := fmt.Sprint("127.0.0.1:", bound.(*unix.SockaddrInet4).Port)
	for _, sb := range []*sandbox.Sandbox{newSandbox(t, sandbox.WithHostNetwork()), newUnconfined(t)} {
		s := openSession(t, sb)
		time.AfterFunc(300*time.Millisecond, func() { _ = s.Close() })
		err := returns(t, func() error {
			for {
				conn, err := s.Dial(t.Context(), "tcp", address)
				if err != nil {
					return err
				}
				defer conn.Close()
			}
		})
		if !errors.Is(err, sandbox.ErrClosed) {
			t.Errorf("got %v", err)
		}
	}
}
