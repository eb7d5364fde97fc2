// Package testhost runs loopback servers that play the hosts of an egress policy,
// so that tests and benchmarks need no outside network. Create a [World], start
// servers in it, and give the sandbox [World.Policy].
package testhost

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/trust"
)

// World is a set of servers with a certificate authority and a resolver, which
// puts every name that ends in .test at 127.0.0.1.
type World struct {
	ca *trust.CA

	mu      sync.Mutex
	lookups []string
	servers []io.Closer
}

// New returns an empty world. Like net/http/httptest, the package panics where
// it cannot set things up.
func New() *World { return &World{ca: must(trust.NewCA())} }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Root returns the authority's certificate in PEM.
func (w *World) Root() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: w.ca.DER()})
}

// Policy returns a policy that can reach the world's servers, and allows allow.
func (w *World) Policy(allow ...string) egress.Policy {
	return egress.Policy{Allow: allow, AllowAddrs: []string{"127.0.0.1"}, Resolver: w, UpstreamCA: w.Root(), Proxy: egress.Direct}
}

// LookupNetIP makes w an egress.Resolver.
func (w *World) LookupNetIP(_ context.Context, _, name string) ([]netip.Addr, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lookups = append(w.lookups, name)
	if !strings.HasSuffix(name, ".test") {
		return nil, &net.DNSError{Name: name, Err: "no such host", IsNotFound: true}
	}
	return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}, nil
}

// Lookups returns the names that were resolved so far.
func (w *World) Lookups() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.lookups)
}

// TLS returns a server's settings, with a certificate for whichever name is asked.
func (w *World) TLS() *tls.Config {
	return &tls.Config{
		NextProtos:     []string{"h2", "http/1.1"},
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) { return w.ca.Leaf(hello.ServerName) },
	}
}

// HTTP serves h, and returns the port.
func (w *World) HTTP(h http.Handler) string { return w.serve(h, nil) }

// HTTPS serves h over TLS, in HTTP/1.1 and HTTP/2, and returns the port.
func (w *World) HTTPS(h http.Handler) string { return w.serve(h, w.TLS()) }

func (w *World) serve(h http.Handler, config *tls.Config) string {
	l, port := w.listen()
	if config != nil {
		l = tls.NewListener(l, config)
	}
	server := &http.Server{Handler: h, ErrorLog: log.New(io.Discard, "", 0)}
	w.keep(server)
	go func() { _ = server.Serve(l) }()
	return port
}

// TCP calls serve for each connection, closes it afterwards, and returns the port.
func (w *World) TCP(serve func(net.Conn)) string {
	l, port := w.listen()
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return port
}

func (w *World) listen() (net.Listener, string) {
	l := must(net.Listen("tcp4", "127.0.0.1:0"))
	w.keep(l)
	return l, strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
}

func (w *World) keep(c io.Closer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.servers = append(w.servers, c)
}

// Close stops the servers.
func (w *World) Close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.servers {
		s.Close()
	}
}

// CompanyProxy is a forward proxy that sends every name to 127.0.0.1. It tells
// seen the method, target and credential of each request.
func CompanyProxy(seen func(method, target, credential string)) http.Handler {
	return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		seen(r.Method, r.URL.Host, r.Header.Get("Proxy-Authorization"))
		server, err := net.Dial("tcp4", "127.0.0.1:"+r.URL.Port())
		if err != nil {
			http.Error(rw, err.Error(), http.StatusBadGateway)
			return
		}
		defer server.Close()
		if r.Method != http.MethodConnect {
			r.Close = true
			_ = r.Write(server)
		}
		client, buffered, err := http.NewResponseController(rw).Hijack()
		if err != nil {
			return
		}
		defer client.Close()
		if r.Method == http.MethodConnect {
			_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
			go func() {
				_, _ = io.Copy(server, buffered)
				server.Close()
			}()
		}
		_, _ = io.Copy(client, server)
	})
}
