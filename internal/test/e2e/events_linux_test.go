package e2e

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

// The command calls ptrace, which the default filter refuses, this many times.
const floodCalls = 20_000

func init() {
	roles["flood"] = func([]string) error {
		for range floodCalls {
			_ = syscall.PtraceCont(0, 0)
		}
		return nil
	}
}

func deniedName(part string) func(sandbox.Event) bool {
	return func(e sandbox.Event) bool { return e.Denial != nil && strings.Contains(e.Denial.Name, part) }
}

func TestEventsOfRunAndWrap(t *testing.T) {
	var first, second testbox.Events
	spoil := func(e sandbox.Event) {
		clear(e.Args)
		panic("in an observer")
	}
	sb := newSandbox(t, sandbox.WithObserver(spoil), sandbox.WithObserver(first.Add), sandbox.WithObserver(second.Add))
	type key struct{}
	_, err := sb.Run(context.WithValue(t.Context(), key{}, "value"), sandbox.Command("true"))
	wrapped := exec.Command("echo", "wrapped")
	mustDo(t, err, sb.Wrap(wrapped), wrapped.Run(), sb.Close())
	if want := strings.Repeat("open start exit close ", 2); first.Kinds() != want || second.Kinds() != want {
		t.Fatalf("the observers heard of %s and of %s", first.Kinds(), second.Kinds())
	}
	list := first.List()
	if list[1].Args[0] != "true" || list[5].Args[1] != "wrapped" || list[0].Session == list[4].Session || list[2].Context().Value(key{}) != "value" {
		t.Errorf("got %+v", list)
	}
}

func TestEventsShowTheShellToolsCommand(t *testing.T) {
	var seen testbox.Events
	tools := agenttools.New(openSession(t, newSandbox(t, sandbox.WithObserver(seen.Add))))
	_, err := tools.Shell(t.Context(), agenttools.ShellArgs{Command: "echo from a model"})
	mustDo(t, err)
	if e := seen.Await(t, "a start", func(e sandbox.Event) bool { return e.Kind == sandbox.EventStart }); !slices.Equal(e.Args, sandbox.Shell("echo from a model").Args) {
		t.Errorf("got %q", e.Args)
	}
}

func TestEventsOfHistoryAndApply(t *testing.T) {
	var seen testbox.Events
	dir := t.TempDir()
	sb := newSandbox(t, sandbox.WithObserver(seen.Add), sandbox.WithWorkspace(dir, rootfs.CopyOnWrite()))
	s := openSession(t, sb)
	cp, err := s.Checkpoint(t.Context())
	mustDo(t, err, s.Restore(t.Context(), cp), cp.Close())
	output(t, s, "touch a b")
	changes, err := s.Changes(t.Context())
	mustDo(t, err)
	defer changes.Close()
	mustDo(t, sb.Close(), changes.Apply(t.Context(), rootfs.Only("b")))
	if seen.Kinds() != "open checkpoint restore start exit close apply " {
		t.Fatal(seen.Kinds())
	}
	if e := seen.List()[6]; e.Session != s.ID() || !slices.Equal(e.Paths, []string{"b"}) || e.Count != 1 || filepath.Base(e.Dir) != filepath.Base(dir) {
		t.Errorf("got %+v", e)
	}
}

func TestEventsOfAProcessThatOutlivesItsCommand(t *testing.T) {
	testenv.Program(t, "curl")
	testenv.Program(t, "unshare")
	var seen testbox.Events
	w := egressWorld(t)
	port := w.HTTP(new(egressLog))
	dir := makeTree(t, map[string]string{".env": "A=1"})
	s := openSession(t, newSandbox(t, sandbox.WithObserver(seen.Add), sandbox.WithEgressPolicy(w.Policy("ok.test:"+port)), sandbox.WithWorkspace(dir)))
	output(t, s, `mkfifo /tmp/go`)
	output(t, s, `(cat /tmp/go; unshare -U true; curl ok.test:$1/page no.test; sleep 0.1; cat .env; sleep 300) >/dev/null 2>&1 &`, port)
	output(t, s, `: >/tmp/go`)
	for _, name := range []string{"unshare", "no.test", ".env"} {
		if e := seen.Await(t, name, deniedName(name)); e.Command != 2 && name != ".env" {
			t.Errorf("%s went to command %d", name, e.Command)
		}
	}
	var decisions []sandbox.NetworkDecision
	for _, e := range seen.List() {
		if e.Network != nil {
			decisions = append(decisions, *e.Network)
		}
	}
	if got, want := fmt.Sprint(decisions), fmt.Sprintf("[{ok.test %s true ok.test:%[1]s  GET /page} {no.test 0 false  no rule allows it  }]", port); got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}

func TestMicroVMEvents(t *testing.T) {
	var seen testbox.Events
	w := egressWorld(t)
	port := w.HTTP(new(egressLog))
	s := openSession(t, newSandbox(t, microVM(t), sandbox.WithObserver(seen.Add), sandbox.WithEgressPolicy(w.Policy("ok.test:"+port))))
	output(t, s, `(sleep 1; curl ok.test:$1 no.test) >/dev/null 2>&1 &`, port)
	seen.Await(t, "the allowed host", func(e sandbox.Event) bool { return e.Network != nil && e.Network.Allowed })
	seen.Await(t, "the refused host", deniedName("no.test"))
}

func TestEventsOfAFloodAreCountedAndStallNothing(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	var seen testbox.Events
	release := make(chan struct{})
	sb := newSandbox(t, withSelf(), sandbox.WithObserver(func(e sandbox.Event) {
		<-release
		seen.Add(e)
	}))
	res := runCmd(t, sb, role("flood"))
	close(release)
	mustDo(t, res.Err(), sb.Close())
	counts := map[sandbox.EventKind]int{}
	for _, e := range seen.List() {
		counts[e.Kind] += max(e.Count, 1)
	}
	if counts[sandbox.EventDenial]+counts[sandbox.EventDropped] != floodCalls || counts[sandbox.EventDropped] == 0 || !strings.HasSuffix(seen.Kinds(), "exit close ") {
		t.Errorf("got %v", counts)
	}
}

func TestEventLogHoldsNoSecret(t *testing.T) {
	testenv.Program(t, "curl")
	var seen testbox.Events
	w, log := egressWorld(t), filepath.Join(t.TempDir(), "events")
	api := "https://api.test:" + w.HTTPS(new(egressLog))
	b := newEgressBox(t, egressBind(w.Policy(api), "api.test"),
		sandbox.WithEventLog(log), sandbox.WithObserver(seen.Add), sandbox.WithEnv("OUTER=hush-outer", "UNUSED=hush-unused"))
	b.works(fmt.Sprintf(`: %s %s %s hush-outer hush-inner; curl -s $INNER.test; curl -fsS -H "Key: $TOKEN" "%s/$OUTER?key=hush-query" %s`,
		egressKey, url.QueryEscape(egressKey), base64.StdEncoding.EncodeToString([]byte(egressKey)), api, strings.Replace(api, "//", "//me:hush-password@", 1)),
		"hellohello", "INNER=hush-inner")
	if _, err := b.Run(t.Context(), sandbox.Command(egressKey)); err == nil {
		t.Error("a missing program ran")
	}
	mustDo(t, b.Close())

	text := hostFile(log)
	for _, secret := range []string{egressKey, base64.StdEncoding.EncodeToString([]byte(egressKey))[:16], "hush"} {
		if strings.Contains(text, secret) {
			t.Errorf("%q is in:\n%s", secret, text)
		}
	}
	for _, mask := range []string{"[$TOKEN]", `"path":"/[$OUTER]"`, `"host":"[$INNER].test"`, "?[redacted]", "//[redacted]@"} {
		if !strings.Contains(text, mask) {
			t.Errorf("%q is not in:\n%s", mask, text)
		}
	}
	// The file has what an observer gets, in a form that reads back.
	lines := slices.Collect(strings.Lines(text))
	if len(lines) != len(seen.List()) {
		t.Fatalf("%d lines for %s", len(lines), seen.Kinds())
	}
	for i, want := range seen.List() {
		var got sandbox.Event
		mustDo(t, json.Unmarshal([]byte(lines[i]), &got))
		fields := func(e sandbox.Event) []any {
			return []any{e.Kind, e.Time.UnixNano(), e.Session, e.Command, e.Args, e.ExitCode, e.Reason, e.Usage, e.Denial, e.Network, e.Error}
		}
		if !reflect.DeepEqual(fields(got), fields(want)) {
			t.Errorf("%s reads as %+v, want %+v", lines[i], got, want)
		}
	}
	if err := json.Unmarshal([]byte(`{"version":2,"kind":"open"}`), new(sandbox.Event)); err == nil {
		t.Error("a later version was read")
	}
}

func TestEventLogIsOutOfReach(t *testing.T) {
	top := makeTree(t, map[string]string{"w/sub/": "", "w/out": "->../safe", "rw/": "", "safe/": "", "in": "->w/sub", "via": "->w/out"})
	policy := options{sandbox.WithWorkspace(top + "/w"), sandbox.WithReadWrite(top + "/rw"), sandbox.WithReadOnly(top + "/safe")}
	for _, name := range []string{"w/log", "w/sub/log", "rw/log", "in/log", "w/out/log", "via/log"} {
		_, err := sandbox.New(append(policy, sandbox.WithEventLog(top+"/"+name))...)
		testbox.SkipIfUnsupported(t, err)
		if _, missing := os.Stat(top + "/" + name); !errors.Is(err, sandbox.ErrConflict) || missing == nil {
			t.Errorf("%s: %v, %v", name, err, missing)
		}
	}
	log := top + "/safe/log"
	testbox.WantRefused(t, newSandbox(t, append(policy, sandbox.WithEventLog(log))...), `test -e "$1" || exit 0; echo >>"$1" || rm "$1"`, log)
	if warnings := newSandbox(t, sandbox.Disabled(), sandbox.WithEventLog(log)).Report().Warnings; len(warnings) != 1 {
		t.Errorf("a disabled sandbox warns of %q", warnings)
	}
}
