package gateway

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/egress"
)

// forked returns a rig under another gateway, whose client looks no name up: it uses the
// addresses that the source was told.
func forked(t *testing.T, source *rig, p egress.Policy) (*rig, namespace) {
	t.Helper()
	data, err := json.Marshal(source.a.Told())
	if err != nil || strings.Contains(string(data), key) {
		t.Fatalf("%s, %v", data, err)
	}
	var told Told
	if err := json.Unmarshal(data, &told); err != nil {
		t.Fatal(err)
	}
	n, r := newNamespace(t), newRig(t, p, nil)
	if r.a, err = r.g.Reattach(t.Context(), n.Socket, r.deny, told, nil); err != nil {
		t.Fatal(err)
	}
	r.useTransport(&http.Transport{DialContext: func(_ context.Context, _, hostPort string) (net.Conn, error) {
		name, port, _ := net.SplitHostPort(hostPort)
		return n.connect(unix.SOCK_STREAM, netip.MustParseAddrPort(told.Addresses[name].String()+":"+port))
	}})
	return r, n
}

func TestForkKeepsItsAddressesUnderItsOwnPolicy(t *testing.T) {
	w := newWorld(t)
	port := w.HTTP(new(witness))
	source, _ := attached(t, w.Policy("*.test:"+port))
	wantText(t, source.get("http://kept.test:"+port), "hello")
	wantText(t, source.get("http://lost.test:"+port), "hello")

	fork, n := forked(t, source, w.Policy("kept.test:"+port, "new.test:"+port))
	wantText(t, fork.get("http://kept.test:"+port), "hello")
	wantText(t, fork.get("http://lost.test:"+port), "connection refused")
	fork.a.Sync()
	fork.wantDenial("lost.test")
	addr, err := n.lookup("new.test")
	if last := source.a.Told().Last; err != nil || !last.Less(addr) {
		t.Errorf("a new name got %v (%v), after %v", addr, err, last)
	}
}

func TestForkKeepsItsPlaceholdersUnderItsOwnPolicy(t *testing.T) {
	w, seen := newWorld(t), new(witness)
	port := w.HTTPS(seen)
	url, allow := "https://api.test:"+port, w.Policy("api.test:"+port)
	source, _ := attached(t, withKey(allow, "api.test"))
	wantText(t, source.get(url), "hello")

	elsewhere, _ := forked(t, source, withKey(allow, "other.test"))
	wantText(t, elsewhere.get(url, "Unbound", source.token), "hello")
	stranger, _ := attached(t, withKey(allow, "api.test"))
	wantText(t, stranger.get(url, "Stranger", source.token), "hello")
	again, _ := forked(t, elsewhere, withKey(allow, "api.test"))
	wantText(t, again.get(url, "First", source.token, "Own", again.token), "hello")
	for _, want := range []string{"Unbound:[" + source.token, "Stranger:[" + source.token, "First:[" + key, "Own:[" + key} {
		if !strings.Contains(seen.String(), want) {
			t.Errorf("want %q in: %s", want, seen)
		}
	}
}

func TestImpossibleToldIsRefused(t *testing.T) {
	addr := netip.MustParseAddr("198.18.1.1")
	for _, told := range []Told{
		{Placeholders: map[string]string{"": "KEY"}},
		{Addresses: map[string]netip.Addr{"a.test": loopback}},
		{Addresses: map[string]netip.Addr{"a.test": hostAddr}},
		{Addresses: map[string]netip.Addr{"a.test": addr, "b.test": addr}},
		{Addresses: map[string]netip.Addr{"a\n": addr}},
		{Last: loopback},
	} {
		if err := told.check(); err == nil {
			t.Errorf("%+v was accepted", told)
		}
	}
}
