package testbox

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
)

// Open returns a session that closes with the test.
func Open(t testing.TB, sb *sandbox.Sandbox) *sandbox.Session {
	t.Helper()
	s, err := sb.Open(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Errorf("close the session: %v", err)
		}
	})
	return s
}

// Run runs cmd, and fails the test if it cannot be run. A non-zero exit is no failure.
func Run(t testing.TB, r sandbox.Runner, cmd sandbox.Cmd) *sandbox.Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	res, err := r.Run(ctx, cmd)
	if err != nil {
		t.Fatalf("run %.200q: %v", cmd.Args, err)
	}
	return res
}

// Script runs a shell script that may fail. The script gets args as $1, $2 and so on.
func Script(t testing.TB, r sandbox.Runner, script string, args ...string) *sandbox.Result {
	t.Helper()
	cmd := sandbox.Shell(script)
	cmd.Args = append(append(cmd.Args, "sh"), args...)
	return Run(t, r, cmd)
}

// Output runs a script that must succeed, and returns its trimmed output.
func Output(t testing.TB, r sandbox.Runner, script string, args ...string) string {
	t.Helper()
	res := Script(t, r, script, args...)
	if err := res.Err(); err != nil {
		t.Fatalf("%s: %v\n%s%s", script, err, res.Stdout, res.Stderr)
	}
	return strings.TrimSpace(string(res.Stdout))
}

// WantOutput checks that a script succeeds and prints want.
func WantOutput(t testing.TB, r sandbox.Runner, want, script string, args ...string) {
	t.Helper()
	if got := Output(t, r, script, args...); got != want {
		t.Errorf("%s\n got %q\nwant %q", script, got, want)
	}
}

// WantRefused checks that a script fails. Exit code 127 does not count, because it
// means that a program is missing.
func WantRefused(t testing.TB, r sandbox.Runner, script string, args ...string) {
	t.Helper()
	if res := Script(t, r, script, args...); res.ExitCode == 0 || res.ExitCode == 127 {
		t.Errorf("%s %q: exit %d, want a refusal\n%s%s", script, args, res.ExitCode, res.Stdout, res.Stderr)
	}
}

// WantEnd checks why a command ended, and its exit code.
func WantEnd(t *testing.T, res *sandbox.Result, reason sandbox.Reason, code int) {
	t.Helper()
	if res.Reason != reason || res.ExitCode != code {
		t.Errorf("ended %s with %d, want %s with %d\n%s", res.Reason, res.ExitCode, reason, code, res.Stderr)
	}
}

// StartReady starts cmd and waits until it prints "ready". Each call of the
// returned function gives the next line of output, or "" once the output has ended.
func StartReady(ctx context.Context, t *testing.T, s *sandbox.Session, cmd sandbox.Cmd) (*sandbox.Process, func() string) {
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

// FileCalls returns one call of each of a session's file methods, by name. CopyIn
// copies src, and CopyOut writes beside it. Both that and ReadDir read the working
// directory, and the others use a file named f.
func FileCalls(s *sandbox.Session, src string) map[string]func(context.Context) error {
	return map[string]func(context.Context) error{
		"WriteFile": func(ctx context.Context) error { return s.WriteFile(ctx, "f", []byte("new"), 0o644) },
		"CopyIn":    func(ctx context.Context) error { return s.CopyIn(ctx, src, "copy") },
		"CopyOut":   func(ctx context.Context) error { return s.CopyOut(ctx, ".", src+"-out") },
		"Create": func(ctx context.Context) error {
			w, err := s.Create(ctx, "f", 0o644)
			if err != nil {
				return err
			}
			_, _ = w.Write([]byte("new")) // Close reports an error
			return w.Close()
		},
		"Open": func(ctx context.Context) error {
			f, err := s.Open(ctx, "f")
			if err != nil {
				return err
			}
			return f.Close()
		},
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

// Wait is p.Wait, but fails the test if p never ends.
func Wait(t *testing.T, p *sandbox.Process) (res *sandbox.Result, err error) {
	t.Helper()
	err = Returns(t, func() (err error) {
		res, err = p.Wait()
		return err
	})
	return res, err
}
