package gateway

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/spec"
)

func TestEveryFailureHasItsCause(t *testing.T) {
	w := newWorld(t)
	answer := func(header, value, body string) string {
		return w.HTTPS(http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) {
			rw.Header().Set(header, value)
			fmt.Fprint(rw, body)
		}))
	}
	overTLS := func(change func(*tls.Config)) string {
		config := w.TLS()
		config.NextProtos = nil
		change(config)
		return w.TCP(func(conn net.Conn) {
			_, _ = tls.Server(conn, config).Read(make([]byte, 1))
			_ = closeWrite(conn)
			_, _ = io.Copy(io.Discard, conn)
		})
	}
	// The port stays this test's, but nothing listens on it at the second address.
	working := w.HTTPS(new(witness))
	elsewhere := func(p *egress.Policy) {
		p.Hosts, p.AllowAddrs = map[string]string{"api.test": "127.0.0.2", "tunnel.test": "127.0.0.2"}, []string{"127.0.0.2"}
	}
	rude := w.HTTP(http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) { rw.WriteHeader(http.StatusProxyAuthRequired) }))
	for _, c := range []struct {
		host, port, want string
		change           func(*egress.Policy)
		inBody           bool
	}{
		{"api.test", working, "give its PEM file to UpstreamCA (--upstream-ca)", func(p *egress.Policy) { p.UpstreamCA = nil }, true},
		{"api.test", working, "connection refused", elsewhere, true},
		{"tunnel.test", working, "connection refused", elsewhere, false},
		{"gone.invalid", working, "does not resolve", nil, false},
		{"tunnel.test", working, "proxy 127.0.0.1:" + rude + " failed: it answered 407", func(p *egress.Policy) { p.Proxy = "127.0.0.1:" + rude }, false},
		{"api.test", w.HTTP(new(witness)), "does not speak TLS", nil, true},
		{"api.test", answer("Content-Encoding", "br", "x"), "encoding that cannot be searched", nil, true},
		{"api.test", answer("Content-Encoding", "gzip", "this is no gzip"), "malformed", nil, false},
		{"api.test", overTLS(func(*tls.Config) {}), "broke off", nil, true},
		{"api.test", overTLS(func(c *tls.Config) { c.ClientAuth, c.MaxVersion = tls.RequireAnyClientCert, tls.VersionTLS12 }), "client's certificate", nil, true},
		{"api.test", overTLS(func(c *tls.Config) {
			c.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
				return w.TLS().GetCertificate(&tls.ClientHelloInfo{ServerName: "other.test"})
			}
		}), "valid for other.test", nil, true},
	} {
		p := withKey(w.Policy("*:"+c.port), "api.test")
		if c.change != nil {
			c.change(&p)
		}
		r := proxied(t, p)
		for range 2 {
			if got := r.get("https://" + c.host + ":" + c.port); c.inBody {
				wantText(t, got, "status 502", c.want)
			}
		}
		r.wantDenial(c.host+":"+c.port+" 2 ", c.want)
		if list := r.denials.List(); len(list) != 1 || list[0].Advice != (spec.Advice{}) {
			t.Errorf("%s: the denials are %v", c.want, list)
		}
	}
}
