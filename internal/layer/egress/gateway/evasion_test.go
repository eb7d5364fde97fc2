package gateway

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbox/sandbox/egress"
)

// fetch returns a response and its whole body.
func (r *rig) fetch(method, url string, header http.Header) (*http.Response, string) {
	r.t.Helper()
	req, _ := http.NewRequest(method, url, nil)
	req.Header = header
	res, err := r.client.Do(req)
	if err != nil {
		r.t.Fatal(err)
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	if err != nil {
		r.t.Fatal(err)
	}
	return res, string(body)
}

func TestRangesDoNotCutASecretUp(t *testing.T) {
	filler := strings.Repeat("0123456789", 20)
	serve := func(rw http.ResponseWriter, r *http.Request, text string) {
		http.ServeContent(rw, r, "", time.Time{}, strings.NewReader(text+filler+text+filler+text))
	}
	w := newWorld(t)
	port := w.HTTPS(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) { serve(rw, r, r.Header.Get("X-Key")) }))
	r := proxied(t, withKey(w.Policy("*:"+port), "api.test"))
	header := func(ranges string) http.Header { return http.Header{"X-Key": {r.token}, "Range": {ranges}} }

	size := 3*len(key) + 2*len(filler)
	ranges := []string{"0-", "5-", "-5", "-300", "-9999", "240-9999", "0-9223372036854775807", fmt.Sprint(size, "-"), fmt.Sprint(size+999, "-")}
	for from := 0; from < size; from += 7 {
		ranges = append(ranges, fmt.Sprint(from, "-", from+6))
	}
	// A host without the secret shows what a server says of the placeholder.
	for _, bytes := range ranges {
		for _, method := range []string{"GET", "HEAD"} {
			want, wantBody := r.fetch(method, "https://other.test:"+port, header("bytes="+bytes))
			got, body := r.fetch(method, "https://api.test:"+port, header("bytes="+bytes))
			if got.StatusCode != want.StatusCode || got.Header.Get("Content-Range") != want.Header.Get("Content-Range") ||
				got.StatusCode == http.StatusPartialContent && (body != wantBody || got.ContentLength != want.ContentLength) {
				t.Fatalf("%s %s: got %s %v %q\nwant %s %v %q", method, bytes, got.Status, got.Header, body, want.Status, want.Header, wantBody)
			}
		}
	}
	for _, odd := range []string{"bytes=0-13,14-27", "bytes= 0 - 13", "bytes=+0-13", "bytes=0-13,"} {
		if res, body := r.fetch("GET", "https://api.test:"+port, header(odd)); res.StatusCode != http.StatusOK || strings.Contains(body, key[:14]) {
			t.Errorf("%s: %s %q", odd, res.Status, body)
		}
	}
}

func TestPartThatWasNotAskedForIsRefused(t *testing.T) {
	w := newWorld(t)
	port := w.HTTPS(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		rw.Header().Set("Content-Range", r.Header.Get("Answer"))
		rw.WriteHeader(http.StatusPartialContent)
		fmt.Fprint(rw, "part")
	}))
	r := proxied(t, withKey(w.Policy("api.test:"+port), "api.test"))
	for _, c := range [][3]string{
		{"items=0-3", "items 0-3/9", "status 206"},
		{"items=0-3", "bytes 0-3/999", "status 502"},
		{"bytes=500-503", "bytes 500-503/999", "status 502"},
		{"bytes=0-3", "bytes", "status 502"},
	} {
		wantText(t, r.get("https://api.test:"+port, "Range", c[0], "Answer", c[1]), c[2])
	}
}

func TestShortSecretInRepeatedCredentials(t *testing.T) {
	w := newWorld(t)
	port := w.HTTPS(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) { fmt.Fprint(rw, r.Header["Authorization"]) }))
	p := w.Policy("api.test:" + port)
	p.Secrets = []egress.Secret{egress.NewSecret("KEY", "hunter2", "api.test")}
	r := proxied(t, p)
	_, body := r.fetch("GET", "https://api.test:"+port, http.Header{"Authorization": {"none", basic("me", r.token)}})
	if strings.Contains(body, basic("me", "hunter2")) || !strings.Contains(body, "none") {
		t.Errorf("got %s", body)
	}
}

func TestOpenedHostGetsNoOverride(t *testing.T) {
	w, seen := newWorld(t), new(witness)
	port := w.HTTPS(seen)
	p := withKey(w.Policy("*:"+port), "api.test")
	p.Requests = []egress.RequestRule{{Host: "ruled.test", Methods: []string{"GET"}}}
	r := proxied(t, p)
	wantText(t, r.get("https://ruled.test:"+port, "X_HTTP_Method_Override", "evaded", "X-Forwarded-Host", "evaded"), "hello")
	wantText(t, r.get("https://api.test:"+port, "X-Forwarded-Host", "evaded", "Forwarded", "host=evaded", "X-Forwarded-For", "kept"), "hello")
	if got := seen.String(); strings.Contains(got, "evaded") || !strings.Contains(got, "kept") {
		t.Errorf("the server saw: %s", got)
	}
}

// preceded sends first along with the first write.
type preceded struct {
	net.Conn
	first []byte
}

func (c *preceded) Write(p []byte) (int, error) {
	_, err := c.Conn.Write(append(c.first, p...))
	c.first = nil
	return len(p), err
}

func TestDisguisedTLSDoesNotPassUnopened(t *testing.T) {
	w := newWorld(t)
	port := w.HTTPS(new(witness))
	r := proxied(t, withKey(w.Policy("*:"+port), "api.test"))
	for name, passes := range map[string]bool{"a.test": true, "api.test": false} {
		// Servers skip a warning before the ClientHello.
		conn := &preceded{r.connect(name, port), []byte{0x15, 3, 1, 0, 2, 1, 90}}
		if err := tls.Client(conn, &tls.Config{ServerName: name, RootCAs: r.tls.RootCAs}).Handshake(); (err == nil) != passes {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestCompanyProxysCredentialStaysOutside(t *testing.T) {
	w := newWorld(t)
	// Like some real ones, it quotes the request in its error pages.
	port := w.HTTP(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodTrace {
			rw.WriteHeader(http.StatusServiceUnavailable)
		}
		got := r.Header.Get("Proxy-Authorization")
		fmt.Fprint(rw, "you sent ", got, " ", url.QueryEscape(got))
	}))
	p := w.Policy("a.test")
	p.Proxy = "http://me:pw@127.0.0.1:" + port
	r := proxied(t, p)
	for _, method := range []string{"GET", "TRACE"} {
		got := r.do(method, "http://a.test", "Max-Forwards", "0")
		if !strings.Contains(got, "you sent Basic") || strings.Contains(got, base64.RawStdEncoding.EncodeToString([]byte("me:pw"))) {
			t.Errorf("%s: %s", method, got)
		}
	}
}

// stalling is an Upstream whose dials never complete.
type stalling struct {
	plainUpstream
	began chan struct{}
	open  atomic.Int32
}

func (s *stalling) Dial(ctx context.Context, _ netip.AddrPort) (net.Conn, error) {
	s.open.Add(1)
	defer s.open.Add(-1)
	s.began <- struct{}{}
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestAbandonedRequestsLeaveNoDials(t *testing.T) {
	w, upstream := newWorld(t), &stalling{began: make(chan struct{}, 1)}
	r := newRig(t, w.Policy("*.test"), upstream).startProxy()
	for i := range 20 {
		conn := r.dialProxy()
		fmt.Fprintf(conn, "GET http://n%d.test/ HTTP/1.1\r\nHost: a\r\nProxy-Authorization: %s\r\n\r\n", i, basic(proxyUser, r.a.proxy.password))
		<-upstream.began
		conn.Close()
	}
	for deadline := time.Now().Add(dialTimeout / 2); upstream.open.Load() > 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d dials go on, and no limit counts them", upstream.open.Load())
		}
	}
}

// A map that is written while it is read ends the caller's process. The race
// detector sees that long before it happens.
func TestTrailersOfARequestThatIsAnsweredEarly(t *testing.T) {
	w := newWorld(t)
	port := w.TCP(func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1))
		fmt.Fprint(conn, "HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
		readAll(conn)
	})
	r := proxied(t, w.Policy("a.test:"+port))
	var names []string
	for i := range 5000 {
		names = append(names, fmt.Sprint("T", i))
	}
	for range 20 {
		conn := r.connect("a.test", port)
		fmt.Fprintf(conn, "POST /%s HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\nTrailer: %s\r\n\r\n1\r\nx\r\n0\r\nT0: a\r\nNew: b\r\n\r\n",
			strings.Repeat("x", 8<<10), strings.Join(names, ","))
		if status, err := bufio.NewReader(conn).ReadString('\n'); !strings.HasPrefix(status, "HTTP/1.1 ") {
			t.Fatalf("got %q, %v", status, err)
		}
		conn.Close()
	}
}

// The server only serves what the command stored there earlier: a file in which
// a guess stands where the gateway's first read ends.
func TestChunksDoNotTellAGoodGuess(t *testing.T) {
	firstChunk := func(guess string) string {
		r, conn := rawTLS(t, func(conn net.Conn, _ *http.Request) {
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nConnection: close\r\n\r\n")
			var packed bytes.Buffer
			packer := gzip.NewWriter(&packed)
			fmt.Fprint(packer, strings.Repeat(" ", 32<<10-len(guess)), guess, " and more")
			packer.Close()
			_, _ = packed.WriteTo(conn)
		})
		fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: api.test\r\nX-Key: %s\r\nConnection: close\r\n\r\n", r.token)
		_, chunks, _ := strings.Cut(readAll(conn), "\r\n\r\n")
		size, _, _ := strings.Cut(chunks, "\r\n")
		return size
	}
	if good, bad := firstChunk(key[:10]), firstChunk(key[:9]+"Z"); good != bad || good == "" {
		t.Errorf("the first chunk has 0x%s bytes after a good guess, and 0x%s after a bad one", good, bad)
	}
}
