package native

import (
	"errors"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func newTestEngine(t *testing.T, c Config) *Engine {
	t.Helper()
	e, err := New(t.Context(), c)
	if lack, ok := errors.AsType[*spec.UnsupportedError](err); ok {
		testenv.Lacks(t, string(lack.Layer), err.Error())
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { e.Close() })
	return e
}

func TestOpenRefusesPathsThatTheEngineWasNotCompiledFor(t *testing.T) {
	dir := t.TempDir()
	readOnly := backend.Request{Grants: []spec.Grant{{Path: dir, Access: spec.ReadOnly}}}
	writable := backend.Request{Workspace: &spec.Workspace{Dir: dir}}
	dryRun := backend.Request{Workspace: &spec.Workspace{Dir: dir, CopyOnWrite: true}}
	unconfined := backend.Config{Spec: spec.Spec{Off: []spec.Layer{spec.Namespaces, spec.Landlock}}}
	for name, c := range map[string]struct {
		config  Config
		request backend.Request
	}{
		"a path in a sealed sandbox": {Config{}, readOnly},
		"a writable path":            {Config{PathsLater: true}, writable},
		"an unconfined dry run":      {Config{Config: unconfined, PathsLater: true}, dryRun},
	} {
		if _, err := newTestEngine(t, c.config).Open(t.Context(), c.request); !errors.Is(err, spec.ErrConflict) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestEachSandboxGetsItsOwnRequest(t *testing.T) {
	e := newTestEngine(t, Config{PathsLater: true})
	first, second := t.TempDir(), t.TempDir()
	for _, dir := range []string{first, second} {
		if err := e.Standby(t.Context()); err != nil {
			t.Fatal(err)
		}
		s, err := e.Open(t.Context(), backend.Request{Grants: []spec.Grant{{Path: dir, Access: spec.ReadOnly}}, Env: []string{"A=" + dir}, Dir: dir})
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		var out strings.Builder
		p, err := s.Start(t.Context(), backend.Command{Args: []string{"sh", "-c", `pwd; echo "$A"; ls -d "$@" 2>/dev/null`, "sh", first, second}, Stdout: &out})
		if err != nil {
			t.Fatal(err)
		}
		if _, err := p.Wait(); err != nil || out.String() != strings.Repeat(dir+"\n", 3) {
			t.Errorf("opened with %s: got %q, %v", dir, &out, err)
		}
	}
}
