package main

import (
	"maps"
	"slices"
	"strings"
)

// wholeSuite names a made-up test that passes if its suite ran to the end.
const wholeSuite = "(to-the-end)"

// outcome is one test's result. Its status is PASS, FAIL or SKIP, or empty if the
// test never reported.
type outcome struct{ status, log string }

// parse reads the output of -test.v=test2json, where ^V starts each status line.
func parse(output string) map[string]outcome {
	tests := map[string]outcome{}
	chunks := strings.Split(output, "\x16")
	for i, chunk := range chunks[1:] {
		line, _, _ := strings.Cut(chunk, "\n")
		switch f := strings.Fields(line); {
		case line == "PASS" || line == "FAIL":
			tests[wholeSuite] = outcome{status: "PASS"}
		case len(f) >= 3 && f[0] == "---" && tests[f[2]].status != "FAIL":
			_, log, _ := strings.Cut(chunks[i], "\n")
			tests[f[2]] = outcome{strings.TrimSuffix(f[1], ":"), strings.TrimSpace(log)}
		}
	}
	if tests[wholeSuite].status == "" {
		tests[wholeSuite] = outcome{"FAIL", chunks[len(chunks)-1]}
	}
	return tests
}

// differing returns the tests whose status differs, in order.
func differing(a, b map[string]outcome) []string {
	all := maps.Clone(a)
	maps.Copy(all, b)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool { return a[name].status == b[name].status })
}
