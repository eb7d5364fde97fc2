//go:build unix

package proto

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/unconfined"
	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/spec"
)

// localGuest runs real processes, without walls.
type localGuest struct {
	seeds []Entropy
	clock time.Time
	files []byte

	applied      []map[string]baseline.State
	cannotFreeze error
	steps        []string // of Reseed, and of the calls around a snapshot
}

func (g *localGuest) SetClock(now time.Time) error {
	g.clock = now
	return nil
}

func (g *localGuest) Reseed(e *Entropy) error {
	g.seeds, g.steps = append(g.seeds, *e), append(g.steps, "reseed")
	return nil
}

func (g *localGuest) Open(ctx context.Context, setup *Setup, files io.Reader) (s Session, err error) {
	if g.files, err = io.ReadAll(files); err != nil {
		return nil, err
	}
	if setup.Spec.Workspace == nil {
		return nil, spec.Conflict("no workspace")
	}
	inner, err := unconfined.Engine{}.Open(ctx, backend.RequestFor(&setup.Spec, false))
	return localSession{inner, g}, err
}

func (*localGuest) Prepare(_ context.Context, setup *Setup) ([]spec.LayerStatus, error) {
	return []spec.LayerStatus{{Layer: spec.Seccomp, Enforced: setup.Spec.On(spec.Seccomp)}}, nil
}

func (*localGuest) Quiesce() {}

func (g *localGuest) Freeze() error {
	g.steps = append(g.steps, "freeze")
	return g.cannotFreeze
}

func (g *localGuest) Thaw() error {
	g.steps = append(g.steps, "thaw")
	return nil
}

func (g *localGuest) Replace(files map[string][]byte) error {
	g.steps = append(g.steps, fmt.Sprintf("replace %s", files))
	return nil
}

func (g *localGuest) EndCommands() error {
	g.steps = append(g.steps, "end commands")
	return nil
}

func (*localGuest) Flush() {}

type localSession struct {
	backend.Session
	guest *localGuest
}

func (s localSession) Applied(_ context.Context, files map[string]baseline.State) error {
	s.guest.applied = append(s.guest.applied, files)
	return nil
}

func (s localSession) Update(_ context.Context, files io.Reader) (err error) {
	s.guest.files, err = io.ReadAll(files)
	return err
}

func (localSession) Export(_ context.Context, what Export, w io.Writer) error {
	if _, err := w.Write(make([]byte, 3*maxData)); err != nil || what == ExportChanges {
		return err
	}
	return syscall.ENOSPC
}

// overSocketPairs gives each call one end of a new pair, and serve the other.
func overSocketPairs(serve func(net.Conn)) Dialer {
	return func(context.Context) (net.Conn, error) {
		syscall.ForkLock.RLock()
		defer syscall.ForkLock.RUnlock()
		fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
		if err != nil {
			return nil, err
		}
		var conns [2]net.Conn
		for i, fd := range fds {
			f := os.NewFile(uintptr(fd), "socket")
			defer f.Close()
			if conns[i], err = net.FileConn(f); err != nil {
				return nil, err
			}
		}
		go serve(conns[1])
		return conns[0], nil
	}
}

func connect(t *testing.T) (*Client, *localGuest) {
	g := new(localGuest)
	server := &Server{Guest: g}
	c := NewClient(overSocketPairs(server.ServeConn), time.Minute, asIs)
	t.Cleanup(func() {
		c.Close()
		_ = server.reset()
	})
	return c, g
}

func open(t *testing.T) *Client {
	c, _ := connect(t)
	if err := c.Open(t.Context(), &Setup{Spec: spec.Spec{Workspace: &spec.Workspace{Dir: t.TempDir()}}}, nothing); err != nil {
		t.Fatal(err)
	}
	return c
}

func start(t *testing.T, c *Client, script string, cmd backend.Command) backend.Process {
	t.Helper()
	cmd.Args = append([]string{"sh", "-c", script, "sh"}, cmd.Args...)
	p, err := c.Start(t.Context(), cmd)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestHelloAndOpen(t *testing.T) {
	c, g := connect(t)
	ctx := t.Context()
	if err := errors.Join(c.Hello(ctx), c.Hello(ctx)); err != nil {
		t.Fatal(err)
	}
	if g.seeds[0] == g.seeds[1] || time.Since(g.clock).Abs() > time.Minute {
		t.Errorf("seeds %x, at %v", g.seeds, g.clock)
	}
	if layers, err := c.Prepare(ctx, &Setup{}); err != nil || len(layers) != 1 || !layers[0].Enforced {
		t.Errorf("Prepare: %v, %v", layers, err)
	}
	if _, err := c.Stat(ctx, "x"); !errors.Is(err, spec.ErrClosed) {
		t.Errorf("before Open: %v", err)
	}
	if err := c.Open(ctx, &Setup{}, nothing); !errors.Is(err, spec.ErrConflict) {
		t.Errorf("a refused Open: %v", err)
	}
	dir, files := t.TempDir(), bytes.Repeat([]byte("files"), 100_000)
	err := c.Open(ctx, &Setup{Spec: spec.Spec{Workspace: &spec.Workspace{Dir: dir}}}, func(w io.Writer) error {
		_, err := w.Write(files)
		return err
	})
	if err != nil || c.Workdir() != dir || !bytes.Equal(g.files, files) {
		t.Errorf("Open: %v, in %q, with %d bytes", err, c.Workdir(), len(g.files))
	}
}

func TestStreamsAndStatus(t *testing.T) {
	input := bytes.Repeat([]byte("0123456789"), 500_000)
	var stdout, stderr bytes.Buffer
	status, err := start(t, open(t), `cat; printf %s "$1$V" >&2; exit 3`, backend.Command{
		Args: []string{"\xff"}, Env: []string{"V=\xfe"}, Stdin: bytes.NewReader(input), Stdout: &stdout, Stderr: &stderr,
	}).Wait()
	if err != nil || !status.Exited || status.Code != 3 || !bytes.Equal(stdout.Bytes(), input) || stderr.String() != "\xff\xfe" {
		t.Fatalf("%+v, %v, %d bytes, %q", status, err, stdout.Len(), stderr.String())
	}
}

func TestMissingProgram(t *testing.T) {
	_, err := open(t).Start(t.Context(), backend.Command{Args: []string{"no-such-program"}, Stdout: io.Discard})
	if !errors.Is(err, exec.ErrNotFound) || !strings.Contains(err.Error(), "no-such-program") {
		t.Fatal(err)
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

func TestSignalPassesAFullInput(t *testing.T) {
	p := start(t, open(t), "exec sleep 300", backend.Command{Stdin: zeros{}, Stdout: io.Discard})
	time.Sleep(50 * time.Millisecond)
	if err := p.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if status, err := p.Wait(); err != nil || status.Signal != syscall.SIGTERM {
		t.Fatalf("%+v, %v", status, err)
	}
	if err := p.Signal(syscall.SIGTERM); !errors.Is(err, os.ErrProcessDone) {
		t.Errorf("after the end: %v", err)
	}
}

func TestFailedWriterEndsTheOutput(t *testing.T) {
	full := errors.New("full")
	r, w := io.Pipe()
	r.CloseWithError(full)
	if status, err := start(t, open(t), "exec yes", backend.Command{Stdout: w}).Wait(); !errors.Is(err, full) || !status.Exited {
		t.Fatalf("%+v, %v", status, err)
	}
}

func TestCloseEndsAWait(t *testing.T) {
	c := open(t)
	p := start(t, c, "exec sleep 300", backend.Command{Stdout: io.Discard})
	c.Close()
	if status, err := p.Wait(); status.Exited || !errors.Is(err, spec.ErrClosed) {
		t.Fatalf("%+v, %v", status, err)
	}
}

func TestConcurrentCommands(t *testing.T) {
	c := open(t)
	var wg sync.WaitGroup
	for i := range 20 {
		var out strings.Builder
		p := start(t, c, "cat", backend.Command{Stdin: strings.NewReader(fmt.Sprint(i)), Stdout: &out})
		wg.Go(func() {
			if _, err := p.Wait(); err != nil || out.String() != fmt.Sprint(i) {
				t.Errorf("%d: %q, %v", i, out.String(), err)
			}
		})
	}
	wg.Wait()
}

func TestFiles(t *testing.T) {
	c, ctx := open(t), t.Context()
	content := bytes.Repeat([]byte("x"), 200_000)
	if err := errors.Join(c.WriteFile(ctx, "a/b", bytes.NewReader(content), 0o600), c.MkdirAll(ctx, "d/e", 0o700), c.Symlink(ctx, "a/b", "l")); err != nil {
		t.Fatal(err)
	}
	var got bytes.Buffer
	if err := c.ReadFile(ctx, "l", &got, int64(len(content))); err != nil || !bytes.Equal(got.Bytes(), content) {
		t.Errorf("read %d bytes: %v", got.Len(), err)
	}
	if err := c.ReadFile(ctx, "l", io.Discard, 10); !errors.Is(err, syscall.EFBIG) {
		t.Errorf("over the limit: %v", err)
	}
	if err := c.ReadFile(ctx, "none", io.Discard, 10); !errors.Is(err, fs.ErrNotExist) || !errors.As(err, new(*fs.PathError)) {
		t.Errorf("a missing file: %v", err)
	}
	want, _ := os.Stat(filepath.Join(c.Workdir(), "l"))
	if info, err := c.Stat(ctx, "l"); err != nil || info.Name != "l" || info.Size != want.Size() || info.Mode != 0o600 || !info.ModTime.Equal(want.ModTime()) {
		t.Errorf("%+v, %v", info, err)
	}
	broken := errors.New("broken")
	if err := c.WriteFile(ctx, "f", iotest.ErrReader(broken), 0o600); !errors.Is(err, broken) || c.Err() != nil {
		t.Errorf("a source that fails: %v, and then %v", err, c.Err())
	}
	if err := c.WriteFile(ctx, "a/b/c", io.LimitReader(zeros{}, 5<<20), 0o600); !errors.Is(err, syscall.ENOTDIR) {
		t.Errorf("a refusal before the content has come: %v", err)
	}
	for i := range dirBatch + 1 {
		if err := os.WriteFile(filepath.Join(c.Workdir(), "d/e", fmt.Sprint(i)), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if list, err := c.ReadDir(ctx, "d/e"); err != nil || len(list) != dirBatch+1 {
		t.Errorf("%d entries: %v", len(list), err)
	}
}

func TestAPartNeverPassesForTheWhole(t *testing.T) {
	c := open(t)
	some := func(r io.Reader) error {
		_, err := io.CopyN(io.Discard, r, 100)
		return err
	}
	if err := c.Export(t.Context(), ExportChanges, some); err != nil {
		t.Error(err)
	}
	if err := c.Export(t.Context(), ExportRoot, some); !errors.Is(err, syscall.ENOSPC) {
		t.Error(err)
	}
}

func TestDial(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer l.Close()
	go func() {
		if conn, err := l.Accept(); err == nil {
			n, _ := io.Copy(io.Discard, conn)
			fmt.Fprintln(conn, n)
			conn.Close()
		}
	}()
	c := open(t)
	conn, err := c.Dial(t.Context(), "tcp", l.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now())
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("past the deadline: %v", err)
	}
	_ = conn.SetDeadline(time.Time{})
	_, errWrite := conn.Write(make([]byte, 1<<20))
	errClose := conn.(interface{ CloseWrite() error }).CloseWrite()
	answer, errRead := io.ReadAll(bufio.NewReader(conn))
	if err := errors.Join(errWrite, errClose, errRead); err != nil || string(answer) != "1048576\n" {
		t.Errorf("%q, %v", answer, err)
	}
	l.Close()
	if _, err := c.Dial(t.Context(), "tcp", l.Addr().String()); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a closed port: %v", err)
	}
}
