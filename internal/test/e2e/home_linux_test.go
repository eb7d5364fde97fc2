package sandbox_test

import (
	"errors"
	"os/exec"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
)

func conformHome(t *testing.T, s *sandbox.Session) {
	ctx := t.Context()
	callers := makeTree(t, map[string]string{"src/~": "copied"})
	t.Setenv("HOME", callers)
	if err := errors.Join(s.WriteFile(ctx, "~/d/x", []byte("written "), 0o644), s.CopyIn(ctx, "~/src", "~/d")); err != nil {
		t.Fatal(err)
	}
	wantOutput(t, s, "written copied", `test ! -e ./~ && cat "$HOME/d/x" "$HOME/d/~"`)
	if data, err := s.ReadFile(ctx, "~//d/x"); err != nil || string(data) != "written " {
		t.Errorf("read %q, %v", data, err)
	}
	if info, err := s.Stat(ctx, "~"); err != nil || !info.IsDir() {
		t.Errorf("stat %v, %v", info, err)
	}
	if entries, err := s.ReadDir(ctx, "~/d/"); err != nil || len(entries) != 2 {
		t.Errorf("list %v, %v", entries, err)
	}
	if res := runCmd(t, s, sandbox.Cmd{Args: []string{"cat", "x"}, Dir: "~/d"}); string(res.Stdout) != "written " {
		t.Errorf("in ~/d: %q%s", res.Stdout, res.Stderr)
	}

	for _, name := range []string{"./~", "~other", "d/~/x"} {
		if err := s.WriteFile(ctx, name, []byte("literal"), 0o644); err != nil {
			t.Fatal(err)
		}
		wantOutput(t, s, "literal", `cat "./$1" && rm "./$1"`, name)
	}
}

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
