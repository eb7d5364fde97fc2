//go:build linux

package main

import (
	"slices"
	"strings"
)

// failures picks the failed tests out of a guest's output, to be repeated at the end of a
// run. A log that is cut to its last lines then still names them.
func failures(output string) string {
	const linesPerFailure = 25
	var picked, test []string
	for line := range strings.Lines(output) {
		switch trimmed := strings.TrimSpace(line); {
		case strings.HasPrefix(line, "--- FAIL"), strings.HasPrefix(line, "panic:"), strings.HasPrefix(line, "FAIL\t"):
			picked = slices.Concat(picked, test[max(0, len(test)-linesPerFailure):], []string{line})
			test = nil
		case strings.HasPrefix(trimmed, "--- FAIL"), strings.HasPrefix(line, "lab:"):
			picked = append(picked, line)
		case strings.HasPrefix(line, "--- "), strings.HasPrefix(line, "ok  \t"):
			test = nil
		case !strings.HasPrefix(trimmed, "=== ") && !strings.HasPrefix(trimmed, "--- "):
			test = append(test, line)
		}
	}
	return strings.Join(picked, "")
}
