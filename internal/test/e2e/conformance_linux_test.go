package sandbox_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
)

func TestConformance(t *testing.T) {
	eachMode(t, func(t *testing.T, opts ...sandbox.Option) { conformance(t, opts...) })
	t.Run("pooled", func(t *testing.T) { conformance(t, sandbox.WithPool(2)) })
}

// conformance is what every backend must do. It needs only a POSIX shell and
// common tools inside, and looks at nothing from outside.
func conformance(t *testing.T, opts ...sandbox.Option) {
	dir := makeTree(t, map[string]string{"hello.txt": "hello\n", "sub/": "", "tool": "#!/bin/sh\necho tool $1\n"})
	sb := newSandbox(t, append(opts[:len(opts):len(opts)],
		sandbox.WithWorkspace(dir), sandbox.WithEnv("FROM_SANDBOX=1", "BOTH=sandbox"), sandbox.WithOutputLimit(1000))...)
	t.Run("Run gives a fresh sandbox", func(t *testing.T) {
		wantOutput(t, sb, "hello", `touch ~/left && cat hello.txt`)
		wantRefused(t, sb, `test -e ~/left`)
	})
	t.Run("Close cancels what runs", func(t *testing.T) { conformClose(t, sb) })
	t.Run("interruptions", func(t *testing.T) { conformInterruptions(t, sb) })
	runConformance(t, openSession(t, sb), []conformanceCase{
		{"exit codes", conformExit}, {"cannot start", conformCannotStart}, {"environment", conformEnv},
		{"streams", conformStreams}, {"output limit", conformOutputLimit}, {"failing writer", conformWriter},
		{"background child", conformBackground}, {"timeout", conformTimeout}, {"grace", conformGrace},
		{"cancel", conformCancel}, {"signal", conformSignal}, {"signal channel", conformSignals}, {"interactive", conformInteractive},
		{"terminal", conformTerminal}, {"files", conformFiles}, {"copy in", conformCopyIn}, {"concurrent", conformConcurrent},
		{"home", conformHome}, {"too long", conformTooLong},
	})
}

type conformanceCase struct {
	name string
	test func(*testing.T, *sandbox.Session)
}

func runConformance(t *testing.T, s *sandbox.Session, cases []conformanceCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) { c.test(t, s) })
	}
}

func wantEnd(t *testing.T, res *sandbox.Result, reason sandbox.Reason, code int) {
	t.Helper()
	if res.Reason != reason || res.ExitCode != code {
		t.Errorf("ended %s with %d, want %s with %d\n%s", res.Reason, res.ExitCode, reason, code, res.Stderr)
	}
}

func conformExit(t *testing.T, s *sandbox.Session) {
	res := runScript(t, s, `echo out; echo err >&2; exit 3`)
	wantEnd(t, res, sandbox.Exited, 3)
	if string(res.Stdout) != "out\n" || string(res.Stderr) != "err\n" {
		t.Errorf("streams %q and %q", res.Stdout, res.Stderr)
	}
	if exit, ok := errors.AsType[*sandbox.ExitError](res.Err()); !ok || exit.Error() != "exit status 3" {
		t.Errorf("Err is %v", res.Err())
	}
	if res.Usage.WallTime <= 0 || res.Usage.PeakMemory <= 0 {
		t.Errorf("usage %+v", res.Usage)
	}
	wantEnd(t, runScript(t, s, `kill -SEGV $$`), sandbox.Signaled, 139)
	wantOutput(t, s, "tool a b", `./tool "$1"`, "a b")
}

func conformCannotStart(t *testing.T, s *sandbox.Session) {
	for _, c := range []struct {
		cmd  sandbox.Cmd
		want error
	}{
		{sandbox.Command("no-such-program"), exec.ErrNotFound},
		{sandbox.Command("./no-such-program"), exec.ErrNotFound},
		{sandbox.Command("./hello.txt"), fs.ErrPermission},
		{sandbox.Cmd{Args: []string{"true"}, Dir: "no-such-folder"}, fs.ErrNotExist},
	} {
		if res, err := s.Run(t.Context(), c.cmd); res != nil || !errors.Is(err, c.want) {
			t.Errorf("%v in %q: got %v, want %v", c.cmd.Args, c.cmd.Dir, err, c.want)
		}
	}
}

func conformEnv(t *testing.T, s *sandbox.Session) {
	cmd := sandbox.Shell(`echo $FROM_SANDBOX $BOTH "$OWN"; pwd`)
	cmd.Env, cmd.Dir = []string{"BOTH=cmd", "OWN=a=b c"}, "sub"
	if got, want := string(runCmd(t, s, cmd).Stdout), "1 cmd a=b c\n"+s.Workdir()+"/sub\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func conformStreams(t *testing.T, s *sandbox.Session) {
	const script, want = `echo 1 >&2; echo 2; echo 3 >/dev/stderr; cat /dev/stdin; echo 5 >&2`, "1\n2\n3\n4\n5\n"
	cmd := sandbox.Shell(script)
	cmd.Stdin, cmd.MergeOutput = strings.NewReader("4\n"), true
	if res := runCmd(t, s, cmd); string(res.Stdout) != want || res.Stderr != nil {
		t.Errorf("merged: %q and %q", res.Stdout, res.Stderr)
	}
	var both bytes.Buffer
	cmd = sandbox.Shell(script)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader("4\n"), &both, &both
	if res := runCmd(t, s, cmd); both.String() != want || res.Stdout != nil {
		t.Errorf("one writer: %q, captured %q", &both, res.Stdout)
	}

	idle, w := io.Pipe()
	defer w.Close()
	wantEnd(t, runCmd(t, s, sandbox.Cmd{Args: []string{"true"}, Stdin: idle}), sandbox.Exited, 0)

	big := bytes.Repeat([]byte("0123456789abcdef"), 1<<16)
	both.Reset()
	runCmd(t, s, sandbox.Cmd{Args: []string{"cat"}, Stdin: bytes.NewReader(big), Stdout: &both})
	if !bytes.Equal(both.Bytes(), big) {
		t.Errorf("cat gave %d bytes of %d", both.Len(), len(big))
	}
}

func conformOutputLimit(t *testing.T, s *sandbox.Session) {
	res := runScript(t, s, `printf head; head -c 100000 /dev/zero; printf tail`)
	if out := string(res.Stdout); len(out) != 1000 || !strings.HasPrefix(out, "head") || !strings.HasSuffix(out, "tail") || res.StdoutDropped != 99008 {
		t.Errorf("kept %d bytes and dropped %d", len(out), res.StdoutDropped)
	}
}

type brokenWriter struct{}

func (brokenWriter) Write([]byte) (int, error) { return 0, io.ErrShortBuffer }

func conformWriter(t *testing.T, s *sandbox.Session) {
	res, err := s.Run(t.Context(), sandbox.Cmd{Args: []string{"yes"}, Stdout: brokenWriter{}})
	if res == nil || !errors.Is(err, io.ErrShortBuffer) {
		t.Errorf("got %v, %v", res, err)
	}
}

// alive reports whether the process whose id is in a file runs.
func alive(t *testing.T, s *sandbox.Session, pidFile string) bool {
	return runScript(t, s, `kill -0 "$(cat "$1")"`, pidFile).ExitCode == 0
}

func conformBackground(t *testing.T, s *sandbox.Session) {
	wantOutput(t, s, "done", `mkfifo go.fifo; (cat go.fifo; head -c 3000000 /dev/zero && touch wrote; exec sleep 300) & echo $! >bg.pid; echo done`)
	output(t, s, `echo >go.fifo`)
	eventually(t, "the child has written more than a pipe holds", func() bool { return runScript(t, s, `test -e wrote`).ExitCode == 0 })
	output(t, s, `kill "$(cat bg.pid)"`)
	eventually(t, "the child is reaped", func() bool { return !alive(t, s, "bg.pid") })
}

func conformTimeout(t *testing.T, s *sandbox.Session) {
	output(t, s, `sleep 300 & echo $! >earlier.pid`)
	cmd := sandbox.Shell(`(setsid sh -c 'echo $$ >daemon.pid; exec sleep 300' &); echo partial; sleep 300`)
	var res *sandbox.Result
	// On a slow machine the daemon needs longer to start.
	for cmd.Timeout = 200 * time.Millisecond; res == nil || runScript(t, s, `test -s daemon.pid`).ExitCode != 0; cmd.Timeout *= 2 {
		res = runCmd(t, s, cmd)
	}
	wantEnd(t, res, sandbox.TimedOut, 137)
	if string(res.Stdout) != "partial\n" {
		t.Errorf("output %q", res.Stdout)
	}
	eventually(t, "the command's daemon is dead", func() bool { return !alive(t, s, "daemon.pid") })
	if !alive(t, s, "earlier.pid") {
		t.Error("the timeout killed an earlier command's child")
	}
}

// startReady starts a script and waits for its first line.
func startReady(ctx context.Context, t *testing.T, s *sandbox.Session, cmd sandbox.Cmd) (*sandbox.Process, func() string) {
	t.Helper()
	r, w := io.Pipe()
	cmd.Stdout = w
	p, err := s.Start(ctx, cmd)
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		_, _ = p.Wait()
		_ = w.Close()
	}()
	lines := make(chan string, 100)
	go func() {
		defer close(lines)
		for scanner := bufio.NewScanner(r); scanner.Scan(); {
			lines <- scanner.Text()
		}
	}()
	next := func() string { return <-lines }
	if line := next(); line != "ready" {
		t.Fatalf("first line %q", line)
	}
	return p, next
}

func conformGrace(t *testing.T, s *sandbox.Session) {
	for _, c := range []struct {
		trap  string
		grace time.Duration
		line  string
		code  int
	}{{"echo bye; exit 0", patience, "bye", 143}, {"", 50 * time.Millisecond, "", 137}} {
		ctx, cancel := context.WithCancel(t.Context())
		cmd := sandbox.Shell(`trap '` + c.trap + `' TERM; sleep 300 & echo ready; wait`)
		cmd.Grace = c.grace
		p, next := startReady(ctx, t, s, cmd)
		cancel()
		if line := next(); line != c.line {
			t.Errorf("line %q, want %q", line, c.line)
		}
		res, _ := p.Wait()
		wantEnd(t, res, sandbox.Canceled, c.code)
	}

	// The outer shell dies of TERM at once. Its child still gets its time.
	ctx, cancel := context.WithCancel(t.Context())
	cmd := sandbox.Shell(slowToLeave)
	cmd.Grace = patience
	p, _ := startReady(ctx, t, s, cmd)
	cancel()
	_, _ = p.Wait()
	output(t, s, `rm tidy`)
}

const slowToLeave = `sh -c 'trap "sleep 1; touch tidy; exit" TERM; (echo ready; exec sleep 300) & wait'; true`

func conformCancel(t *testing.T, s *sandbox.Session) {
	ctx, cancel := context.WithCancel(t.Context())
	p, _ := startReady(ctx, t, s, sandbox.Shell(`echo so far >&2; echo ready; sleep 300`))
	cancel()
	res, err := p.Wait()
	if !errors.Is(err, context.Canceled) || res == nil || string(res.Stderr) != "so far\n" {
		t.Fatalf("got %+v, %v", res, err)
	}
	wantEnd(t, res, sandbox.Canceled, 137)
	if res, err := s.Run(ctx, sandbox.Shell(`touch ran`)); res != nil || !errors.Is(err, context.Canceled) {
		t.Errorf("with an ended context: %v, %v", res, err)
	}
	wantRefused(t, s, `test -e ran`)
}

func conformSignal(t *testing.T, s *sandbox.Session) {
	p, next := startReady(t.Context(), t, s, sandbox.Shell(`trap 'echo bye; exit 7' TERM; sleep 60 & echo ready; wait`))
	if err := p.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if line := next(); line != "bye" {
		t.Errorf("line %q", line)
	}
	res, _ := p.Wait()
	wantEnd(t, res, sandbox.Exited, 7)
	if err := p.Signal(os.Kill); !errors.Is(err, os.ErrProcessDone) {
		t.Errorf("signal after the end: %v", err)
	}
}

func conformSignals(t *testing.T, s *sandbox.Session) {
	signals := make(chan os.Signal)
	// The outer shell runs its trap only once the inner one has ended.
	cmd := sandbox.Shell(`trap 'echo outer' USR1; trap 'exit 7' TERM; sh -c 'echo ready; exec sleep 600'; echo "$?"`)
	cmd.Signals = signals
	p, next := startReady(t.Context(), t, s, cmd)
	signals <- syscall.SIGUSR1
	signals <- syscall.SIGTERM
	if line := next(); line != "outer" {
		t.Errorf("line %q", line)
	}
	res, _ := p.Wait()
	wantEnd(t, res, sandbox.Exited, 7)
}

func conformInteractive(t *testing.T, s *sandbox.Session) {
	r, w := io.Pipe()
	cmd := sandbox.Shell(`echo ready; while read -r line; do echo "got $line"; done`)
	cmd.Stdin = r
	p, next := startReady(t.Context(), t, s, cmd)
	for _, word := range []string{"one", "two"} {
		fmt.Fprintln(w, word)
		if line := next(); line != "got "+word {
			t.Errorf("line %q", line)
		}
	}
	if err := p.Resize(sandbox.TTY{Rows: 1, Cols: 1}); err == nil {
		t.Error("resized a command that has no terminal")
	}
	_ = w.Close()
	res, _ := p.Wait()
	wantEnd(t, res, sandbox.Exited, 0)
}

func conformTerminal(t *testing.T, s *sandbox.Session) {
	r, w := io.Pipe()
	defer w.Close()
	cmd := sandbox.Shell(`stty -echo; test -t 0 -a -t 1 -a -t 2 && echo ready; stty size >/dev/tty; read -r _; stty size; exec sleep 300`)
	cmd.Stdin, cmd.TTY = r, &sandbox.TTY{Rows: 30, Cols: 100}
	p, next := startReady(t.Context(), t, s, cmd)
	if size := next(); size != "30 100" {
		t.Errorf("size %q", size)
	}
	if err := p.Resize(sandbox.TTY{Rows: 40, Cols: 120}); err != nil {
		t.Fatal(err)
	}
	fmt.Fprintln(w)
	if size := next(); size != "40 120" {
		t.Errorf("new size %q", size)
	}
	// Again until it lands: a shell may swallow one while it waits for stty.
	go func() {
		for ; ; time.Sleep(100 * time.Millisecond) {
			if _, err := fmt.Fprint(w, "\x03"); err != nil {
				return
			}
		}
	}()
	if res, _ := p.Wait(); res.ExitCode != 130 {
		t.Errorf("exit %d after Ctrl-C", res.ExitCode)
	}
}

func conformFiles(t *testing.T, s *sandbox.Session) {
	ctx := t.Context()
	if err := s.WriteFile(ctx, "a/b c/run", []byte("#!/bin/sh\necho written\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	wantOutput(t, s, "written", `"a/b c/run"; echo more >>"a/b c/run"; ln -s "b c/run" a/link; mkfifo a/fifo; dd of=huge bs=1 seek=70000000 count=0`)
	if data, err := s.ReadFile(ctx, s.Workdir()+"/a/link"); err != nil || !strings.HasSuffix(string(data), "written\nmore\n") {
		t.Errorf("read %q, %v", data, err)
	}
	if info, err := s.Stat(ctx, "a/link"); err != nil || info.Size() != 28 || !info.Mode().IsRegular() {
		t.Errorf("stat %v, %v", info, err)
	}
	entries, err := s.ReadDir(ctx, "a")
	var listed []string
	for _, e := range entries {
		listed = append(listed, fs.FormatDirEntry(e))
	}
	if got := strings.Join(listed, ","); err != nil || got != "d b c/,p fifo,L link" {
		t.Errorf("list %q, %v", got, err)
	}
	for name, want := range map[string]error{"missing": fs.ErrNotExist, "a": syscall.EISDIR, "a/fifo": syscall.EINVAL, "huge": syscall.EFBIG} {
		if _, err := s.ReadFile(ctx, name); !errors.Is(err, want) {
			t.Errorf("read %s: %v, want %v", name, err, want)
		}
	}
	output(t, s, `rm huge`)
}

func conformCopyIn(t *testing.T, s *sandbox.Session) {
	src := makeTree(t, map[string]string{"d/f": "content", "empty/": "", "link": "->/etc/shadow", "x": "#!/bin/sh\necho x"})
	for range 2 {
		if err := s.CopyIn(t.Context(), src, "copy/of"); err != nil {
			t.Fatal(err)
		}
	}
	wantOutput(t, s, "content/etc/shadow\nx", `cd copy/of && test -d empty && cat d/f && readlink link && ./x`)
}

func conformConcurrent(t *testing.T, s *sandbox.Session) {
	var all sync.WaitGroup
	for i := range 8 {
		all.Go(func() {
			res, err := s.Run(t.Context(), sandbox.Shell(fmt.Sprintf("echo %d; exit %[1]d", i)))
			if err != nil || res.ExitCode != i || string(res.Stdout) != fmt.Sprintln(i) {
				t.Errorf("command %d: %+v, %v", i, res, err)
			}
		})
	}
	all.Wait()
}

func conformClose(t *testing.T, sb *sandbox.Sandbox) {
	s := openSession(t, sb)
	p, _ := startReady(t.Context(), t, s, sandbox.Shell(`echo ready; sleep 300`))
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	res, err := p.Wait()
	if !errors.Is(err, sandbox.ErrClosed) {
		t.Errorf("wait: %v", err)
	}
	wantEnd(t, res, sandbox.Canceled, 137)
	if _, err := s.Run(t.Context(), sandbox.Command("true")); !errors.Is(err, sandbox.ErrClosed) {
		t.Errorf("run: %v", err)
	}
	if _, err := s.ReadFile(t.Context(), "hello.txt"); !errors.Is(err, sandbox.ErrClosed) {
		t.Errorf("read: %v", err)
	}
}
