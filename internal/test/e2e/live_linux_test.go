package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

func mustDo(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// fetches checks whether curl gets a server's "hello", and returns the denials as text.
func fetches(t *testing.T, s *sandbox.Session, want bool, args string) string {
	t.Helper()
	res := runScript(t, s, "curl -fsS "+args)
	if got := string(res.Stdout) == "hello"; got != want {
		t.Errorf("curl %s: reached %v, want %v: %s %v", args, got, want, res.Stderr, res.Denials)
	}
	return fmt.Sprint(res.Denials)
}

func TestLivePolicy(t *testing.T) {
	testenv.Program(t, "curl")
	t.Run("pooled", func(t *testing.T) { checkLivePolicy(t, sandbox.WithPool(1)) })
	t.Run("no namespaces", func(t *testing.T) {
		testenv.Slow(t)
		checkLivePolicy(t, sandbox.Without(sandbox.Namespaces))
	})
}

func TestMicroVMLivePolicy(t *testing.T) { checkLivePolicy(t, microVM(t)) }

func checkLivePolicy(t *testing.T, setUp sandbox.Option) {
	w := egressWorld(t)
	port, second := w.HTTP(new(egressLog)), w.HTTP(new(egressLog))
	endless := w.HTTP(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(rw, "ready\n")
		_ = http.NewResponseController(rw).Flush()
		<-r.Context().Done()
	}))
	p := w.Policy("old.test:"+port, "old.test:"+endless)
	p.Deny, p.Hosts = []string{"denied.test"}, map[string]string{"private.test": "127.0.0.2"}
	sb := newSandbox(t, setUp, sandbox.WithEgressPolicy(p), sandbox.WithWorkspace(t.TempDir(), rootfs.CopyOnWrite()))
	s, other := openSession(t, sb), openSession(t, sb)
	old, added := "old.test:"+port, "new.test:"+port

	if err := s.Allow(added, "10.0.0.1"); err == nil {
		t.Error("an address was allowed")
	}
	fetches(t, s, false, added)
	mustDo(t, s.Allow(added, "denied.test:"+port, "private.test:"+port))
	fetches(t, s, true, added)
	fetches(t, other, false, added)
	fetches(t, s, false, "denied.test:"+port)
	if told := fetches(t, s, false, "private.test:"+port); !strings.Contains(told, "loopback") {
		t.Errorf("an address rule did not refuse: %s", told)
	}

	// These clients look nothing up, as if they had cached the name's address.
	address := output(t, s, `curl -so /dev/null -w '%{remote_ip}' `+old)
	cached := func(port string) string { return fmt.Sprintf("--resolve old.test:%s:%s old.test:%[1]s", port, address) }
	fetches(t, s, false, cached(second))
	mustDo(t, s.Allow("old.test:"+second))
	fetches(t, s, true, cached(second))

	download, _ := testbox.StartReady(t.Context(), t, s, sandbox.Command("curl", "-sN", "old.test:"+endless))
	mustDo(t, s.Revoke("old.test"))
	if res, err := testbox.Wait(t, download); err != nil || res.ExitCode == 0 || !strings.Contains(fmt.Sprint(res.Denials), "revoked") {
		t.Errorf("the download ended with %+v, %v", res, err)
	}
	fetches(t, s, false, cached(port))
	fetches(t, other, true, old)

	cp, err := s.Checkpoint(t.Context())
	mustDo(t, err)
	defer cp.Close()
	mustDo(t, s.Allow("later.test:"+port), s.Restore(t.Context(), cp), s.Sync(t.Context()))
	fetches(t, s, false, old)
	fetches(t, s, true, added)
	fetches(t, s, true, "later.test:"+port)
	mustDo(t, s.Revoke(added))
	fetches(t, s, false, added)

	fork := resumeVM(t, sb, cp)
	fetches(t, fork, true, old)
	fetches(t, fork, false, added)
	if ids := map[string]bool{"": true, s.ID(): true, other.ID(): true, fork.ID(): true}; len(ids) != 4 {
		t.Errorf("the sessions' ids: %v", ids)
	}
	mustDo(t, s.Close())
	if err := s.Allow(added); !errors.Is(err, sandbox.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func TestLivePolicyNeedsAGateway(t *testing.T) {
	policy := sandbox.WithEgressPolicy(egressWorld(t).Policy())
	for _, opts := range []options{{}, {sandbox.WithHostNetwork()}, {policy, sandbox.Disabled()}} {
		s := openSession(t, newSandbox(t, opts...))
		for _, err := range []error{s.Allow("a.test"), s.Revoke("a.test")} {
			if !errors.Is(err, sandbox.ErrConflict) {
				t.Errorf("got %v", err)
			}
		}
	}
}

func TestAskAnyPort(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "curl")
	checkAskAnyPort(t)
}

func TestMicroVMAskAnyPort(t *testing.T) { checkAskAnyPort(t, microVM(t)) }

func checkAskAnyPort(t *testing.T, more ...sandbox.Option) {
	w, asked := egressWorld(t), new(egressLog)
	port, forwarded := w.HTTP(new(egressLog)), w.HTTP(new(egressLog))
	p := w.Policy("listed.test:" + port)
	number, _ := strconv.Atoi(forwarded)
	p.HostPorts, p.Deny = []int{number}, []string{"denied.test:" + port}
	p.Ask = func(ctx context.Context, host string, port int) bool {
		fmt.Fprintf(asked, "%s %s:%d\n", sandbox.SessionID(ctx), host, port)
		return host != "no.test"
	}
	open := func() *sandbox.Session {
		return openSession(t, newSandbox(t, append(more, sandbox.WithEgressPolicy(p), sandbox.WithWorkspace(t.TempDir(), rootfs.CopyOnWrite()))...))
	}
	// An Ask that ignores the port opens no other without being told to.
	fetches(t, open(), false, "yes.test:"+port)

	p.AskAnyPort = true
	s := open()
	wantOutput(t, s, "hellohellohello", `for host in no denied; do curl -fs $host.test:$1 & done
		curl -fsS listed.test:$1 host.sandbox.internal:$2 yes.test:$1; wait
		curl -s localhost:1; test $? = 7`, port, forwarded)
	cp, err := s.Checkpoint(t.Context())
	mustDo(t, err, cp.Close())
	fetches(t, s, true, "yes.test:"+port)
	asked.want(t, s.ID()+" yes.test:"+port, s.ID()+" no.test:"+port)
	if strings.Count(asked.String(), "\n") != 2 {
		t.Errorf("Ask heard of:\n%s", asked)
	}
}
