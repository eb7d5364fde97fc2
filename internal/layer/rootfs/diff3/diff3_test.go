package diff3

import (
	"bytes"
	"errors"
	"flag"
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

var seeds = flag.Int("merge.seeds", 200, "how many random merges to compare with git's")

func TestMerge(t *testing.T) {
	const conflict = "<conflict>"
	// Each character is a line.
	lines := func(s string) string { return strings.Join(strings.Split(s, ""), "\n") + "\n" }
	for _, c := range []struct{ name, base, ours, theirs, want string }{
		{"different lines", lines("abc"), lines("Abc"), lines("abC"), lines("AbC")},
		{"the same line", lines("abc"), lines("aXc"), lines("aYc"), conflict},
		{"adjacent lines", lines("abcd"), lines("aBcd"), lines("abCd"), conflict},
		{"the same edit", lines("abcde"), lines("aXcde"), lines("aXcdE"), lines("aXcdE")},
		{"insertions at one place", lines("ab"), lines("aXb"), lines("aYb"), conflict},
		{"an edit within a deletion", lines("abcde"), lines("ae"), lines("abCde"), conflict},
		{"a deletion and an insertion", lines("abcde"), lines("bcde"), lines("abcdXe"), lines("bcdXe")},
		{"lines unique only within an edit", lines("abcde-abcde"), lines("AbcdE-abcde"), lines("abCde-abcde"), lines("AbCdE-abcde")},
		{"no unique line between two edits", lines("axxyyxxb"), lines("AxxyyxxB"), lines("axxYyxxb"), conflict},
		{"one of a run, deleted by both", lines("abxxxc"), lines("abxxc"), lines("aBxxc"), conflict},
		{"a block that could slide", lines("ab}_c"), lines("ab}_d}_c"), lines("aB}_c"), lines("aB}_d}_c")},
		{"one insertion, aligned in two ways", lines("abcd}ef}r"), lines("ab}}rX_Yr"), lines("abcd}ef}rX_Yr"), conflict},
		{"CRLF", "a\r\nb\r\nc\r\n", "A\r\nb\r\nc\r\n", "a\r\nb\r\nC\r\n", "A\r\nb\r\nC\r\n"},
		{"converted line endings", "a\r\nb\r\nc\r\n", "a\nb\nc\n", "a\r\nb\r\nC\r\n", conflict},
		{"no final newline", "a\nb\nc", "A\nb\nc", "a\nb\nC", "A\nb\nC"},
		{"a final newline added", "a\nb\nc", "A\nb\nc", "a\nb\nc\n", "A\nb\nc\n"},
		{"a final newline removed before an addition", "a\nb\n", "a\nb", "a\nb\nc\n", conflict},
		{"an empty base", "", "a\n", "b\n", conflict},
		{"emptied by one", "a\n", "", "a\n", ""},
		{"lines that look like a patch", "+++ \n@@ -1 +1 @@\n\\ x\n-a\n", "@\n@@ -1 +1 @@\n\\ x\n-a\n", "+++ \n@@ -1 +1 @@\n\\ x\n", "@\n@@ -1 +1 @@\n\\ x\n"},
	} {
		for _, sides := range [][2]string{{c.ours, c.theirs}, {c.theirs, c.ours}} {
			got, ok := Merge([]byte(c.base), []byte(sides[0]), []byte(sides[1]))
			if !ok {
				got = []byte(conflict)
			}
			if string(got) != c.want {
				t.Errorf("%s: got %q, want %q", c.name, got, c.want)
			}
		}
	}
}

// randomTexts returns a text and two edited copies. One line in repeats is one of a few
// common ones, as braces and empty lines are in code; for 0 none is.
func randomTexts(seed, repeats int) (texts [3][]byte) {
	r, count := rand.New(rand.NewPCG(uint64(seed), uint64(repeats))), 0
	ending := []string{"\n", "\r\n"}[r.IntN(2)]
	fresh := func(n int) (lines []string) {
		for range n {
			count++
			text := fmt.Sprint("line ", count)
			if repeats > 0 && r.IntN(repeats) == 0 {
				text = []string{"", "}", "\treturn err"}[r.IntN(3)]
			}
			lines = append(lines, text+ending)
		}
		return lines
	}
	edit := func(lines []string, n int) []string {
		lines = slices.Clone(lines)
		for range n {
			at := r.IntN(len(lines) + 1)
			lines = slices.Replace(lines, at, min(at+r.IntN(3), len(lines)), fresh(r.IntN(3))...)
		}
		return lines
	}
	base := fresh(r.IntN(80))
	shared, unended := edit(base, r.IntN(2)), r.IntN(4) == 0
	for i, lines := range [][]string{base, edit(shared, 1+r.IntN(3)), edit(shared, 1+r.IntN(3))} {
		texts[i] = []byte(strings.Join(lines, ""))
		if unended != (r.IntN(10) == 0) {
			texts[i] = bytes.TrimSuffix(texts[i], []byte(ending))
		}
	}
	return texts
}

func gitMerge(t *testing.T, dir string, texts [3][]byte) (merged []byte, ok bool) {
	for i, name := range []string{"base", "ours", "theirs"} {
		if err := os.WriteFile(filepath.Join(dir, name), texts[i], 0o600); err != nil {
			t.Fatal(err)
		}
	}
	cmd := exec.Command(testenv.Program(t, "git"), "merge-file", "-p", "ours", "base", "theirs")
	cmd.Dir = dir
	merged, err := cmd.Output()
	// The exit status is the number of conflicts, or 128 and more for an error.
	if exit, ok := errors.AsType[*exec.ExitError](err); err != nil && (!ok || exit.ExitCode() > 127) {
		t.Fatal(err)
	}
	return merged, err == nil
}

func TestAgainstGit(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	dir := t.TempDir()
	for _, repeats := range []int{0, 3} {
		var both, onlyGit, onlyWe int
		for seed := range *seeds {
			texts := randomTexts(seed, repeats)
			got, ok := Merge(texts[0], texts[1], texts[2])
			want, gitOK := gitMerge(t, dir, texts)
			if ok && gitOK && !bytes.Equal(got, want) || ok != gitOK && repeats == 0 {
				t.Errorf("seed %d, repeats %d: %q\ngot %q, %t\nwant %q, %t", seed, repeats, texts, got, ok, want, gitOK)
			}
			switch {
			case ok && gitOK:
				both++
			case gitOK:
				onlyGit++
			case ok:
				onlyWe++
			}
		}
		t.Logf("repeats %d: of %d, both merge %d, only git %d, and only this package %d", repeats, *seeds, both, onlyGit, onlyWe)
		// Repeated lines can be aligned in several ways, but that should rarely matter.
		if both < *seeds/3 || onlyGit+onlyWe > both/10 {
			t.Errorf("repeats %d: too few merges agree", repeats)
		}
	}
}

// An Apply that is interrupted and then repeated merges the same edits a second time.
func TestMergingAgainAddsNothing(t *testing.T) {
	for seed := range 5 * *seeds {
		texts := randomTexts(seed, 3*(seed%2))
		once, ok := Merge(texts[0], texts[1], texts[2])
		if twice, okTwice := Merge(texts[0], once, texts[2]); ok && okTwice && !bytes.Equal(once, twice) {
			t.Errorf("seed %d: %q\nonce %q\ntwice %q", seed, texts, once, twice)
		}
	}
}

func FuzzMerge(f *testing.F) {
	for seed := range 300 {
		texts := randomTexts(seed, seed%3)
		f.Add(texts[0], texts[1], texts[2])
	}
	f.Fuzz(func(t *testing.T, base, ours, theirs []byte) {
		for _, sides := range [][2][]byte{{ours, base}, {base, ours}, {ours, ours}} {
			if got, ok := Merge(base, sides[0], sides[1]); !ok || !bytes.Equal(got, ours) {
				t.Errorf("with one side's edits only, got %q, %t", got, ok)
			}
		}
		got, ok := Merge(base, ours, theirs)
		if swapped, okSwapped := Merge(base, theirs, ours); ok != okSwapped || !bytes.Equal(got, swapped) {
			t.Errorf("got %q, %t, but %q, %t with the sides swapped", got, ok, swapped, okSwapped)
		}
		// A line that is new on either side is never lost.
		original, merged := slices.Collect(strings.Lines(string(base))), slices.Collect(strings.Lines(string(got)))
		for _, side := range [][]byte{ours, theirs} {
			for text := range strings.Lines(string(side)) {
				if ok && !slices.Contains(original, text) && !slices.Contains(merged, text) {
					t.Errorf("%q is missing from %q", text, got)
				}
			}
		}
	})
}

// The largest text that is merged, in the shapes that make other algorithms quadratic.
func TestLargeTexts(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	const n = 500_000
	text := func(line func(i int) int) (b []byte) {
		for i := range n {
			b = fmt.Appendf(b, "%d\n", line(i))
		}
		return b
	}
	counting, same := text(func(i int) int { return i }), text(func(int) int { return 0 })
	for _, c := range [][2][]byte{{counting, text(func(i int) int { return n - i })}, {same, text(func(i int) int { return i % 2 })}} {
		if got, ok := Merge(c[0], c[1], c[0]); !ok || !bytes.Equal(got, c[1]) {
			t.Errorf("merged %t, to %d bytes", ok, len(got))
		}
	}
}
