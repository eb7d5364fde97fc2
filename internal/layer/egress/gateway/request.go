package gateway

import (
	"io"
	"maps"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
)

// Headers that some servers take in place of what was judged.
var (
	hostOverrides    = []string{"forwarded", "x-forwarded-host", "x-forwarded-server", "x-host", "x-http-host-override", "x-original-host"}
	requestOverrides = []string{"x-http-method", "x-http-method-override", "x-method-override", "x-original-url", "x-rewrite-url"}
)

// rewrite makes the request that the server gets.
func (x *exchange) rewrite(pr *httputil.ProxyRequest) {
	out, t := pr.Out, x.target
	out.URL.Scheme, out.URL.Host, out.URL.User = "http", t.String(), nil
	if x.secure {
		out.URL.Scheme = "https"
	}
	// A proxy goes by Host, which has to name the port that was judged.
	if _, port, _ := rules.SplitPort(out.Host); out.Host == "" || port == 0 && !x.secure && t.port != 80 {
		out.Host = t.String()
	}
	// ReverseProxy drops these, but the gateway is meant to be invisible.
	out.URL.RawQuery = pr.In.URL.RawQuery
	for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
		if values, ok := pr.In.Header[name]; ok {
			out.Header[name] = slices.Clone(values)
		}
	}
	if out.Body != nil && out.Trailer != nil {
		out.Body = trailedBody{out.Body, pr.In.Trailer, out.Trailer}
		if out.ContentLength < 0 {
			// Or a Transport would try the body from yet another goroutine.
			out.TransferEncoding = []string{"chunked"}
		}
	}

	h := out.Header
	// After any other upgrade, such as h2c, requests would pass unseen.
	if !strings.EqualFold(h.Get("Upgrade"), "websocket") {
		h.Del("Upgrade")
		h.Del("Connection")
	}
	if x.g.opened(t) {
		removeHeaders(h, hostOverrides)
	}
	if x.g.ruled(t) {
		removeHeaders(h, requestOverrides)
	}
	if x.masks.Empty() {
		return
	}
	askForReadable(h)
	if x.secure {
		x.masks = x.g.insertSecrets(h, t, x.masks)
	}
	x.window = widenRange(out, x.masks.Longest())
}

// removeHeaders also takes _ for -, as CGI and its heirs do.
func removeHeaders(h http.Header, names []string) {
	maps.DeleteFunc(h, func(name string, _ []string) bool {
		return slices.Contains(names, strings.ReplaceAll(strings.ToLower(name), "_", "-"))
	})
}

// trailedBody passes on a request's trailers, which arrive after it. The two
// requests cannot share a map: after an early response, the server may fill it
// while the Transport still reads it, which would end the caller's process.
type trailedBody struct {
	io.ReadCloser
	from, to http.Header
}

func (b trailedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		maps.Copy(b.to, b.from)
	}
	return n, err
}

// askForReadable keeps a request from inviting a response that cannot be masked.
func askForReadable(h http.Header) {
	accept := "identity"
	// A part of a compressed body cannot be unpacked.
	if strings.Contains(h.Get("Accept-Encoding"), "gzip") && h.Get("Range") == "" {
		accept = "gzip"
	}
	h.Set("Accept-Encoding", accept)
	h.Del("Sec-Websocket-Extensions")
	for _, name := range []string{"Grpc-Accept-Encoding", "Connect-Accept-Encoding"} {
		if h[name] != nil {
			h.Set(name, "identity")
		}
	}
}
