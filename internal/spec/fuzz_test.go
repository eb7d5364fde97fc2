package spec

import (
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// A list of processors passes just if it fits the grammar of cpuset(7), with ranges that ascend.
func FuzzCPUList(f *testing.F) {
	for _, list := range []string{"2", "0-3, 8", "3-1", "1 2", "0,", "65536", "+1"} {
		f.Add(list)
	}
	grammar := regexp.MustCompile(`^(\d+)(?:-(\d+))?$`)
	f.Fuzz(func(t *testing.T, list string) {
		want := true
		for item := range strings.SplitSeq(list, ",") {
			match := grammar.FindStringSubmatch(strings.TrimSpace(item))
			if match == nil {
				want = false
				break
			}
			first, _ := strconv.ParseFloat(match[1], 64)
			last, _ := strconv.ParseFloat(match[2], 64)
			want = want && max(first, last) < 1<<16 && (match[2] == "" || first <= last)
		}
		if got := isCPUList(list); got != want {
			t.Errorf("%q passes: %t, want %t", list, got, want)
		}
	})
}
