package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// sessionCalls returns one call of each of a session's methods, by name. The
// commands that it runs check that seccomp still reports their refused system calls.
// The session's sandbox needs withSelf.
func sessionCalls(s *sandbox.Session, src, address string) map[string]func(context.Context) error {
	calls := testbox.FileCalls(s, src)
	calls["Dial"] = func(ctx context.Context) error {
		conn, err := s.Dial(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	}
	for name, tty := range map[string]*sandbox.TTY{"Run": nil, "Run on a terminal": {}} {
		calls[name] = func(ctx context.Context) error {
			cmd := role("be refused")
			cmd.Stdin, cmd.TTY = strings.NewReader(""), tty
			res, err := s.Run(ctx, cmd)
			if err == nil && (res.ExitCode != 0 || len(res.Denials) != 1) {
				return fmt.Errorf("not supervised: %s%s", res.Stdout, res.Stderr)
			}
			return err
		}
	}
	return calls
}

// shortageRig is a session, together with one call of each of its methods.
type shortageRig struct {
	*sandbox.Session
	calls map[string]func(context.Context) error
}

func newShortageRig(sb *sandbox.Sandbox, src string, l net.Listener) (shortageRig, error) {
	s, err := sb.Open(context.Background())
	if err != nil {
		return shortageRig{}, err
	}
	return shortageRig{s, sessionCalls(s, src, l.Addr().String())}, s.WriteFile(context.Background(), "f", nil, 0o644)
}

// check makes each call with 0, 1, 2 and more free descriptors, until the call
// succeeds. After each attempt it repeats the call with no shortage, to show that
// the session still works.
func (r shortageRig) check(leave func(free int) (release func())) error {
	for name, call := range r.calls {
		for free := 0; ; free++ {
			release := leave(free)
			starved := call(context.Background())
			release()
			if starved != nil && !errors.Is(starved, syscall.EMFILE) || free > 50 {
				return fmt.Errorf("%s with %d free: %w", name, free, starved)
			}
			if err := call(context.Background()); err != nil {
				return fmt.Errorf("%s after a moment with %d free: %w", name, free, err)
			}
			if starved == nil {
				break
			}
		}
	}
	return nil
}

// lostReply uses up this process's descriptors after a start request has been sent,
// and before the helper's reply arrives.
func (r shortageRig) lostReply(helper int) error {
	mark := marker()
	if err := syscall.Kill(helper, syscall.SIGSTOP); err != nil {
		return err
	}
	result := make(chan error)
	go func() {
		_, err := r.Start(context.Background(), sandbox.Shell(`sleep `+mark+` & sleep `+mark))
		result <- err
	}()
	time.Sleep(200 * time.Millisecond)
	release := hogDescriptors(0)
	_ = syscall.Kill(helper, syscall.SIGCONT)
	err := <-result
	release()
	if left := hostProcesses(mark); !errors.Is(err, syscall.EMFILE) || len(left) > 0 {
		return fmt.Errorf("a lost reply: %w; left running: %v", err, left)
	}
	return r.calls["Run"](context.Background())
}

func init() {
	roles["be refused"] = func([]string) error {
		if err := unix.PtraceCont(1, 0); !errors.Is(err, unix.EPERM) {
			return fmt.Errorf("ptrace: %w", err)
		}
		return nil
	}
	roles["short of descriptors"] = func(args []string) error {
		debug.SetGCPercent(-1) // or a finalizer could hide a leak
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		defer l.Close()
		sb, err := sandbox.New(withSelf(), sandbox.WithHostNetwork(), sandbox.WithCgroup(cgroup.Job), sandbox.Optional(sandbox.Cgroup))
		if err != nil {
			return err
		}
		defer sb.Close()
		r, err := newShortageRig(sb, args[0], l)
		if err != nil {
			return err
		}
		mark := marker()
		if _, err := r.Start(context.Background(), sandbox.Command("sleep", mark)); err != nil {
			return err
		}
		time.Sleep(200 * time.Millisecond)
		before := openDescriptors()
		awaitClosing := func() {
			for try := 0; try < 2000 && openDescriptors() > before; try++ {
				time.Sleep(5 * time.Millisecond)
			}
		}
		err = r.check(func(free int) func() {
			awaitClosing()
			return hogDescriptors(free)
		})
		if err != nil {
			return err
		}
		if err := r.lostReply(parentOf(hostProcesses(mark)[0])); err != nil {
			return err
		}
		awaitClosing()
		if openDescriptors() > before {
			return fmt.Errorf("%d descriptors, from %d", openDescriptors(), before)
		}
		return nil
	}
}

// statusField returns a number from a process's status file.
func statusField(pid, key string) (n int) {
	_, rest, _ := strings.Cut(hostFile("/proc/"+pid+"/status"), key+":")
	_, _ = fmt.Sscan(rest, &n)
	return n
}

func parentOf(pid string) int { return statusField(pid, "PPid") }

func TestSessionOutlivesTheCallersShortage(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	newSandbox(t)
	if out, err := roleOnHost("short of descriptors", makeTree(t, map[string]string{"d/f": "x"})).CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}

func TestSessionOutlivesTheHelpersShortage(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	r, err := newShortageRig(newSandbox(t, withSelf(), sandbox.WithHostNetwork()), makeTree(t, map[string]string{"d/f": "x"}), l)
	if err != nil {
		t.Fatal(err)
	}
	helper := helperOf(t, r.Session)
	var limit unix.Rlimit
	if err := unix.Prlimit(helper, unix.RLIMIT_NOFILE, nil, &limit); err != nil {
		t.Fatal(err)
	}
	allow := func(n int) (release func()) {
		if err := unix.Prlimit(helper, unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: uint64(n), Max: limit.Max}, nil); err != nil {
			t.Error(err)
		}
		return func() { _ = unix.Prlimit(helper, unix.RLIMIT_NOFILE, &limit, nil) }
	}
	if err := testbox.Returns(t, func() error { return r.check(allow) }); err != nil {
		t.Fatal(err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	mark := marker()
	p, _ := startReady(ctx, t, r.Session, sandbox.Shell(`sleep `+mark+` & echo ready; wait`))
	release := allow(0)
	cancel()
	res, _ := testbox.Wait(t, p)
	release()
	wantEnd(t, res, sandbox.Canceled, 137)
	eventually(t, "the child is dead", func() bool { return len(hostProcesses(mark)) == 0 })
	wantOutput(t, r, "alive", `echo alive`)
}

func TestCancelWhileSending(t *testing.T) {
	testenv.Slow(t)
	s := openSession(t, newSandbox(t))
	helper, mark := helperOf(t, s), marker()
	if err := syscall.Kill(helper, syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	resume := func() { _ = syscall.Kill(helper, syscall.SIGCONT) }
	defer resume()
	// The request is larger than the socket's buffer, so the second call has to wait for
	// the first.
	cmd := sandbox.Command("sleep", mark)
	for i := range 10 {
		cmd.Env = append(cmd.Env, fmt.Sprintf("V%d=%s", i, strings.Repeat("x", 100_000)))
	}
	for range 2 {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		err := testbox.Returns(t, func() error {
			_, err := s.Run(ctx, cmd)
			return err
		})
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	}
	resume()
	wantOutput(t, s, "alive", `echo alive`)
	eventually(t, "the cancelled command is dead", func() bool { return len(hostProcesses(mark)) == 0 })
}

func TestMemoryIsFlatOverManyCalls(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	s := openSession(t, newSandbox(t))
	helper := fmt.Sprint(helperOf(t, s))
	output(t, s, `echo x >f`)
	p, _ := startReady(t.Context(), t, s, sandbox.Shell(`echo ready; exec sleep 300`))
	long := strings.Repeat("x", 8<<20)
	calls := testbox.FileCalls(s, "")
	work := func(n int) {
		for i := range n {
			if err := errors.Join(calls["Stat"](t.Context()), p.Signal(syscall.Signal(0))); err != nil {
				t.Fatal(err)
			}
			if i%100 == 0 {
				cmd := sandbox.Command("sleep", "300")
				cmd.Timeout = time.Nanosecond
				runCmd(t, s, cmd)
			}
		}
	}
	caller := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // empties the pools
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc >> 10)
	}
	work(300)
	helperBefore, callerBefore := statusField(helper, "RssAnon"), caller()
	for _, step := range []struct {
		name string
		do   func()
	}{
		{"commands and signals", func() { work(2000) }},
		{"a large request", func() { _, _ = s.Run(t.Context(), sandbox.Command("true", long)) }},
		{"file calls", func() {
			for range 8000 {
				_ = calls["ReadFile"](t.Context())
			}
		}},
	} {
		step.do()
		output(t, s, `true`)
		grown := statusField(helper, "RssAnon") - helperBefore
		t.Logf("after %s, the helper has grown by %d KiB", step.name, grown)
		if grown > 160 || helperBefore == 0 {
			t.Fail()
		}
	}
	if grown := caller() - callerBefore; grown > 200 {
		t.Errorf("the caller has grown by %d KiB", grown)
	}
	runtime.KeepAlive(long)
}
