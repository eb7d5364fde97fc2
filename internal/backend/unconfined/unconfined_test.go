//go:build unix

package unconfined

import (
	"bytes"
	"errors"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/spec"
)

func TestSession(t *testing.T) {
	t.Setenv("CALLERS_OWN", "leaked")
	s, err := Engine{}.Open(t.Context(), backend.Request{Env: []string{"A=1"}, Workspace: &spec.Workspace{Dir: t.TempDir()}})
	if err != nil {
		t.Fatal(err)
	}
	if err := s.WriteFile(t.Context(), "d/f", strings.NewReader("file"), 0o644); err != nil {
		t.Fatal(err)
	}
	var out bytes.Buffer
	idle, w := io.Pipe()
	defer w.Close()
	start := func(script string) backend.Process {
		p, err := s.Start(t.Context(), backend.Command{Args: []string{"sh", "-c", script}, Shell: true, Dir: "d", Stdin: idle, Stdout: &out})
		if err != nil {
			t.Fatal(err)
		}
		return p
	}
	status, err := start(`sleep 300 & cat f; echo " $A$CALLERS_OWN" >&2; exit 3`).Wait()
	if err != nil || status.Code != 3 || out.String() != "file 1\n" {
		t.Errorf("%+v, %v, %q", status, err, &out)
	}
	if _, err := s.Start(t.Context(), backend.Command{Args: []string{"no-such-program"}, Stdout: &out}); !errors.Is(err, exec.ErrNotFound) {
		t.Errorf("a missing program: %v", err)
	}
	if err := s.ReadFile(t.Context(), "d/f", io.Discard, 3); !errors.Is(err, syscall.EFBIG) {
		t.Errorf("a long file: %v", err)
	}

	p := start(`sleep 300`)
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
	if status, _ := p.Wait(); status.Signal != syscall.SIGKILL {
		t.Errorf("after Close: %+v", status)
	}
	if _, err := s.Stat(t.Context(), "d"); !errors.Is(err, spec.ErrClosed) {
		t.Errorf("stat after Close: %v", err)
	}
}
