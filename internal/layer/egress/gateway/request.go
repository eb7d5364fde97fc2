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

// Headers that make some servers use another host, method or path than the one that
// was checked.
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
	// The caller's proxy connects to what Host says, so Host has to name the port
	// that was checked.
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
			// Otherwise the Transport probes the body's length, by reading it from
			// another goroutine.
			out.TransferEncoding = []string{"chunked"}
		}
	}

	h := out.Header
	// Only WebSocket upgrades are allowed. After another, such as h2c, requests
	// would pass unchecked.
	if !strings.EqualFold(h.Get("Upgrade"), "websocket") {
		h.Del("Upgrade")
		h.Del("Connection")
	}
	if x.client.a.rules().intercepts(t) {
		removeHeaders(h, hostOverrides)
	}
	if x.client.a.rules().hasRequestRules(t) {
		removeHeaders(h, requestOverrides)
	}
	if x.masks.Empty() {
		return
	}
	askForReadable(h)
	if x.secure {
		x.masks = insertSecrets(h, x.secrets, x.masks)
		if growth(out.URL.RawQuery, x.secrets) <= maxForm {
			out.URL.RawQuery = fillPairs(out.URL.RawQuery, x.secrets)
		}
	}
	x.tellUnfilled(out)
	x.window = widenRange(out, x.masks.Longest())
}

// removeHeaders removes the named headers. It treats "_" as "-", as CGI and its
// successors do.
func removeHeaders(h http.Header, names []string) {
	maps.DeleteFunc(h, func(name string, _ []string) bool {
		return slices.Contains(names, strings.ReplaceAll(strings.ToLower(name), "_", "-"))
	})
}

// trailedBody copies a request's trailers to the outgoing request when the body
// ends, which is when they arrive. The two requests cannot share one map. After an
// early response, our server could write to it while the Transport reads it, and a
// concurrent map access crashes the caller's process.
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

// askForReadable makes a request ask only for encodings in which the gateway can
// find secrets.
func askForReadable(h http.Header) {
	accept := "identity"
	// A byte range of a compressed body cannot be decompressed.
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
