package gateway_test

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/ebpf"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestHooksStandBehindTheAddressCheck(t *testing.T) {
	testenv.Root(t)
	if err := ebpf.Probe(); err != nil {
		testenv.Lacks(t, "ebpf", err.Error())
	}
	for _, addr := range []string{"127.0.0.1", "::1"} {
		l, err := net.Listen("tcp", net.JoinHostPort(addr, "0"))
		if err != nil {
			testenv.Lacks(t, "ipv6", err.Error())
		}
		defer l.Close()
		var reached atomic.Bool
		go func() {
			_ = http.Serve(l, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Store(true) }))
		}()
		host := fmt.Sprint("a.test:", netip.MustParseAddrPort(l.Addr().String()).Port())

		for _, c := range []struct {
			name                  string
			granted, hooks, reach bool
		}{
			{"granted", true, true, true},
			{"neither wall", false, false, true},
			{"only the hooks", false, true, false},
		} {
			t.Run(addr+" "+c.name, func(t *testing.T) {
				p := egress.Policy{Allow: []string{host}, Hosts: map[string]string{"a.test": addr}, Proxy: egress.Direct}
				if c.granted {
					p.AllowAddrs = []string{addr}
				}
				var o gateway.Options
				upstream := new(ebpf.Upstream)
				defer upstream.Close()
				if c.hooks {
					o.Upstream = upstream
				}
				g, err := gateway.New(p, o)
				if err != nil {
					t.Fatal(err)
				}
				defer g.Close()
				if !c.granted {
					gateway.SkipAddressCheck(g)
				}
				var denials spec.Denials
				a, err := g.Proxy(func(d spec.Denial, _ gateway.Source) { denials.Add(d) })
				if err != nil {
					t.Fatal(err)
				}
				proxy, _ := url.Parse(strings.TrimPrefix(a.Env()[0], "HTTP_PROXY="))
				reached.Store(false)
				res, err := (&http.Client{Transport: &http.Transport{Proxy: http.ProxyURL(proxy)}}).Get("http://" + host)
				if err != nil {
					t.Fatal(err)
				}
				res.Body.Close()
				drops, _ := upstream.Drops()
				reported := drops == 1 && strings.Contains(fmt.Sprint(denials.List()), "socket hooks")
				if reached.Load() != c.reach || reported == c.reach {
					t.Errorf("reached %v, status %d, %d drops, denials %v", reached.Load(), res.StatusCode, drops, denials.List())
				}
			})
		}
	}
}
