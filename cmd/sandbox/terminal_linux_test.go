package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// screen is a shell in a tmux server of the test's own.
type screen struct {
	*user
	socket string
}

func newScreen(t *testing.T, layers ...sandbox.Layer) *screen {
	t.Helper()
	testenv.Heavy(t)
	testenv.Program(t, "tmux")
	testenv.Program(t, "bash")
	dir, err := os.MkdirTemp("", "tmux") // a socket's path has to be short
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	s := &screen{userWith(t, layers...), dir + "/socket"}
	// The shell ends after the test, and would write its history while the home is being removed.
	s.env = append(s.env, "SHELL=/bin/sh", "S="+self(), "HISTFILE=/dev/null")
	s.tmux("-f", "/dev/null", "new-session", "-d", "-x", "100", "-y", "40", "env PS1='outer> ' bash --norc")
	t.Cleanup(func() { s.tmux("kill-server") })
	s.await("outer>")
	return s
}

func (s *screen) tmux(args ...string) string {
	s.t.Helper()
	return s.finish(s.program("tmux", append([]string{"-S", s.socket}, args...)...)).want(0).stdout
}

func (s *screen) press(keys ...string) { s.tmux(append([]string{"send-keys"}, keys...)...) }

func (s *screen) enter(line string) {
	s.press("-l", line)
	s.press("Enter")
}

func (s *screen) text() string { return s.tmux("capture-pane", "-p") }

// await waits for a line that starts so, which an echoed command does not.
func (s *screen) await(start string) {
	s.t.Helper()
	eventually(s.t, func() bool {
		return slices.ContainsFunc(strings.Split(s.text(), "\n"), func(line string) bool { return strings.HasPrefix(strings.TrimPrefix(line, "^C"), start) })
	}, func() string { return fmt.Sprintf("no line starts with %q:\n%s", start, s.text()) })
}

// prompt waits until the shell with that prompt is the one that reads.
func (s *screen) prompt(ps1 string) {
	s.t.Helper()
	eventually(s.t, func() bool { return strings.HasSuffix(strings.TrimSpace(s.text()), ps1) },
		func() string { return fmt.Sprintf("no prompt %q:\n%s", ps1, s.text()) })
}

func TestInteractiveShell(t *testing.T) {
	testenv.Slow(t)
	s := newScreen(t)
	testenv.Program(t, "vi")
	s.enter(`before=$(stty -g); $S run -t -e PS1='inner> ' -- bash --norc`)
	s.prompt("inner>")
	s.enter(`echo "host:$(cat /proc/sys/kernel/hostname) $(stty size)"`)
	s.await("host:sandbox 40 100")

	s.enter(`sh -c 'echo started; exec sleep 600'`)
	s.await("started")
	s.press("C-z")
	s.await("[1]+  Stopped")
	s.enter("bg; jobs")
	s.await("[1]+  Running")
	s.enter("clear; fg")
	s.await("sh -c 'echo started")
	eventually(t, func() bool { s.press("C-c"); return strings.Contains(s.text(), "inner>") }, s.text)
	s.enter(`echo "jobs:$(jobs | wc -l)"`)
	s.await("jobs:0")

	s.tmux("resize-window", "-x", "72", "-y", "20")
	s.enter(`until [ "$(stty size)" = '20 72' ]; do sleep 0.1; done; echo resized`)
	s.await("resized")

	s.enter("vi note")
	s.await("~")
	s.press("i", "typed in an editor", "Escape")
	s.enter(":wq")
	s.prompt("inner>")
	s.wantFile("note", "typed in an editor\n")

	s.enter("stty -echo intr ^A; exit 9")
	s.prompt("outer>")
	s.enter(`echo "status:$? $([ "$(stty -g)" = "$before" ] && echo restored)"`)
	s.await("status:9 restored")
}

func TestOnATerminal(t *testing.T) {
	testenv.Slow(t)
	s := newScreen(t, sandbox.Overlay)
	s.write("check", `before=$(stty -g); "$@"; echo "status:$? $([ "$(stty -g)" = "$before" ] && echo restored)"`)
	s.write("streams", `#!/bin/sh`+"\n"+`for fd in 0 1 2; do [ -t $fd ] && n=$((n+1)); done; echo "terminals:${n:-0}"`)
	const hint = "sandbox: if the sandbox withheld"
	for _, c := range []struct {
		line  string
		shows []string
	}{
		{"$S run ./streams", []string{"terminals:3", "status:0 restored"}},
		{"$S run --no-tty ./streams", []string{"terminals:0"}},
		{"$S run ./streams | cat", []string{"terminals:0"}},
		{"$S run nothing-here", []string{"status:127 restored"}},
		{"$S run --timeout 100ms sleep 600", []string{"sandbox: timed out", "status:124 restored"}},
		{"$S run cat /no/such", []string{hint, "status:1 restored"}},
		{"$S run false", []string{"status:1 restored"}},
		{`$S run --diff -c 'printf "a\033[2Kb\n" > f'`, []string{`+a\x1b[2Kb`}},
	} {
		s.enter("clear; sh check " + c.line)
		for _, line := range append(c.shows, "status:") {
			s.await(line)
		}
		if s.prompt("outer>"); strings.Contains(s.text(), hint) != slices.Contains(c.shows, hint) {
			t.Errorf("%s:\n%s", c.line, s.text())
		}
		s.enter("clear; echo cleared")
		s.await("cleared")
	}

	s.enter(`$S run ./streams & wait $!; echo "background:$?"`)
	s.await("background:0")

	s.enter(`$S run -c 'sh -c "echo started; exec sleep 600"; echo went on' | cat`)
	s.await("started")
	s.press("C-c")
	s.prompt("outer>")
	s.enter(`echo "piped:${PIPESTATUS[0]}"`)
	s.await("piped:130")
}
