package main

import (
	"strings"
	"testing"
	"time"

	copying "github.com/sandbox/sandbox/internal/sys/progress"
)

func TestOnlyALongCopyShowsProgress(t *testing.T) {
	for delay, want := range map[time.Duration]int{0: 3, time.Hour: 1} {
		var shown []copying.Copy
		report := afterDelay(delay, func(at copying.Copy) { shown = append(shown, at) })
		report(copying.Copy{Bytes: 1})
		report(copying.Copy{Bytes: 2})
		report(copying.Copy{Bytes: 2, Done: true})
		if len(shown) != want || !shown[want-1].Done {
			t.Errorf("after a delay of %v: %+v", delay, shown)
		}
	}
}

func TestProgressWithoutATotalIsDrawn(t *testing.T) {
	var screen strings.Builder
	if err := newBar(&screen, "copying", -1).Set64(20 << 20); err != nil || !strings.Contains(screen.String(), "20 MiB") {
		t.Errorf("drew %q: %v", &screen, err)
	}
}
