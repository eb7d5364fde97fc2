package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestDifferences(t *testing.T) {
	outside := parse("\x16=== RUN   A\n\x16--- PASS: A (0.00s)\n\x16--- PASS: B (0.00s)\n\x16--- PASS: C (0.00s)\n\x16--- PASS: D\n\x16PASS\n")
	// A prints a child's status line, B fails and then passes in a fork, and C crashes.
	inside := parse("\x16=== RUN   A\n--- FAIL: A (0.00s)\n\x16--- PASS: A (0.00s)\n" +
		"\x16=== RUN   B\nwhy\n\x16--- FAIL: B (0.00s)\n\x16--- PASS: B\n\x16--- SKIP: D\n\x16=== RUN   C\npanic: oops\n")
	if got, want := differing(outside, inside), []string{wholeSuite, "B", "C", "D"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if inside["B"].log != "why" || !strings.Contains(inside[wholeSuite].log, "oops") {
		t.Errorf("logs: %+v", inside)
	}
}

func TestEveryIntendedDifferenceIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../../docs/compatibility.md")
	if err != nil {
		testenv.Lacks(t, "checkout", err.Error())
	}
	for _, row := range intended {
		if !strings.Contains(string(page), "| "+row.cause+" |") {
			t.Errorf("the page has no row %q", row.cause)
		}
		if intendedFor(row.setUp, row.suite, wholeSuite) != "" {
			t.Errorf("a crash of %s would count as intended", row.suite)
		}
	}
}
