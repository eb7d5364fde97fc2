package main

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestOnlyTheFixWhoseTestsPassIsApplied(t *testing.T) {
	const (
		broken = "echo $(($1 - $2))\n"
		setup  = "echo 5 > want.out"
		test   = `[ "$(sh add.sh 2 3)" = "$(cat want.out)" ]`
		wrong  = "sed -i 's/-/*/' add.sh; touch litter"
		right  = "sed -i 's/-/+/' add.sh"
		later  = "echo 'echo 5' > add.sh"
	)
	for _, c := range []struct {
		fixes          []string
		err            error
		output, result string
	}{
		{[]string{wrong, "exit 3", right, later}, nil, "fix 2: the fix failed with code 3: \"\"\nfix 3: the tests pass\nfix 4: the tests pass\napplied fix 3\n", "echo $(($1 + $2))\n"},
		{[]string{wrong}, errNoFix, "fix 1: the tests failed with code 1", broken},
	} {
		dir := t.TempDir()
		for name, content := range map[string]string{"add.sh": broken, ".gitignore": "*.out\n"} {
			if err := os.WriteFile(dir+"/"+name, []byte(content), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		var out strings.Builder
		err := run(t.Context(), dir, setup, test, c.fixes, &out)
		if errors.Is(err, sandbox.ErrUnsupported) {
			testenv.Lacks(t, "overlay", err.Error())
		}
		if !errors.Is(err, c.err) || !strings.Contains(out.String(), c.output) {
			t.Fatalf("got %v, want %v and %q in:\n%s", err, c.err, c.output, &out)
		}
		if got, _ := os.ReadFile(dir + "/add.sh"); string(got) != c.result {
			t.Errorf("add.sh holds %q, want %q", got, c.result)
		}
		if entries, _ := os.ReadDir(dir); len(entries) != 2 {
			t.Errorf("the set-up or a failed fix left files: %v", entries)
		}
	}
}
