package patch

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

// randomPair returns a text and an edited copy, of few distinct lines that look like a patch's own.
func randomPair(r *rand.Rand) (before, after string) {
	words := []string{"a", "b", "a", " a", "a ", "", "", "-- a/x", "++ b/x", "- ", "@@ -1 +1 @@", "```", `\ No newline`, "*** End Patch", "diff --git a b", "\xff"}
	ends := [][]string{{"\n"}, {"\r\n"}, {"\n", "\r\n"}}[r.IntN(3)]
	line := func() string { return words[r.IntN(len(words))] + ends[r.IntN(len(ends))] }
	var lines []string
	for range r.IntN(30) {
		lines = append(lines, line())
	}
	mark := strings.Repeat(bom, r.IntN(5)/4)
	text := func() string {
		all := mark + strings.Join(lines, "")
		if r.IntN(4) == 0 {
			return strings.TrimSuffix(strings.TrimSuffix(all, "\n"), "\r")
		}
		return all
	}
	before = text()
	for range 1 + r.IntN(4) {
		at := r.IntN(len(lines) + 1)
		lines = slices.Replace(lines, at, min(len(lines), at+r.IntN(3)), []string{line(), line()}[:r.IntN(3)]...)
	}
	return before, text()
}

func TestWhatGitWritesAppliesExactly(t *testing.T) {
	git, dir := testenv.Program(t, "git"), t.TempDir()
	r, pairs := rand.New(rand.NewPCG(1, 2)), map[string][2]string{}
	for i := range 600 {
		before, after := randomPair(r)
		if before == after {
			continue
		}
		name := fmt.Sprint([]string{"f", "a b", "é\"", "b/"}[i%4], i)
		pairs[name] = [2]string{before, after}
		for side, text := range map[string]string{"a": before, "b": after} {
			file := filepath.Join(dir, side, name)
			if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
	for _, context := range []int{0, 1, 3} {
		cmd := exec.Command(git, "diff", "--no-index", "--no-prefix", fmt.Sprint("-U", context), "a", "b")
		cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "GIT_CONFIG_NOSYSTEM=1"}
		out, _ := cmd.Output() // its status is 1 if there are differences
		files, err := Parse(string(out))
		if err != nil || len(files) != len(pairs) {
			t.Fatalf("%d of %d files: %v", len(files), len(pairs), err)
		}
		for _, f := range files {
			before, after := pairs[f.From][0], pairs[f.From][1]
			got, _, err := f.Apply(before)
			// A hunk that shows no carriage return cannot be told from a model's, which takes its
			// line ends from its neighbours.
			if context == 0 || strings.Count(before, "\n") < 2 {
				got, after = toLF(got), toLF(after)
			}
			if got != after || err != nil {
				t.Fatalf("-U%d %q: %q gives %q, %v; want %q\n%+v", context, f.From, before, got, err, after, f.hunks)
			}
		}
	}
}
