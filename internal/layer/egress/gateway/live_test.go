package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/spec"
)

func (r *rig) join() *Live {
	l := NewLive(r.t.Context(), nil)
	r.a.Join(l)
	return l
}

// Each step is a call: "+" allows a pattern, and "-" revokes one.
func TestTheLastChangeCounts(t *testing.T) {
	for steps, want := range map[string]string{
		"":                           "a:443 a:22",
		"+b.test":                    "a:443 a:22 b:443",
		"+B.test.:22":                "a:443 a:22 b:22",
		"+*":                         "a:443 a:22 b:443",
		"+denied.test":               "a:443 a:22",
		"-a.test":                    "",
		"-a.test:22":                 "a:443",
		"-a.test +a.test":            "a:443",
		"-a.test +a.test -a.test":    "",
		"-a.test:22 +a.test:22":      "a:443 a:22",
		"+*.test -b.test":            "a:443 a:22",
		"-b.test +*.test":            "a:443 a:22 b:443",
		"+b.test -* +https://a.test": "a:443",
	} {
		r := proxied(t, egress.Policy{Allow: []string{"a.test", "a.test:22"}, Deny: []string{"denied.test"}, Proxy: egress.Direct})
		l := r.join()
		for step := range strings.FieldsSeq(steps) {
			if err := l.change([]string{step[1:]}, step[0] == '-'); err != nil {
				t.Fatal(err)
			}
		}
		var open []string
		for _, name := range []string{"a", "b", "denied"} {
			for _, port := range []uint16{443, 22} {
				if _, refused := r.a.rules().match(target{name + ".test", port}); refused == nil {
					open = append(open, fmt.Sprint(name, ":", port))
				}
			}
		}
		if got := strings.Join(open, " "); got != want {
			t.Errorf("after %q: %q is open, want %q", steps, got, want)
		}
	}
}

func TestBadChangesChangeNothing(t *testing.T) {
	l := proxied(t, egress.Policy{Proxy: egress.Direct}).join()
	for _, bad := range []string{"", "127.0.0.1", "localhost", "a.test:0", "a b", "https://me:pw@a.test", "a.test/dir/*", egress.HostName + ":80"} {
		for _, call := range []func([]string) error{l.Allow, l.Revoke} {
			if err := call([]string{"good.test", bad}); err == nil || strings.Contains(err.Error(), "pw") {
				t.Errorf("%q: %v", bad, err)
			}
		}
	}
	var many []string
	for port := range maxPorts + 1 {
		many = append(many, fmt.Sprint("a.test:", port+1))
	}
	if err := l.Allow(many); err == nil || len(l.changes) > 0 {
		t.Errorf("%v, with %d changes", err, len(l.changes))
	}
	for range 100 {
		if err := errors.Join(l.Allow([]string{"a.test"}), l.Revoke([]string{"A.test"})); err != nil || len(l.changes) != 1 {
			t.Fatalf("%v, with %d changes", err, len(l.changes))
		}
	}
	if err := NewLive(t.Context(), nil).Allow(nil); !errors.Is(err, spec.ErrConflict) {
		t.Errorf("without a gateway: %v", err)
	}
}

func TestRevokeEndsKeptAliveConnectionsAtBothEnds(t *testing.T) {
	w, seen := newWorld(t), new(witness)
	secure, plain := w.HTTPS(seen), w.HTTP(seen)
	ended := make(chan struct{})
	raw := w.TCP(func(conn net.Conn) {
		_, _ = io.WriteString(conn, "hi")
		_, _ = io.Copy(io.Discard, conn)
		close(ended)
	})
	r := proxied(t, withKey(w.Policy("*.test:"+secure, "*.test:"+plain, "*.test:"+raw), "api.test"))
	l := r.join()
	urls := []string{"https://api.test:" + secure, "https://tunnel.test:" + secure, "http://api.test:" + plain}
	for _, url := range append(urls, "https://spared.test:"+secure) {
		wantText(t, r.get(url, "Key", r.token), "hello")
	}
	tunnel := r.connect("tunnel.test", raw)
	if _, err := io.ReadFull(tunnel, make([]byte, 2)); err != nil {
		t.Fatal(err)
	}
	before := seen.String()
	if !strings.Contains(before, key) {
		t.Fatal("the secret was never sent")
	}
	if err := l.Revoke([]string{"api.test", "tunnel.test"}); err != nil {
		t.Fatal(err)
	}
	r.a.mu.Lock()
	for _, to := range r.a.uses {
		if to.name != "spared.test" {
			t.Errorf("a connection to %s is still open", to)
		}
	}
	r.a.mu.Unlock()
	if _, err := tunnel.Read(make([]byte, 1)); err == nil || errors.Is(err, io.EOF) {
		t.Errorf("the tunnel was not reset: %v", err)
	}
	<-ended
	for _, url := range urls {
		if got := r.get(url, "Key", r.token); strings.Contains(got, "hello") || seen.String() != before {
			t.Errorf("%s: %s", url, got)
		}
	}
	r.wantDenial(`the caller has revoked "api.test"`)
	lookups := len(w.Lookups())
	wantText(t, r.get("https://spared.test:"+secure), "hello")
	if len(w.Lookups()) != lookups {
		t.Error("another host's connection was closed")
	}
}

func TestRevokeEndsARequestThroughTheProxy(t *testing.T) {
	w, arrived := newWorld(t), make(chan struct{})
	port := w.HTTP(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		close(arrived)
		<-r.Context().Done()
	}))
	r := proxied(t, w.Policy("a.test:"+port))
	l, answer := r.join(), make(chan string)
	go func() { answer <- r.get("http://a.test:" + port) }()
	<-arrived
	if err := l.Revoke([]string{"*"}); err != nil {
		t.Fatal(err)
	}
	wantText(t, <-answer, "reset")
}

func TestRevokeOutranksAsk(t *testing.T) {
	w := newWorld(t)
	port := w.HTTP(new(witness))
	var l *Live
	var asked atomic.Int32
	p := w.Policy()
	p.Ask = func(_ context.Context, host string, _ int) bool {
		asked.Add(1)
		return host != "no.test" && (host != "late.test" || l.Revoke([]string{host}) == nil)
	}
	r := proxied(t, p)
	l = r.join()
	wantText(t, r.get("http://yes.test:"+port), "hello")
	wantText(t, r.get("http://no.test:"+port), "declined")
	if err := errors.Join(l.Revoke([]string{"yes.test", "new.test"}), l.Allow([]string{"no.test:" + port})); err != nil {
		t.Fatal(err)
	}
	wantText(t, r.get("http://yes.test:"+port), "403", "revoked")
	wantText(t, r.get("http://new.test:"+port), "403", "revoked")
	wantText(t, r.get("http://no.test:"+port), "hello")
	if got := r.get("http://late.test:" + port); strings.Contains(got, "hello") || asked.Load() != 3 {
		t.Errorf("revoked while Ask ran: %s, after %d questions", got, asked.Load())
	}
}

func TestChangesOfOneDirectory(t *testing.T) {
	w := newWorld(t)
	port := w.HTTPS(new(witness))
	whole, part := "whole.test:"+port, "part.test:"+port
	r := proxied(t, withKey(w.Policy(whole), "api.test"))
	l := r.join()
	wantText(t, r.get("https://"+whole+"/private/x"), "hello")
	if err := errors.Join(l.Allow([]string{part + "/pub/*"}), l.Revoke([]string{whole + "/private/*"})); err != nil {
		t.Fatal(err)
	}
	r.client.CloseIdleConnections()
	for url, want := range map[string]string{
		part + "/pub/x": "hello", part + "/other": "403", part + "/pub/../other": "403",
		whole + "/x": "hello", whole + "/private/x": "revoked", whole + "/PRIVATE/x": "revoked", whole + "/x/../private/x": "revoked",
	} {
		wantText(t, url+" "+r.get("https://"+url), want)
	}
	if err := errors.Join(l.Revoke([]string{part + "/pub/*"}), l.Allow([]string{whole + "/private/*"})); err != nil {
		t.Fatal(err)
	}
	r.client.CloseIdleConnections()
	wantText(t, r.get("https://"+whole+"/private/x"), "hello")
	wantText(t, r.get("https://"+part+"/pub/x"), "Forbidden")
}
