package gateway

import (
	"bufio"
	"compress/gzip"
	"compress/zlib"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestSecretGoesOnlyWhereItIsBound(t *testing.T) {
	w := newWorld(t)
	bound, other := new(witness), new(witness)
	api, elsewhere, plain := w.HTTPS(bound), w.HTTPS(other), w.HTTP(other)
	redirect := w.HTTPS(http.RedirectHandler("https://other.test:"+elsewhere+"/redirected", http.StatusFound))
	r := proxied(t, withKey(w.Policy("*:"+api, "*:"+elsewhere, "*:"+plain, "*:"+redirect), "api.test"))

	r.get("https://api.test:"+api, "Authorization", "Bearer "+r.token, "X-Key", r.token)
	r.get("https://api.test:"+api, "Authorization", basic("me", r.token))
	for _, want := range []string{"Bearer " + key, "X-Key:[" + key, "me:" + key} {
		if !strings.Contains(bound.String(), want) {
			t.Errorf("want %q in: %s", want, bound)
		}
	}
	r.get("https://api.test:"+redirect, "X-Key", r.token)
	r.get("http://api.test:"+plain+"/plain", "X-Key", r.token)
	r.get("https://api.test:" + elsewhere + "/query?key=" + r.token)
	wantText(t, other.String(), "/redirected", "/plain", "/query", r.token)
}

func TestSecretOnlyInItsHeaders(t *testing.T) {
	w, seen := newWorld(t), new(witness)
	port := w.HTTPS(seen)
	p := withKey(w.Policy("api.test:"+port), "api.test")
	p.Secrets[0].Headers = []string{"x-key"}
	r := proxied(t, p)
	r.get("https://api.test:"+port, "X-Key", r.token, "X-Note", r.token)
	if got := seen.String(); !strings.Contains(got, "X-Key:["+key) || !strings.Contains(got, "X-Note:["+r.token) {
		t.Errorf("the server saw %s", got)
	}
}

func TestSecretNeedsAVerifiedServer(t *testing.T) {
	w, seen := newWorld(t), new(witness)
	port := newWorld(t).HTTPS(seen)
	r := proxied(t, withKey(w.Policy("api.test:"+port), "api.test"))
	wantText(t, r.get("https://api.test:"+port, "X-Key", r.token), "status 502", "unknown authority")
	if seen.String() != "" {
		t.Errorf("the server saw %s", seen)
	}
}

func TestEchoIsMasked(t *testing.T) {
	w := newWorld(t)
	port := w.HTTPS(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		got := r.Header.Get("Authorization")
		h := rw.Header()
		var packer io.WriteCloser
		switch how := r.URL.Path[1:]; how {
		case "header":
			h.Set("Echo", got)
			h.Set("X-"+key, "a")
			return
		case "trailer":
			rw.(http.Flusher).Flush()
			h.Set(http.TrailerPrefix+"Echo", got)
			return
		case "split":
			for i := range len(got) {
				fmt.Fprint(rw, got[i:i+1])
				rw.(http.Flusher).Flush()
				time.Sleep(time.Millisecond)
			}
			return
		case "gzip":
			packer = gzip.NewWriter(rw)
		case "deflate":
			packer = zlib.NewWriter(rw)
		}
		if r.URL.Path != "/" {
			h.Set("Content-Encoding", r.URL.Path[1:])
		}
		if packer != nil {
			fmt.Fprint(packer, got)
			packer.Close()
		} else {
			fmt.Fprint(rw, got)
		}
	}))
	r := proxied(t, withKey(w.Policy("api.test:"+port), "api.test"))
	for _, sent := range []string{"Bearer " + r.token, basic("me", r.token)} {
		for _, how := range []string{"", "header", "trailer", "split", "gzip", "deflate"} {
			got := r.get("https://api.test:"+port+"/"+how, "Authorization", sent, "Accept-Encoding", "br, gzip")
			wantText(t, got, "status 200", sent, "<nil>")
			wantText(t, strings.ToLower(got))
			if strings.Contains(got, base64.StdEncoding.EncodeToString([]byte("me:"+key))) {
				t.Errorf("%s: %s", how, got)
			}
		}
		wantText(t, r.get("https://api.test:"+port+"/br", "Authorization", sent), "status 502", "encoding")
	}
}

// rawTLS serves HTTP/1.1 by hand, and returns a connection to it and its port.
func rawTLS(t *testing.T, serve func(net.Conn, *http.Request)) (*rig, net.Conn) {
	w := newWorld(t)
	config := w.TLS()
	config.NextProtos = nil
	port := w.TCP(func(conn net.Conn) {
		conn = tls.Server(conn, config)
		defer conn.Close()
		if req, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			serve(conn, req)
		}
	})
	r := proxied(t, withKey(w.Policy("api.test:"+port), "api.test"))
	return r, tls.Client(r.connect("api.test", port), &tls.Config{ServerName: "api.test", RootCAs: r.tls.RootCAs})
}

func TestOddResponsesAreMasked(t *testing.T) {
	for response, want := range map[string]string{
		"HTTP/1.1 103 Hints\r\nLink: %s\r\n\r\nHTTP/1.1 204 None\r\n\r\n": "Link: sandbox_",
		"HTTP/1.1 204 %s\r\n\r\n":           "204",
		"%s\r\n\r\n":                        "502",
		"HTTP/1.1 200 OK\r\nbad %s\r\n\r\n": "502",
	} {
		r, conn := rawTLS(t, func(conn net.Conn, req *http.Request) { fmt.Fprintf(conn, response, req.Header.Get("X-Key")) })
		fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: api.test\r\nX-Key: %s\r\nConnection: close\r\n\r\n", r.token)
		wantText(t, readAll(conn), want)
	}
}

func TestWebSocketIsLiveAndMasked(t *testing.T) {
	r, conn := rawTLS(t, func(conn net.Conn, req *http.Request) {
		got := req.Header.Get("X-Key") + req.Header.Get("Sec-WebSocket-Extensions")
		fmt.Fprintf(conn, "HTTP/1.1 101 %s\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", got)
		fmt.Fprintf(conn, "\x81%c%ssk", len(got)+2, got)
		echo(conn)
	})
	fmt.Fprintf(conn, "GET / HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"+
		"Sec-WebSocket-Extensions: permessage-deflate\r\nX-Key: %s\r\n\r\n", r.token)
	in := bufio.NewReader(conn)
	res, err := http.ReadResponse(in, nil)
	if err != nil {
		t.Fatal(err)
	}
	wantText(t, res.Status, "101")
	for _, want := range []string{fmt.Sprintf("\x81%c%ssk", len(key)+2, r.token), "\x81\x02hi"} {
		got := make([]byte, len(want))
		if _, err := io.ReadFull(in, got); err != nil || string(got) != want {
			t.Fatalf("got %q, %v", got, err)
		}
		fmt.Fprint(conn, "\x81\x02hi")
	}
}

// Each side waits for the other, so any buffering would hang.
func TestHTTP2StreamsBothWaysWithTrailers(t *testing.T) {
	w := newWorld(t)
	port := w.HTTPS(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		rw.(http.Flusher).Flush()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); rw.(http.Flusher).Flush() {
			fmt.Fprintln(rw, lines.Text())
		}
		rw.Header().Set(http.TrailerPrefix+"Status", r.Proto+" "+r.Trailer.Get("Sum"))
	}))
	r := proxied(t, withKey(w.Policy("api.test:"+port), "api.test"))
	body, send := io.Pipe()
	req, _ := http.NewRequest(http.MethodPost, "https://api.test:"+port, body)
	req.Trailer = http.Header{"Sum": {"42"}}
	res, err := r.client.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	in := bufio.NewReader(res.Body)
	for _, line := range []string{"one\n", "two\n"} {
		fmt.Fprint(send, line)
		if got, err := in.ReadString('\n'); got != line {
			t.Fatalf("got %q, %v", got, err)
		}
	}
	send.Close()
	if _, err := io.Copy(io.Discard, in); err != nil || res.ProtoMajor != 2 || res.Trailer.Get("Status") != "HTTP/2.0 42" {
		t.Errorf("%s, trailers %v, %v", res.Proto, res.Trailer, err)
	}
}
