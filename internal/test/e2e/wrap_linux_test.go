package e2e

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

// execUse is the context of one row of execUses, which runs once with Wrap and once
// without.
type execUse struct {
	*testing.T
	dir  string
	wrap func(*exec.Cmd) error
}

func (u execUse) must(err error) {
	u.Helper()
	if err != nil {
		u.Fatal(err)
	}
}

func (u execUse) wrapped(cmd *exec.Cmd) *exec.Cmd {
	u.Helper()
	u.must(u.wrap(cmd))
	return cmd
}

func (u execUse) sh(script string, args ...string) *exec.Cmd {
	u.Helper()
	return u.wrapped(exec.CommandContext(u.Context(), "sh", append([]string{"-c", script, "sh"}, args...)...))
}

// await starts cmd, waits for its first line of output, and returns a reader of the
// rest.
func (u execUse) await(cmd *exec.Cmd) io.ReadCloser {
	u.Helper()
	out, err := cmd.StdoutPipe()
	u.must(err)
	u.must(cmd.Start())
	lines := bufio.NewReader(out)
	_, err = lines.ReadString('\n')
	u.must(err)
	return struct {
		io.Reader
		io.Closer
	}{lines, out}
}

func execOutcome(out []byte, err error) string { return fmt.Sprintf("%q %v", out, err) }

func execFinish(cmd *exec.Cmd, out io.Reader) string {
	rest, _ := io.ReadAll(out)
	return execOutcome(rest, cmd.Wait())
}

func execSignal(script string, sig syscall.Signal) func(execUse) string {
	return func(u execUse) string {
		cmd := u.sh(script)
		out := u.await(cmd)
		u.must(cmd.Process.Signal(sig))
		return execFinish(cmd, out)
	}
}

const (
	execSleeps = "echo ready; exec sleep 300"
	execSpins  = "echo ready; while :; do sleep 0.05; done"
)

var execUses = []struct {
	name, want string
	use        func(u execUse) string
}{
	{"Output", `"out\n" <nil>`, func(u execUse) string {
		return execOutcome(u.sh("echo out; echo err >&2").Output())
	}},
	{"CombinedOutput keeps the order", `"1a2b3c" <nil>`, func(u execUse) string {
		return execOutcome(u.sh("printf 1; printf a >&2; printf 2; printf b >&2; printf 3; printf c >&2").CombinedOutput())
	}},
	{"Run without streams", "<nil>", func(u execUse) string {
		return fmt.Sprint(u.sh("cat; echo out; echo err >&2").Run())
	}},
	{"ExitError", `3 true "why\n"`, func(u execUse) string {
		_, err := u.sh("echo why >&2; exit 3").Output()
		exit, ok := errors.AsType[*exec.ExitError](err)
		if !ok {
			return fmt.Sprint(err)
		}
		return fmt.Sprintf("%d %v %q", exit.ExitCode(), exit.Exited(), exit.Stderr)
	}},
	{"an exit code that looks like a signal", "exit status 137", func(u execUse) string {
		return fmt.Sprint(u.sh("exit 137").Run())
	}},
	{"a crash", "-1 segmentation fault", func(u execUse) string {
		cmd := u.sh("ulimit -c 0; kill -SEGV $$")
		_ = cmd.Run()
		return fmt.Sprint(cmd.ProcessState.ExitCode(), cmd.ProcessState.Sys().(syscall.WaitStatus).Signal())
	}},
	{"odd arguments", `"[][a b][\n][\xff][]" <nil>`, func(u execUse) string {
		return execOutcome(u.sh(`printf '[%s]' "$@"`, "", "a b", "\n", "\xff", "").Output())
	}},
	{"many arguments", `"20000\n" <nil>`, func(u execUse) string {
		return execOutcome(u.sh("echo $#", strings.Fields(strings.Repeat("a-fairly-long-argument ", 20000))...).Output())
	}},
	{"Env", `"2 x=y\n" <nil>`, func(u execUse) string {
		cmd := exec.Command("sh", "-c", `echo "$A $B"`)
		cmd.Env = append(os.Environ(), "A=1", "B=x=y", "A=2")
		return execOutcome(u.wrapped(cmd).Output())
	}},
	{"Dir and a relative program", `"in sub\n" <nil>`, func(u execUse) string {
		cmd := exec.Command("./tool")
		cmd.Dir = u.dir + "/sub"
		return execOutcome(u.wrapped(cmd).Output())
	}},
	{"a Path of the caller's choice", `"in bin\n" <nil>`, func(u execUse) string {
		return execOutcome(u.wrapped(&exec.Cmd{Path: u.dir + "/bin/true", Args: []string{"true"}}).Output())
	}},
	{"a program that is not on PATH", "true", func(u execUse) string {
		return fmt.Sprint(errors.Is(u.wrapped(exec.Command("no-such-program")).Run(), exec.ErrNotFound))
	}},
	{"a large Stdin", "true <nil>", func(u execUse) string {
		data := bytes.Repeat([]byte("0123456789\x00\xff\n"), 400_000)
		cmd, sum := u.sh("cat"), sha256.New()
		cmd.Stdin, cmd.Stdout = bytes.NewReader(data), sum
		err := cmd.Run()
		return fmt.Sprint([32]byte(sum.Sum(nil)) == sha256.Sum256(data), err)
	}},
	{"Stdin left unread", "<nil>", func(u execUse) string {
		cmd := u.sh("true")
		cmd.Stdin = bytes.NewReader(make([]byte, 4<<20))
		return fmt.Sprint(cmd.Run())
	}},
	{"a dialogue over pipes", `<a> <b> "end\n" <nil>`, func(u execUse) string {
		cmd := u.sh(`while read x; do echo "<$x>"; done; echo end >&2`)
		in, _ := cmd.StdinPipe()
		out, _ := cmd.StdoutPipe()
		errs, _ := cmd.StderrPipe()
		u.must(cmd.Start())
		var a, b string
		fmt.Fprintln(in, "a")
		_, _ = fmt.Fscanln(out, &a)
		fmt.Fprintln(in, "b")
		_, _ = fmt.Fscanln(out, &b)
		u.must(in.Close())
		return a + " " + b + " " + execFinish(cmd, errs)
	}},
	{"a pipeline", `"a\nb\n" <nil>`, func(u execUse) string {
		first, second := u.sh("echo b; echo a"), u.sh("sort")
		second.Stdin, _ = first.StdoutPipe()
		u.must(first.Start())
		out, err := second.Output()
		return execOutcome(out, errors.Join(err, first.Wait()))
	}},
	{"files as streams", `"IN SUB\n" <nil>`, func(u execUse) string {
		in, err := os.Open(u.dir + "/sub/note")
		u.must(err)
		defer in.Close()
		out, err := os.Create(u.TempDir() + "/out")
		u.must(err)
		defer out.Close()
		cmd := u.sh("tr a-z A-Z")
		cmd.Stdin, cmd.Stdout = in, out
		err = cmd.Run()
		return execOutcome([]byte(hostFile(out.Name())), err)
	}},
	{"a full disk fails the command", "true", func(u execUse) string {
		full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
		u.must(err)
		defer full.Close()
		cmd := u.sh("echo lost")
		cmd.Stdout = full
		return fmt.Sprint(cmd.Run() != nil)
	}},
	{"the reader goes away", "signal: broken pipe", func(u execUse) string {
		cmd := u.sh("exec yes")
		u.must(u.await(cmd).Close())
		return fmt.Sprint(cmd.Wait())
	}},
	{"TERM", `"" signal: terminated`, execSignal(execSleeps, syscall.SIGTERM)},
	{"USR1", `"" signal: user defined signal 1`, execSignal(execSleeps, syscall.SIGUSR1)},
	{"Kill", `"" signal: killed`, execSignal(execSleeps, syscall.SIGKILL)},
	{"a trapped TERM", `"bye\n" exit status 7`, execSignal(`trap "echo bye; exit 7" TERM; `+execSpins, syscall.SIGTERM)},
	{"a trapped WINCH", `"resized\n" <nil>`, execSignal(`trap "echo resized; exit" WINCH; `+execSpins, syscall.SIGWINCH)},
	{"Kill at once", "signal: killed", func(u execUse) string {
		cmd := u.sh("exec sleep 300")
		cmd.Stdout = io.Discard // so that Wait waits for the command's end too
		u.must(cmd.Start())
		u.must(cmd.Process.Kill())
		return fmt.Sprint(cmd.Wait())
	}},
	{"a signal to the process group", `"" signal: terminated`, func(u execUse) string {
		cmd := exec.Command("sh", "-c", execSleeps)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		out := u.await(u.wrapped(cmd))
		u.must(syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM))
		return execFinish(cmd, out)
	}},
	{"a signal after Wait", os.ErrProcessDone.Error(), func(u execUse) string {
		cmd := u.sh("true")
		u.must(cmd.Run())
		return fmt.Sprint(cmd.Process.Signal(syscall.SIGTERM))
	}},
	{"a cancel", `"" signal: killed`, func(u execUse) string {
		ctx, cancel := context.WithCancel(u.Context())
		cmd := u.wrapped(exec.CommandContext(ctx, "sh", "-c", execSleeps))
		out := u.await(cmd)
		cancel()
		return execFinish(cmd, out)
	}},
	{"a cancel before Start", "context canceled", func(u execUse) string {
		ctx, cancel := context.WithCancel(u.Context())
		cancel()
		return fmt.Sprint(u.wrapped(exec.CommandContext(ctx, "true")).Run())
	}},
	{"Cancel and WaitDelay", `"" signal: killed`, func(u execUse) string {
		ctx, cancel := context.WithCancel(u.Context())
		cmd := u.wrapped(exec.CommandContext(ctx, "sh", "-c", `trap "" TERM; `+execSleeps))
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		cmd.WaitDelay = 50 * time.Millisecond
		out := u.await(cmd)
		cancel()
		return execFinish(cmd, out)
	}},
}

func TestWrapKeepsTheMeaningOfOsExec(t *testing.T) {
	testenv.Slow(t)
	dir := makeTree(t, map[string]string{
		"sub/tool": "#!/bin/sh\ncat note\n", "sub/note": "in sub\n", "bin/true": "#!/bin/sh\necho in bin\n",
	})
	table := func(t *testing.T, wrap func(*exec.Cmd) error) {
		for _, row := range execUses {
			t.Run(row.name, func(t *testing.T) {
				if got := row.use(execUse{t, dir, wrap}); got != row.want {
					t.Errorf("got %s, want %s", got, row.want)
				}
			})
		}
	}
	t.Run("unwrapped", func(t *testing.T) { table(t, func(*exec.Cmd) error { return nil }) })
	eachMode(t, func(t *testing.T, opts ...sandbox.Option) {
		table(t, newSandbox(t, append(opts, sandbox.WithWorkspace(dir))...).Wrap)
	})
}

func wrapUse(t *testing.T, opts ...sandbox.Option) execUse {
	t.Helper()
	return execUse{T: t, wrap: newSandbox(t, opts...).Wrap}
}

func TestWrapConfines(t *testing.T) {
	secret := makeTree(t, map[string]string{"secret": "s3cret"}) + "/secret"
	for name, u := range map[string]execUse{"s3cret": wrapUse(t, sandbox.Disabled()), "": wrapUse(t)} {
		if out, _ := u.sh(`cat "$1"`, secret).Output(); string(out) != name {
			t.Errorf("read %q, want %q", out, name)
		}
	}
	// The command must not inherit the stand-in's socket, with which it could start
	// other commands.
	if got := execOutcome(wrapUse(t).sh("ls /proc/$$/fd").Output()); got != `"0\n1\n2\n" <nil>` {
		t.Errorf("descriptors: %s", got)
	}
}

func environWithout(name string) []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
}

func TestWrapKeepsTheCallersEnvironmentOut(t *testing.T) {
	testenv.Slow(t)
	t.Setenv("TOKEN", "s3cret")
	t.Setenv("OTHER", "x")
	t.Setenv("A", "0")
	dir := makeTree(t, nil)
	u := wrapUse(t, sandbox.WithWorkspace(dir))
	for name, row := range map[string]struct {
		env  func(*exec.Cmd) []string
		want string
	}{
		"nil":         {func(*exec.Cmd) []string { return nil }, ","},
		"os.Environ":  {func(*exec.Cmd) []string { return append(os.Environ(), "A=1") }, ",1"},
		"cmd.Environ": {func(c *exec.Cmd) []string { return append(c.Environ(), "A=1") }, ",1"},
		"all but one": {func(*exec.Cmd) []string { return append(environWithout("OTHER"), "A=1") }, ",1"},
		"one changed": {func(*exec.Cmd) []string { return append(environWithout("A"), "A=1") }, ",1"},
		"by name":     {func(*exec.Cmd) []string { return []string{"TOKEN=s3cret"} }, "s3cret,"},
		"named again": {func(*exec.Cmd) []string { return append(os.Environ(), "TOKEN=s3cret") }, "s3cret,"},
	} {
		cmd := exec.Command("sh", "-c", `printf %s "$TOKEN,$A"`)
		cmd.Dir = dir
		cmd.Env = row.env(cmd)
		if out, err := u.wrapped(cmd).Output(); string(out) != row.want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", name, out, err, row.want)
		}
	}

	// The stand-in runs outside, so its loader must not obey the command's variables.
	cmd := exec.Command("true")
	cmd.Env = []string{"LD_PRELOAD=" + dir + "/evil.so"}
	for _, entry := range u.wrapped(cmd).Env {
		if strings.HasPrefix(entry, "LD_PRELOAD=") {
			t.Errorf("the stand-in has %s", entry)
		}
	}
}

// An earlier command may have left a library in the caller's working directory.
func TestWrapLoadsNothingFromTheWorkspace(t *testing.T) {
	dir := makeTree(t, map[string]string{"libc.so.6": "planted", "lib/libc.so.6": "planted"})
	t.Chdir(dir)
	u := wrapUse(t, sandbox.WithWorkspace("."))
	for path, want := range map[string]string{":/opt/a:lib:/opt/b;.": "/opt/a:/opt/b", ".": "", "/proc/self/cwd": "/proc/self/cwd"} {
		t.Setenv("LD_LIBRARY_PATH", path)
		cmd := u.wrapped(exec.Command("pwd"))
		// A dynamically linked stand-in fails on the planted file if it finds it.
		if out, err := cmd.CombinedOutput(); string(out) != dir+"\n" || err != nil {
			t.Errorf("with %q: %q, %v", path, out, err)
		}
		got := ""
		for _, entry := range cmd.Env {
			if value, ok := strings.CutPrefix(entry, "LD_LIBRARY_PATH="); ok {
				got = value
			}
		}
		if got != want || cmd.Dir != "/" {
			t.Errorf("with %q the stand-in runs in %q with %q, want / and %q", path, cmd.Dir, got, want)
		}
	}
}

func TestWrapSendsTerminalSignalsToTheWholeTree(t *testing.T) {
	testenv.Slow(t)
	// The outer shell runs its trap only once the inner one has ended.
	const script = `trap : INT QUIT HUP; sh -c 'trap "echo child; exit" INT QUIT HUP; ` + execSpins + `' 2>/dev/null; echo parent`
	eachMode(t, func(t *testing.T, opts ...sandbox.Option) {
		u := wrapUse(t, append(opts, sandbox.WithTimeout(30*time.Second))...)
		for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGQUIT, syscall.SIGHUP} {
			if got := execSignal("ulimit -c 0; "+script, sig)(u); got != `"child\nparent\n" <nil>` {
				t.Errorf("%v: %s", sig, got)
			}
		}
	})
}

func TestWrapTranslatesDir(t *testing.T) {
	dir := makeTree(t, map[string]string{"real/sub/": "", "link": "->real"})
	for _, workspace := range []string{"real", "link"} {
		u := wrapUse(t, sandbox.WithWorkspace(dir+"/"+workspace, rootfs.At("/app")))
		for host, want := range map[string]string{"": "/app", dir + "/real/sub": "/app/sub", dir + "/link/sub": "/app/sub", "/usr": "/usr"} {
			cmd := exec.Command("pwd")
			cmd.Dir = host
			if out, err := u.wrapped(cmd).CombinedOutput(); string(out) != want+"\n" {
				t.Errorf("workspace %s, Dir %q: got %q, %v; want %s", workspace, host, out, err, want)
			}
		}
	}
}

func TestWrapKillEndsTheWholeTree(t *testing.T) {
	testenv.Slow(t)
	eachMode(t, func(t *testing.T, opts ...sandbox.Option) {
		sb := newSandbox(t, opts...)
		u := execUse{T: t, wrap: sb.Wrap}
		killed := func(wait func(*exec.Cmd, io.Reader)) []string {
			mark := marker()
			cmd := u.sh(`sleep "$1" >/dev/null & echo ready; wait`, mark)
			out := u.await(cmd)
			u.must(cmd.Process.Kill())
			wait(cmd, out)
			return hostProcesses(mark)
		}
		if left := killed(func(cmd *exec.Cmd, out io.Reader) { execFinish(cmd, out) }); len(left) > 0 {
			t.Errorf("after the end of the output, %v live", left)
		}
		if left := killed(func(cmd *exec.Cmd, _ io.Reader) { _ = cmd.Wait(); u.must(sb.Close()) }); len(left) > 0 {
			t.Errorf("after Close, %v live", left)
		}
	})
}

func TestWrapSaysWhyACommandDidNotRun(t *testing.T) {
	dir := makeTree(t, map[string]string{"data": "not a program"})
	u := wrapUse(t, sandbox.WithWorkspace(dir))
	for program, want := range map[string]int{"./missing": 127, "./data": 126} {
		cmd := u.wrapped(exec.Command(program))
		if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != want || !bytes.Contains(out, []byte(program)) {
			t.Errorf("%s: %v, %q; want exit %d and its name", program, cmd.ProcessState, out, want)
		}
	}
}

func TestWrapAndClose(t *testing.T) {
	sb := newSandbox(t)
	u := execUse{T: t, wrap: sb.Wrap}
	running, late := u.sh(execSleeps), u.sh("echo ran")
	out := u.await(running)
	u.must(sb.Close())
	if got := execFinish(running, out); got != `"" signal: killed` {
		t.Errorf("a running command: %s", got)
	}
	if got := execOutcome(late.CombinedOutput()); !strings.HasSuffix(got, `is closed\n" exit status 125`) {
		t.Errorf("a command started afterwards: %s", got)
	}
	if err := sb.Wrap(exec.Command("true")); !errors.Is(err, sandbox.ErrClosed) {
		t.Errorf("Wrap afterwards: %v", err)
	}
}

func init() {
	roles["wrap and exit"] = func(args []string) error {
		sb, err := sandbox.New()
		if err != nil {
			return err
		}
		cmd := exec.Command("sh", "-c", "echo ready; sleep "+args[0])
		cmd.Stderr = new(strings.Builder) // a pipe, whose reader ends with this process
		out, err := cmd.StdoutPipe()
		if err := errors.Join(err, sb.Wrap(cmd), cmd.Start()); err != nil {
			return err
		}
		_, err = out.Read(make([]byte, 1))
		return err
	}
}

func TestStandInEndsWithItsCaller(t *testing.T) {
	newSandbox(t)
	mark := marker()
	if out, err := roleOnHost("wrap and exit", mark).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	eventually(t, "the command and its stand-in are gone", func() bool { return len(hostProcesses(mark)) == 0 })
}

func TestWrapObeysTimeoutAndLogsDenials(t *testing.T) {
	if err := wrapUse(t, sandbox.WithTimeout(50*time.Millisecond)).sh("sleep 300").Run(); fmt.Sprint(err) != "signal: killed" {
		t.Errorf("past the timeout: %v", err)
	}

	log, err := os.Create(t.TempDir() + "/log")
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	sb := newSandbox(t, sandbox.WithLogger(slog.New(slog.NewTextHandler(log, nil))))
	needInside(t, sb, "unshare")
	_ = execUse{T: t, wrap: sb.Wrap}.sh("unshare --user true").Run()
	denials := runScript(t, sb, "unshare --user true").Denials
	if len(denials) == 0 {
		testenv.Lacks(t, "seccomp-listener", "refused calls are not reported here")
	}
	for _, d := range denials {
		if !strings.Contains(hostFile(log.Name()), d.Name) {
			t.Errorf("the log lacks %v: %q", d, hostFile(log.Name()))
		}
	}
}

func TestWrapRefuses(t *testing.T) {
	u := wrapUse(t)
	started := exec.Command("true")
	u.must(started.Run())
	for want, cmd := range map[string]*exec.Cmd{
		"names no program": {},
		"already started":  started,
		"already wrapped":  u.sh("true"),
		"NUL":              exec.Command("echo", "a\x00b"),
		"ExtraFiles":       {Path: "/bin/true", ExtraFiles: []*os.File{os.Stdin}},
		"Credential":       {Path: "/bin/true", SysProcAttr: &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1}}},
		"Chroot":           {Path: "/bin/true", SysProcAttr: &syscall.SysProcAttr{Chroot: "/usr"}},
	} {
		if err := u.wrap(cmd); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestWrapConcurrently(t *testing.T) {
	testenv.Slow(t)
	u := wrapUse(t)
	var all sync.WaitGroup
	for i := range 16 {
		cmd := u.sh(`echo "$1"; exit "$1"`, fmt.Sprint(i))
		all.Go(func() {
			if out, _ := cmd.Output(); string(out) != fmt.Sprintln(i) || cmd.ProcessState.ExitCode() != i {
				t.Errorf("command %d: %q, %v", i, out, cmd.ProcessState)
			}
		})
	}
	all.Wait()
}
