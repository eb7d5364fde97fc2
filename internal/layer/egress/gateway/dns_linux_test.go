package gateway

import (
	"context"
	"net"
	"net/netip"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"
)

func TestDNSOverTCP(t *testing.T) {
	r, n := attached(t, newWorld(t).Policy("a.test"))
	resolver := net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return n.connect(unix.SOCK_STREAM, netip.AddrPortFrom(DNSAddr, 53))
	}}
	want, _ := n.lookup("a.test")
	if got, err := resolver.LookupNetIP(t.Context(), "ip4", "a.test."); err != nil || got[0].Unmap() != want {
		t.Errorf("got %v, %v; over UDP it is %v", got, err, want)
	}
	if got, err := resolver.LookupNetIP(t.Context(), "ip4", "no.test."); err == nil {
		t.Errorf("got %v", got)
	}
	r.wantDenial("[--allow no.test]")
}

func TestHarmlessLookupsDrawNoAdvice(t *testing.T) {
	r, _ := attached(t, newWorld(t).Policy("a.test"))
	r.g.hostname = "box.corp.test"
	ask := func(kind dnsmessage.Type, names ...string) {
		for _, name := range names {
			r.a.names.lookup(Source{}, dnsmessage.Question{Name: dnsmessage.MustNewName(name + "."), Type: kind, Class: dnsmessage.ClassINET})
		}
	}
	ask(dnsmessage.TypeSRV, "_https._tcp.a.test", "_http._tcp.no.test")
	ask(dnsmessage.TypePTR, "1.1.18.198.in-addr.arpa")
	ask(dnsmessage.TypeHTTPS, "a.test", "_8443._https.a.test")
	ask(dnsmessage.TypeSVCB, "_dns.resolver.arpa")
	ask(dnsmessage.TypeTXT, "_grpc_config.a.test")
	ask(dnsmessage.TypeA, "wpad", "wpad.corp.test", "box", "box.corp.test", "box.localdomain", "a.test.default.svc.cluster.local")
	if told := r.denialText(); told != "" {
		t.Fatalf("denials: %s", told)
	}

	ask(dnsmessage.TypeA, "no.test", "no.test.corp.test", "a.test.other.test", "db.internal", "metadata.google.internal")
	ask(dnsmessage.TypeMX, "a.test")
	advised := map[string]string{"no.test": "no.test", "a.test.other.test": "a.test.other.test", "db.internal": "db.internal", "metadata.google.internal": "", "a.test": ""}
	list := r.denials.List()
	for _, d := range list {
		if want, ok := advised[d.Name]; !ok || d.Advice.Name != want || len(list) != len(advised) {
			t.Fatalf("denials: %s", r.denialText())
		}
	}
}
