package openaitools

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func TestOutputFitsEveryLimit(t *testing.T) {
	text, notes := "<"+strings.Repeat("é", 98)+">", strings.Repeat("n", 30)
	for limit := 1; limit < 140; limit++ {
		stdout, stderr := fit(text, notes, limit)
		if got := utf8.RuneCountInString(stdout + stderr); got > limit || got < min(limit-2, 130) || !utf8.ValidString(stdout) {
			t.Errorf("limit %d: got %d characters: %q, %q", limit, got, stdout, stderr)
		}
	}
	if got, want := shorten(text, 28), "<éé\n[94 characters cut]\néé>"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
