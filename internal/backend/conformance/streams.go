package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
)

func (f *fixture) streams(t *testing.T) {
	s := f.session
	const script, want = `echo 1 >&2; echo 2; echo 3 >/dev/stderr; cat /dev/stdin; echo 5 >&2`, "1\n2\n3\n4\n5\n"
	cmd := sandbox.Shell(script)
	cmd.Stdin, cmd.MergeOutput = strings.NewReader("4\n"), true
	if res := testbox.Run(t, s, cmd); string(res.Stdout) != want || res.Stderr != nil {
		t.Errorf("merged: %q and %q", res.Stdout, res.Stderr)
	}
	var both bytes.Buffer
	cmd = sandbox.Shell(script)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader("4\n"), &both, &both
	if res := testbox.Run(t, s, cmd); both.String() != want || res.Stdout != nil {
		t.Errorf("one writer: %q, captured %q", &both, res.Stdout)
	}

	idle, w := io.Pipe()
	defer w.Close()
	testbox.WantEnd(t, testbox.Run(t, s, sandbox.Cmd{Args: []string{"true"}, Stdin: idle}), sandbox.Exited, 0)

	big := bytes.Repeat([]byte("0123456789abcdef"), 1<<16)
	both.Reset()
	testbox.Run(t, s, sandbox.Cmd{Args: []string{"cat"}, Stdin: bytes.NewReader(big), Stdout: &both})
	if !bytes.Equal(both.Bytes(), big) {
		t.Errorf("cat gave %d bytes of %d", both.Len(), len(big))
	}
}

func (f *fixture) outputLimit(t *testing.T) {
	s := f.session
	res := testbox.Script(t, s, `printf head; head -c 100000 /dev/zero; printf tail`)
	if out := string(res.Stdout); len(out) != 1000 || !strings.HasPrefix(out, "head") || !strings.HasSuffix(out, "tail") || res.StdoutDropped != 99008 {
		t.Errorf("kept %d bytes and dropped %d", len(out), res.StdoutDropped)
	}
}

func (f *fixture) failingWriter(t *testing.T) {
	s := f.session
	broken := testbox.WriterFunc(func([]byte) (int, error) { return 0, io.ErrShortBuffer })
	res, err := s.Run(t.Context(), sandbox.Cmd{Args: []string{"yes"}, Stdout: broken})
	if res == nil || !errors.Is(err, io.ErrShortBuffer) {
		t.Errorf("got %v, %v", res, err)
	}
}

func (f *fixture) interactive(t *testing.T) {
	s := f.session
	r, w := io.Pipe()
	cmd := sandbox.Shell(`echo ready; while read -r line; do echo "got $line"; done`)
	cmd.Stdin = r
	p, next := testbox.StartReady(t.Context(), t, s, cmd)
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
	testbox.WantEnd(t, res, sandbox.Exited, 0)
}

func (f *fixture) terminal(t *testing.T) {
	s := f.session
	r, w := io.Pipe()
	defer w.Close()
	cmd := sandbox.Shell(`stty -echo; test -t 0 -a -t 1 -a -t 2 && echo ready; stty size >/dev/tty; read -r _; stty size; exec sleep 300`)
	cmd.Stdin, cmd.TTY = r, &sandbox.TTY{Rows: 30, Cols: 100}
	if f.NoTerminal {
		if _, err := s.Start(t.Context(), cmd); !errors.Is(err, sandbox.ErrUnsupported) {
			t.Errorf("got %v, want ErrUnsupported", err)
		}
		return
	}
	p, next := testbox.StartReady(t.Context(), t, s, cmd)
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
	// Ctrl-C is sent repeatedly, because a shell may ignore it while it waits for stty.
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
