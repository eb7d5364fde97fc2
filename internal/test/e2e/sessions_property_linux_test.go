package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sandbox/sandbox"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// Pass -rapid.checks=N for more histories, and -rapid.seed=N for other ones.
func TestSessionsMatchTheModel(t *testing.T) {
	testenv.Slow(t)
	rapidDefaults(t, map[string]string{"rapid.checks": "6", "rapid.steps": "40"}, map[string]string{"rapid.checks": "5"})
	eachWorkspaceKind(t, func(t *testing.T, kind workspaceKind) {
		newSandbox(t, kind.options(t.TempDir())...) // skips if the host lacks a layer
		counts := map[string]int{}
		rapid.Check(t, func(r *rapid.T) {
			w := &world{t: t, editor: editor{r: r}, top: it.TempDir(t), private: kind.private, counts: counts}
			defer w.close()
			w.open(kind)
			r.Repeat(w.actions())
			w.finish()
		})
		t.Log(counts)
	})
}

// world is one history: a host directory, the sessions and checkpoints over it, and
// the model of each.
type world struct {
	editor
	t       *testing.T
	top     string
	private bool
	sb      *sandbox.Sandbox

	host        nodes
	sessions    []*modelledSession
	checkpoints []*modelledCheckpoint

	names   int
	history []string
	counts  map[string]int
}

type modelledSession struct {
	*sandbox.Session
	*model
	name, dir string        // dir is empty unless the session lasts
	ended     chan struct{} // closed when its background process ends; nil if it has none
	kill      func()
}

type modelledCheckpoint struct {
	*sandbox.Checkpoint
	*model
	name string
}

func (w *world) actions() map[string]func(*rapid.T) {
	actions := map[string]func(*rapid.T){"": func(*rapid.T) { w.checkHost() }}
	// The names set the order, and rapid favours the first ones.
	for i, action := range []func(){
		w.editInside, w.editOnHost, w.checkpoint, w.apply, w.sync, w.editInside, w.restore, w.fork,
		w.editTogether, w.reopen, w.toggleProcess, w.editStale, w.apply, w.saveAndLoad, w.checkAll, w.drop, w.renameOnHost, w.editOnHost,
	} {
		actions[fmt.Sprintf("%02d", i)] = func(*rapid.T) { action() }
	}
	return actions
}

func (w *world) note(format string, args ...any) {
	w.history = append(w.history, fmt.Sprintf(format, args...))
}

func (w *world) fail(format string, args ...any) {
	w.r.Helper()
	w.r.Fatalf("%s\nafter:\n%s", fmt.Sprintf(format, args...), strings.Join(w.history, "\n"))
}

func (w *world) must(err error) {
	w.r.Helper()
	if err != nil {
		w.fail("%v", err)
	}
}

func (w *world) name(prefix string) string {
	w.names++
	return fmt.Sprint(prefix, w.names)
}

func (w *world) coin(label string) bool { return rapid.Bool().Draw(w.r, label) }

func (w *world) anySession() *modelledSession {
	return w.sessions[rapid.IntRange(0, len(w.sessions)-1).Draw(w.r, "session")]
}

// anyCheckpoint takes a checkpoint if there is none.
func (w *world) anyCheckpoint() *modelledCheckpoint {
	if len(w.checkpoints) == 0 {
		w.checkpoint()
	}
	return w.checkpoints[len(w.checkpoints)-1-rapid.IntRange(0, len(w.checkpoints)-1).Draw(w.r, "checkpoint")]
}

func (w *world) open(kind workspaceKind) {
	w.host = nodes{}
	w.must(os.Mkdir(w.top+"/host", 0o755))
	w.hostBecomes(nodes{
		"a": {fileNode, 0o644, w.text()}, "b": {dirNode, 0o755, ""}, "b/a": {fileNode, 0o644, w.text()},
		"b/b": {dirNode, 0o755, ""}, "b/b/a": {fileNode, 0o755, w.text()},
	})
	var err error
	w.sb, err = sandbox.New(append(kind.options(w.top+"/host"), sandbox.WithStateDir(w.top+"/state"))...)
	w.must(err)
	s := &modelledSession{name: w.name("s"), model: newModel(w.host, w.private)}
	w.sessions = append(w.sessions, s)
	w.openAt(s)
}

func (w *world) openAt(s *modelledSession) {
	w.note("%s: OpenAt", s.name)
	s.dir = w.top + "/" + s.name
	var err error
	s.Session, err = w.sb.OpenAt(w.t.Context(), s.dir)
	w.must(err)
}

func (w *world) close() {
	for _, c := range w.checkpoints {
		_ = c.Close()
	}
	if w.sb != nil {
		_ = w.sb.Close()
	}
}

// finish checks that every checkpoint still holds what it did, that every session's
// work can land, and that nothing is left.
func (w *world) finish() {
	w.checkAll()
	for _, s := range w.sessions {
		w.syncSession(s)
		w.check(s)
	}
	last := w.sessions[0]
	if !w.applySession(last, true) {
		w.resolve(last)
	}
	w.checkAll()
	for _, c := range w.checkpoints {
		w.restoreTo(last, c)
		w.check(last)
		w.must(c.Close())
	}
	w.must(w.sb.Close())
	if left, _ := os.ReadDir(w.top + "/state"); len(left) > 0 {
		w.fail("left in the state directory: %v", left)
	}
}

func (w *world) run(s *modelledSession, script string) *sandbox.Result {
	res, err := s.Run(w.t.Context(), sandbox.Shell(script))
	w.must(err)
	return res
}

func (w *world) survey(s *modelledSession) sight {
	w.note("%s: look", s.name)
	return parseSurvey(string(w.run(s, s.surveyScript()).Stdout))
}

func (w *world) check(s *modelledSession) {
	if wrong := s.disagreements(w.survey(s)); len(wrong) > 0 {
		w.fail("in %s:\n%s", s.name, strings.Join(wrong, "\n"))
	}
	select {
	case <-s.ended:
		w.fail("the background process of %s has ended", s.name)
	default:
	}
}

// mayCheck looks only sometimes. Looking is a command, and fills the kernel's caches,
// and either could hide a fault.
func (w *world) mayCheck(s *modelledSession) {
	if w.coin("look") {
		w.check(s)
	}
}

func (w *world) checkAll() {
	for _, s := range w.sessions {
		w.check(s)
	}
}

func (w *world) checkHost() {
	got, err := readNodes(w.top + "/host")
	w.must(err)
	for _, p := range differences(got, w.host) {
		w.fail("on the host, %s is %v, want %v", p, got[p], w.host[p])
	}
}
