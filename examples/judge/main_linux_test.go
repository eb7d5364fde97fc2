package main

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox/internal/test/testbox"
)

func TestVerdicts(t *testing.T) {
	cases := t.TempDir()
	for name, content := range map[string]string{"one.in": "1 2\n", "one.out": "3\n"} {
		if err := os.WriteFile(cases+"/"+name, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	for _, row := range []struct{ name, script, want string }{
		{"right", "read a b; echo $((a + b))", "accepted"},
		{"wrong", "echo 4", "wrong answer"},
		{"reads the answer", "cat '" + cases + "/one.out'", "runtime error"},
		{"sleeps", "sleep 300", "time limit exceeded"},
		{"hoards", "dd if=/dev/zero of=/dev/null bs=200M count=1", "memory limit exceeded"},
		{"forks", "for i in $(seq 40); do sleep 5 & done", "process limit exceeded"},
		{"floods", "head -c 3000000 /dev/zero", "output limit exceeded"},
	} {
		t.Run(row.name, func(t *testing.T) {
			program := t.TempDir() + "/submission"
			if err := os.WriteFile(program, []byte("#!/bin/sh\n"+row.script), 0o755); err != nil {
				t.Fatal(err)
			}
			timeLimit := time.Minute
			if row.name == "sleeps" {
				timeLimit = 100 * time.Millisecond
			}
			var out strings.Builder
			err := run(t.Context(), &out, program, cases, timeLimit)
			testbox.SkipIfUnsupported(t, err)
			if err != nil || !strings.HasPrefix(out.String(), "one: "+row.want+" (") {
				t.Errorf("got %q, %v; want %s", &out, err, row.want)
			}
		})
	}
}
