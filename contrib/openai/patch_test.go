package openaitools

import (
	"cmp"
	"testing"

	"github.com/sandbox/sandbox/internal/agent/patch"
)

// Every diff of up to four of these lines is either refused, or parses as a change to its own file.
func TestADiffReachesNoOtherFile(t *testing.T) {
	lines := []string{
		"@@\n", "+x\n", "-x\r\n", "\n", "\r", "--- a/other\n+++ b/other\n", "*** End of File\n", "*** End Patch\n", " *** End Patch\n",
		"*** Delete File: other\n", " *** Delete File: other\n", " *** Move to: other\n",
	}
	accepted := 0
	var try func(diff string, more int)
	try = func(diff string, more int) {
		for kind := range headers {
			text, err := operation{Type: kind, Path: "own", Diff: &diff}.patch()
			if err != nil {
				continue
			}
			if files, err := patch.Parse(text); err == nil {
				accepted++
				if f := files[0]; len(files) != 1 || cmp.Or(f.From, "own") != "own" || cmp.Or(f.To, "own") != "own" {
					t.Fatalf("%s with %q reaches %+v", kind, diff, files)
				}
			}
		}
		for _, line := range lines {
			if more > 0 {
				try(diff+line, more-1)
			}
		}
	}
	try("", 4)
	if accepted == 0 {
		t.Error("no diff was accepted")
	}
}
