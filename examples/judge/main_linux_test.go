package main

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox/internal/test/testbox"
)

type submission struct{ name, script, want string }

func wantVerdicts(t *testing.T, cases string, submissions []submission) {
	for _, s := range submissions {
		t.Run(s.name, func(t *testing.T) {
			program := t.TempDir() + "/submission"
			if err := os.WriteFile(program, []byte("#!/bin/sh\n"+s.script), 0o755); err != nil {
				t.Fatal(err)
			}
			limits := timeLimits{time.Minute, time.Minute}
			switch s.name {
			case "sleeps":
				limits.wall = 100 * time.Millisecond
			case "spins":
				limits.cpu = 50 * time.Millisecond
			}
			var out strings.Builder
			err := run(t.Context(), &out, program, cases, limits)
			testbox.SkipIfUnsupported(t, err)
			if n := strings.Count(out.String(), "\n"); err != nil || n == 0 || strings.Count(out.String(), ": "+s.want+" (") != n {
				t.Errorf("got %q, %v; want %s", &out, err, s.want)
			}
		})
	}
}

func TestVerdicts(t *testing.T) {
	cases := testbox.MakeTree(t, map[string]string{"one.in": "1 2\n", "one.out": "3\n"})
	wantVerdicts(t, cases, []submission{
		{"right", "read a b; echo $((a + b))", "accepted"},
		{"wrong", "echo 4", "wrong answer"},
		{"reads the answer", "cat '" + cases + "/one.out'", "runtime error"},
		{"spins", "while :; do :; done", "time limit exceeded"},
		{"sleeps", "sleep 300", "idleness limit exceeded"},
		{"hoards", "dd if=/dev/zero of=/dev/null bs=200M count=1", "memory limit exceeded"},
		{"forks", "for i in $(seq 40); do sleep 5 & done", "process limit exceeded"},
		{"floods", "yes", "output limit exceeded"},
		{"floods a file", "exec yes >/tmp/f", "output limit exceeded"},
	})
}

func TestInteractiveVerdicts(t *testing.T) {
	files := map[string]string{}
	for _, name := range []string{interactorName, "middle.in", "search.sh"} {
		files[name] = testbox.HostFile("testdata/guess/" + name)
	}
	wantVerdicts(t, testbox.MakeTree(t, files), []submission{
		{"right", files["search.sh"], "accepted"},
		{"guesses on and on", "exec yes 5", "wrong answer"},
		{"closes its output and reads", "echo 5; exec cat >/dev/null", "wrong answer"},
		{"spins", "while :; do :; done", "time limit exceeded"},
		{"sleeps", "read reply", "idleness limit exceeded"},
	})
}
