package gateway

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
)

// proxyChoice picks the HTTP proxy, if any, through which the caller itself has to
// reach the outside, as on a company's network.
type proxyChoice struct {
	pick    func(*url.URL) (*url.URL, error) // nil for no proxy
	ambient bool                             // the proxy comes from the environment, not from the policy
}

// chooseProxy parses Policy.Proxy. p's hosts and resolver must be set already.
func (p *policy) chooseProxy(text string) (proxyChoice, error) {
	text = strings.TrimSpace(text)
	switch strings.ToLower(text) {
	case egress.Direct, "direct://", "none", "no", "off", "false", "disabled":
		return proxyChoice{}, nil
	case "":
		return proxyChoice{pick: httpproxy.FromEnvironment().ProxyFunc(), ambient: true}, nil
	case "auto", "system", "env", "environment", "default", "yes", "on", "true":
		return proxyChoice{}, fmt.Errorf("proxy %q: leave it out to use HTTPS_PROXY and HTTP_PROXY, or give http://HOST:PORT or %q", text, egress.Direct)
	}
	full := text
	if !strings.Contains(text, "://") {
		full = "http://" + text
	}
	// The parser's error is not passed on, because it would quote the password.
	u, err := url.Parse(full)
	if err != nil || checkProxy(u) != nil {
		return proxyChoice{}, fmt.Errorf("proxy %q: want http://HOST:PORT or https://HOST:PORT", withoutUser(text))
	}
	if !strings.ContainsAny(text, ".:/@") && !p.isHost(text) {
		return proxyChoice{}, fmt.Errorf("proxy %q: it is no host's name; want http://HOST:PORT, or %q for no proxy", text, egress.Direct)
	}
	return proxyChoice{pick: func(*url.URL) (*url.URL, error) { return u, nil }}, nil
}

// isHost reports whether a single word, such as "squid", names a host. Only a
// lookup can tell that from a misspelt keyword.
func (p *policy) isHost(word string) bool {
	if strings.Trim(word, "0123456789") == "" {
		return false // a port, which the C library would take for an address
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	_, err := p.resolve(ctx, strings.ToLower(word))
	return err == nil
}

func checkProxy(u *url.URL) error {
	if _, _, err := rules.SplitPort(u.Host); err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New("the caller's proxy is not an http or https URL")
	}
	return nil
}

func (p proxyChoice) url(scheme string, t target) (*url.URL, error) {
	if p.pick == nil {
		return nil, nil
	}
	u, err := p.pick(&url.URL{Scheme: scheme, Host: t.String()})
	if u != nil {
		err = checkProxy(u)
	}
	return u, err
}

// dialProxy connects to the caller's proxy. The caller chose it, so the address
// rules do not apply.
func (g *Gateway) dialProxy(ctx context.Context, hostPort string) (net.Conn, error) {
	host, port, err := rules.SplitPort(hostPort)
	if err != nil {
		return nil, err
	}
	if addr, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return g.dialAny(ctx, []netip.Addr{addr.Unmap()}, port)
	}
	addrs, err := g.resolve(ctx, strings.ToLower(host))
	if err != nil {
		return nil, err
	}
	return g.dialAny(ctx, addrs, port)
}

// dialThrough asks a proxy for a tunnel to t. It sends the name rather than an
// address, since such proxies filter by name.
func (g *Gateway) dialThrough(ctx context.Context, proxy *url.URL, t target) (net.Conn, error) {
	port := "80"
	if proxy.Scheme == "https" {
		port = "443"
	}
	tcp, err := g.dialProxy(ctx, net.JoinHostPort(proxy.Hostname(), cmp.Or(proxy.Port(), port)))
	if err != nil {
		return nil, proxyError{proxy.Host, err}
	}
	conn := tcp
	if proxy.Scheme == "https" {
		conn = tls.Client(tcp, &tls.Config{ServerName: proxy.Hostname(), RootCAs: g.roots()})
	}
	stop := context.AfterFunc(ctx, func() { tcp.Close() })
	err = requestTunnel(conn, proxy.User, t)
	stoppedInTime := stop()
	if !stoppedInTime {
		err = ctx.Err()
	}
	if err != nil {
		tcp.Close()
		return nil, proxyError{proxy.Host, err}
	}
	return conn, nil
}

// proxyError is a failure at the caller's proxy.
type proxyError struct {
	host string
	error
}

func (e proxyError) Error() string { return "proxy " + e.host + ": " + e.error.Error() }
func (e proxyError) Unwrap() error { return e.error }

func requestTunnel(conn net.Conn, user *url.Userinfo, t target) error {
	request := fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n", t)
	if user != nil {
		password, _ := user.Password()
		request += "Proxy-Authorization: " + basic(user.Username(), password) + "\r\n"
	}
	if _, err := io.WriteString(conn, request+"\r\n"); err != nil {
		return err
	}
	// Read one byte at a time, so as not to consume a server's greeting that
	// follows at once.
	var head []byte
	for b := make([]byte, 1); !bytes.HasSuffix(head, []byte("\n\r\n")) && !bytes.HasSuffix(head, []byte("\n\n")); {
		if _, err := io.ReadFull(conn, b); err != nil {
			return err
		}
		head = append(head, b[0])
		if len(head) > maxHeader {
			return errors.New("its answer is too long")
		}
	}
	res, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(head)), &http.Request{Method: http.MethodConnect})
	if err != nil {
		return errors.New("its answer is not HTTP")
	}
	if res.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d %s", res.StatusCode, http.StatusText(res.StatusCode))
	}
	return nil
}

func basic(user, password string) string {
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}
