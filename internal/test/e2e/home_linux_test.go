package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
)

func TestHomeFollowsTheEnvironment(t *testing.T) {
	sb := newSandbox(t, sandbox.WithEnv("HOME=/tmp"))
	if res := runCmd(t, sb, sandbox.Cmd{Args: []string{"pwd"}, Dir: "~"}); string(res.Stdout) != "/tmp\n" {
		t.Errorf("in %q", res.Stdout)
	}
	s := openSession(t, newSandbox(t, sandbox.WithEnv("HOME=")))
	if err := s.WriteFile(t.Context(), "~/tmp/x", nil, 0o644); err == nil || !strings.Contains(err.Error(), "HOME") {
		t.Errorf("with an empty HOME: %v", err)
	}
}

func TestWrapEntersADirectoryNamedTilde(t *testing.T) {
	dir := makeTree(t, map[string]string{"~/f": "literal"})
	cmd := exec.Command("cat", "f")
	cmd.Dir = dir + "/~"
	if err := newSandbox(t, sandbox.WithWorkspace(dir)).Wrap(cmd); err != nil {
		t.Fatal(err)
	}
	if out, err := cmd.CombinedOutput(); err != nil || string(out) != "literal" {
		t.Errorf("%q, %v", out, err)
	}
}
