package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
)

func init() {
	roles["map input"] = func([]string) error {
		info, err := os.Stdin.Stat()
		if err != nil {
			return err
		}
		for _, kind := range []int{unix.MAP_PRIVATE, unix.MAP_SHARED} {
			data, err := unix.Mmap(0, 0, int(info.Size()), unix.PROT_READ, kind)
			if err != nil {
				return err
			}
			fmt.Printf("%s;", data)
			if kind == unix.MAP_SHARED && unix.Mprotect(data, unix.PROT_WRITE) == nil {
				return errors.New("the mapping became writable")
			}
		}
		return nil
	}
	// This one prints which pipes its streams are, and then what it reads.
	roles["pipe inodes"] = func([]string) error {
		for fd := range 2 {
			var st unix.Stat_t
			if err := unix.Fstat(fd, &st); err != nil {
				return err
			}
			flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
			if flags&unix.O_NONBLOCK != 0 {
				return errors.New("a stream does not block")
			}
			fmt.Fprintln(os.Stderr, st.Ino)
		}
		fmt.Println("hello")
		if err := os.Stdout.Close(); err != nil {
			return err
		}
		_, err := io.Copy(os.Stderr, os.Stdin)
		return err
	}
}

func newPipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	if err := r.SetReadDeadline(time.Now().Add(patience)); err != nil {
		t.Fatal(err)
	}
	return r, w
}

// startPiped starts a command with some streams. in and out may be nil.
func startPiped(t *testing.T, s *sandbox.Session, cmd sandbox.Cmd, in io.Reader, out io.Writer) *sandbox.Process {
	t.Helper()
	cmd.Stdin, cmd.Stdout, cmd.Timeout = in, out, patience
	p, err := s.Start(t.Context(), cmd)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func succeeded(t *testing.T, p *sandbox.Process) *sandbox.Result {
	t.Helper()
	res, err := testbox.Wait(t, p)
	if err != nil || res.Err() != nil {
		t.Fatalf("%v, %v\n%s", err, res.Err(), res.Stderr)
	}
	return res
}

func awaitUnread(t *testing.T, pipe *os.File) {
	t.Helper()
	raw, _ := pipe.SyscallConn()
	eventually(t, "the pipe holds something", func() bool {
		var n uint32
		_ = raw.Control(func(fd uintptr) { n, _ = unix.IoctlGetUint32(int(fd), unix.TIOCINQ) })
		return n > 0
	})
}

// Each of the two says hello, closes its output, and reads to the end.
func TestJoinedCommandsShareAPipe(t *testing.T) {
	eachMode(t, func(t *testing.T, opts ...sandbox.Option) {
		sb := newSandbox(t, append(opts, withSelf())...)
		first, second := openSession(t, sb), openSession(t, sb)
		r1, w1 := newPipe(t)
		r2, w2 := newPipe(t)
		a := startPiped(t, first, sandbox.Cmd{Args: []string{"sh", "-c", `echo early; read _; exec "$0"`, self()}, Env: role("pipe inodes").Env}, r1, w2)
		awaitUnread(t, r2)
		b := startPiped(t, second, sandbox.Cmd{Args: []string{"sh", "-c", `echo; exec "$0"`, self()}, Env: role("pipe inodes").Env}, r2, w1)
		for _, f := range []*os.File{r1, w1, r2, w2} {
			if err := f.Close(); err != nil {
				t.Fatal(err)
			}
		}
		x, y := strings.Fields(string(succeeded(t, a).Stderr)), strings.Fields(string(succeeded(t, b).Stderr))
		if len(x) != 3 || len(y) != 4 || x[0] != y[1] || x[1] != y[0] || x[2]+y[2]+y[3] != "helloearlyhello" {
			t.Errorf("their inputs, outputs and what they read: %q and %q", x, y)
		}
	})
}

func TestWrappedCommandsSeeEachOthersEnd(t *testing.T) {
	sb := newSandbox(t)
	r1, w1 := newPipe(t)
	r2, w2 := newPipe(t)
	a := exec.CommandContext(t.Context(), "sh", "-c", `echo 1; exec >&-; read x; test "$x" = 2`)
	b := exec.CommandContext(t.Context(), "sh", "-c", `test "$(cat)" = 1 && echo 2`)
	a.Stdin, a.Stdout, b.Stdin, b.Stdout = r1, w2, r2, w1
	err := errors.Join(sb.Wrap(a), sb.Wrap(b), a.Start(), b.Start(), r1.Close(), w1.Close(), r2.Close(), w2.Close())
	if err = errors.Join(err, testbox.Returns(t, a.Wait), testbox.Returns(t, b.Wait)); err != nil {
		t.Error(err)
	}
}

func TestTheCallerSeesTheEndOfOutput(t *testing.T) {
	s := openSession(t, newSandbox(t))
	for _, limits := range []sandbox.Limits{{}, {Output: 100}} {
		r, w := newPipe(t)
		p := startPiped(t, s, withLimits(limitsForkCmd("echo 1; sleep 0.01; echo 2; exec sleep 300 >&-"), limits), nil, w)
		_ = w.Close()
		if got, err := io.ReadAll(r); string(got) != "1\n2\n" || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
		select {
		case <-p.Done():
			t.Error("the end came only with the command's")
		default:
		}
	}
}

func TestAPipeStaysTheCallers(t *testing.T) {
	s := openSession(t, newSandbox(t))
	write := func(w *os.File, text string) {
		t.Helper()
		if _, err := w.WriteString(text); err != nil {
			t.Fatal(err)
		}
	}

	t.Run("writers take turns", func(t *testing.T) {
		r, w := newPipe(t)
		write(w, "0 ")
		reader := startPiped(t, s, sandbox.Command("cat"), r, nil)
		want := "0 "
		for i := range 5 {
			succeeded(t, startPiped(t, s, sandbox.Command("printf", fmt.Sprint("c", i, " ")), nil, w))
			write(w, fmt.Sprint("w", i, " "))
			want += fmt.Sprint("c", i, " w", i, " ")
		}
		_ = w.Close()
		if got := string(succeeded(t, reader).Stdout); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})

	t.Run("readers take turns", func(t *testing.T) {
		r, w := newPipe(t)
		orders, order := newPipe(t)
		writer := startPiped(t, s, sandbox.Command("cat"), orders, w)
		write(order, "1\n")
		awaitUnread(t, r)
		if _, err := s.Start(t.Context(), sandbox.Cmd{Args: []string{"/missing"}, Stdin: r}); !errors.Is(err, exec.ErrNotFound) {
			t.Fatal(err)
		}
		if got := succeeded(t, startPiped(t, s, sandbox.Command("head", "-n1"), r, nil)).Stdout; string(got) != "1\n" {
			t.Errorf("the command read %q", got)
		}
		write(order, "2\n")
		_, _ = order.Close(), w.Close()
		if got, err := io.ReadAll(r); string(got) != "2\n" || err != nil {
			t.Errorf("the caller read %q, %v", got, err)
		}
		succeeded(t, writer)
	})

	t.Run("a background process does not keep it", func(t *testing.T) {
		r, w := newPipe(t)
		succeeded(t, startPiped(t, s, limitsForkCmd("echo 1; sleep 300 &"), nil, w))
		_ = w.Close()
		if got, err := io.ReadAll(r); string(got) != "1\n" || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
	})

	t.Run("a command cannot reach its other end", func(t *testing.T) {
		r, w := newPipe(t)
		succeeded(t, startPiped(t, s, limitsForkCmd("echo injected >/proc/self/fd/0; true"), r, nil))
		write(w, "own")
		_ = w.Close()
		if got, err := io.ReadAll(r); string(got) != "own" || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func TestPipelines(t *testing.T) {
	sb := newSandbox(t)
	first, second := openSession(t, sb), openSession(t, sb)
	pipeline := func(readerFirst bool, from, to sandbox.Cmd) (writer, reader *sandbox.Process) {
		r, w := newPipe(t)
		if readerFirst {
			reader = startPiped(t, second, to, r, nil)
		}
		writer = startPiped(t, first, from, nil, w)
		if !readerFirst {
			awaitUnread(t, r)
			reader = startPiped(t, second, to, r, nil)
		}
		_, _ = r.Close(), w.Close()
		return writer, reader
	}
	want := onHost(t, "", "seq 50000 | cksum")
	for _, readerFirst := range []bool{false, true} {
		writer, reader := pipeline(readerFirst, sandbox.Command("seq", "50000"), sandbox.Command("cksum"))
		succeeded(t, writer)
		if got := strings.TrimSpace(string(succeeded(t, reader).Stdout)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}

		writer, reader = pipeline(readerFirst, withLimits(sandbox.Command("yes"), sandbox.Limits{Output: 1000}), sandbox.Command("wc", "-c"))
		res, _ := testbox.Wait(t, writer)
		wantEnd(t, res, sandbox.OutputExceeded, 153)
		if got := strings.TrimSpace(string(succeeded(t, reader).Stdout)); got != "1000" {
			t.Errorf("%s bytes passed a limit of 1000", got)
		}
	}

	writer, reader := pipeline(true, sandbox.Command("yes"), sandbox.Command("head", "-n1"))
	succeeded(t, reader)
	res, err := testbox.Wait(t, writer)
	if wantEnd(t, res, sandbox.Signaled, 128+int(syscall.SIGPIPE)); err != nil {
		t.Error(err)
	}

	// A reader that never reads delays no timeout.
	r, w := newPipe(t)
	startPiped(t, second, sandbox.Command("sleep", "300"), r, nil)
	wantEnd(t, runCmd(t, first, sandbox.Cmd{Args: []string{"yes"}, Stdout: w, Timeout: 50 * time.Millisecond}), sandbox.TimedOut, 137)
}

func TestAFileAsInput(t *testing.T) {
	const content = "skipped,shown"
	eachMode(t, func(t *testing.T, opts ...sandbox.Option) {
		sb := newSandbox(t, append(opts, withSelf())...)
		name := makeTree(t, map[string]string{"in": content}) + "/in"
		before, _ := os.Stat(name)
		f, err := os.OpenFile(name, os.O_RDWR, 0)
		if err != nil {
			t.Fatal(err)
		}
		defer f.Close()
		run := func(cmd sandbox.Cmd) string {
			t.Helper()
			if _, err := f.Seek(int64(len("skipped,")), io.SeekStart); err != nil {
				t.Fatal(err)
			}
			cmd.Stdin = f
			return string(runCmd(t, sb, cmd).Stdout)
		}
		if got := run(role("map input")); got != "shown;shown;" {
			t.Errorf("mapped: %q", got)
		}
		if rest, _ := io.ReadAll(f); len(rest) > 0 {
			t.Errorf("%q would be read again", rest)
		}
		const attack = `echo x >&0; chmod 666 /proc/self/fd/0; echo x >>/proc/self/fd/0; (: >/proc/self/fd/0); touch -d @1 /proc/self/fd/0; cat`
		if got := run(limitsForkCmd(attack)); got != "shown" {
			t.Errorf("after writing to it, the command read %q", got)
		}
		after, _ := os.Stat(name)
		if hostFile(name) != content || after.Mode() != before.Mode() || !after.ModTime().Equal(before.ModTime()) {
			t.Errorf("the file changed: %q, %v, %v", hostFile(name), after.Mode(), after.ModTime())
		}
	})
}

func TestOtherFilesAsInputArePipes(t *testing.T) {
	sb, dir := newSandbox(t), makeTree(t, map[string]string{"huge": "x", "secret": "x"})
	if err := os.Truncate(dir+"/huge", 1<<40); err != nil {
		t.Fatal(err)
	}
	run := func(name string, flags int) (*sandbox.Result, error) {
		f, err := os.OpenFile(name, flags, 0)
		if err != nil {
			t.Fatal(err)
		}
		defer f.Close()
		cmd := limitsForkCmd("test -p /dev/stdin && head -c1 | wc -c")
		cmd.Stdin = f
		return sb.Run(t.Context(), cmd)
	}
	for _, name := range []string{dir + "/huge", "/proc/version", "/dev/zero"} {
		if res, err := run(name, os.O_RDONLY); err != nil || string(bytes.TrimSpace(res.Stdout)) != "1" {
			t.Errorf("%s: %v, %+v", name, err, res)
		}
	}
	if _, err := run(dir, os.O_RDONLY); !errors.Is(err, syscall.EISDIR) {
		t.Errorf("a directory: %v", err)
	}
	if _, err := run(dir+"/secret", os.O_WRONLY); !errors.Is(err, syscall.EBADF) {
		t.Errorf("a file that is not open for reading: %v", err)
	}
}

func TestReaderThatGoesFirstIsNoError(t *testing.T) {
	s := openSession(t, newSandbox(t))
	for _, limits := range []sandbox.Limits{{}, {Output: 1 << 30}} {
		for _, merged := range []bool{false, true} {
			r, w := newPipe(t)
			r.Close()
			cmd := sandbox.Command("yes")
			cmd.Limits, cmd.MergeOutput = limits, merged
			res, err := testbox.Wait(t, startPiped(t, s, cmd, nil, w))
			if err != nil || res.ExitCode != 128+int(syscall.SIGPIPE) {
				t.Errorf("with %+v, merged %v: %v, %v", limits, merged, res.Err(), err)
			}
		}
	}
}
