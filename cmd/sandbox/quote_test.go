package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestShellWords(t *testing.T) {
	words := []string{"", "plain", "a b", "it's", "*.example.com", "~", "$(id)`id`", "!!", "é", "a\nb", "\x1b1", "\xff\\'", "\u202e", "=x", "{a,b}", "#"}
	line := shellWords(words)
	if printable(line) != line {
		t.Errorf("control characters in %q", line)
	}
	out, err := exec.Command(testenv.Program(t, "bash"), "-c", `printf '%s\0' `+line).Output()
	if want := strings.Join(words, "\x00") + "\x00"; err != nil || string(out) != want {
		t.Errorf("bash read %s as %q (%v)", line, out, err)
	}
}
