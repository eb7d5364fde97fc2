package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/seccomp"
)

func (f *fixture) events(t *testing.T) {
	var seen testbox.Events
	sb := f.New(t, sandbox.WithObserver(seen.Add))
	s := testbox.Open(t, sb)
	testbox.Run(t, s, sandbox.Command("sh", "-c", "exit 3"))
	if _, err := s.Run(t.Context(), sandbox.Command("no-such-program")); err == nil {
		t.Error("a missing program ran")
	}
	testbox.StartReady(t.Context(), t, s, sandbox.Command("sh", "-c", "echo ready; exec sleep 300"))
	if err := sb.Close(); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, e := range seen.List() {
		if e.Session != s.ID() || e.Time.IsZero() {
			t.Errorf("in session %s: %+v", s.ID(), e)
		}
		got = append(got, fmt.Sprintf("%s %d %s%s %v", e.Kind, e.Command, strings.Join(e.Args, " "), e.Reason, e.Error != ""))
		if e.Kind == sandbox.EventExit && e.Command == 1 && (e.ExitCode != 3 || e.Usage.WallTime <= 0) {
			t.Errorf("the first exit: %+v", e)
		}
	}
	want := []string{
		"open 0  false", "start 1 sh -c exit 3 false", "exit 1 exited false", "start 2 no-such-program false", "exit 2  true",
		"start 3 sh -c echo ready; exec sleep 300 false", "exit 3 canceled true", "close 0  false",
	}
	if !slices.Equal(got, want) {
		t.Errorf("\n got %q\nwant %q", got, want)
	}
}

func (f *fixture) denialEvents(t *testing.T) {
	if f.Unconfined {
		return // it refuses nothing
	}
	var seen testbox.Events
	s := testbox.Open(t, f.New(t, sandbox.WithObserver(seen.Add), sandbox.WithSeccomp(seccomp.Default().Deny("symlink", "symlinkat"))))
	testbox.Output(t, s, `mkfifo ~/go; ! ln -s a ~/b`)
	if f.EarlierGuest {
		seen.Await(t, "the denial", func(e sandbox.Event) bool { return e.Kind == sandbox.EventDenial })
		return
	}
	testbox.Output(t, s, `(cat ~/go; ln -s a ~/b; sleep 300) >/dev/null 2>&1 &`)
	testbox.Output(t, s, `: >~/go`)
	seen.Await(t, "the background process", func(e sandbox.Event) bool {
		return e.Kind == sandbox.EventDenial && e.Command == 2 && strings.HasPrefix(e.Denial.Name, "symlink")
	})
	if got := seen.Kinds(); !strings.HasPrefix(got, "open start denial exit ") || strings.Count(got, "denial") != 2 {
		t.Errorf("got %s", got)
	}
}
