package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/testhost"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// egressKey is the secret. It is assembled at run time, because a command may be
// able to read the test binary.
var egressKey = strings.ToLower("SK-REAL-") + strings.Repeat("4f9c1e7a", 3)

func egressWorld(t *testing.T) *testhost.World {
	w := testhost.New()
	t.Cleanup(w.Close)
	return w
}

// egressBind adds a secret, in the variable TOKEN, for the given hosts. The gateway
// then intercepts TLS to those hosts.
func egressBind(p egress.Policy, hosts ...string) egress.Policy {
	p.Secrets = append(p.Secrets, egress.NewSecret("TOKEN", egressKey, hosts...))
	return p
}

// egressBox runs scripts under one policy.
type egressBox struct {
	t *testing.T
	*sandbox.Sandbox
}

func newEgressBox(t *testing.T, p egress.Policy, more ...sandbox.Option) egressBox {
	t.Helper()
	return egressBox{t, newSandbox(t, append(more, sandbox.WithEgressPolicy(p), sandbox.WithToolchains())...)}
}

// run returns a script's result, with all its output in Stdout.
func (b egressBox) run(script string, env ...string) *sandbox.Result {
	b.t.Helper()
	cmd := sandbox.Shell(script)
	cmd.Env, cmd.MergeOutput = env, true
	res := runCmd(b.t, b, cmd)
	if told := fmt.Sprintf("%s %+v", res.Stdout, res.Denials); strings.Contains(told, egressKey) {
		b.t.Errorf("the secret came out: %.2000q", told)
	}
	return res
}

// works checks that a script succeeds and prints want.
func (b egressBox) works(script, want string, env ...string) *sandbox.Result {
	b.t.Helper()
	res := b.run(script, env...)
	if res.ExitCode != 0 || !bytes.Contains(res.Stdout, []byte(want)) {
		b.t.Errorf("%s %v\nexit %d, denials %v; want %q in:\n%s", script, env, res.ExitCode, res.Denials, want, res.Stdout)
	}
	return res
}

// refused checks that a script fails, with a denial that contains want.
func (b egressBox) refused(script, want string) *sandbox.Result {
	b.t.Helper()
	res := b.run(script)
	var denials string
	for _, d := range res.Denials {
		denials += fmt.Sprintln(d.Kind, d.Name, d.Detail, d.Flag)
	}
	if res.ExitCode == 0 || !strings.Contains(denials, want) {
		b.t.Errorf("%s\nexit %d; want %q in the denials:\n%s%s", script, res.ExitCode, want, denials, res.Stdout)
	}
	return res
}

// need skips the test unless probe succeeds inside.
func (b egressBox) need(name, probe string) {
	b.t.Helper()
	if res := b.run(probe); res.ExitCode != 0 {
		testenv.Lacks(b.t, name, fmt.Sprintf("%s: %s", probe, res.Stdout))
	}
}

// egressLog is an HTTP handler that answers "hello" and records each request. As an
// io.Writer it records other text too.
type egressLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *egressLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *egressLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *egressLog) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	user, password, _ := r.BasicAuth()
	fmt.Fprintln(l, r.Method, r.Host, r.RequestURI, r.Header, user+":"+password)
	_, _ = io.WriteString(w, "hello")
}

func (l *egressLog) want(t *testing.T, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(l.String(), part) {
			t.Errorf("want %q in:\n%s", part, l)
		}
	}
}

func (l *egressLog) wantNo(t *testing.T, part string) {
	t.Helper()
	if strings.Contains(l.String(), part) {
		t.Errorf("want no %q in:\n%s", part, l)
	}
}
