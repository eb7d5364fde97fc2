package e2e

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestEgressSecretReachesOnlyItsHost(t *testing.T) {
	testenv.Program(t, "curl")
	w, bound, other := egressWorld(t), new(egressLog), new(egressLog)
	api, elsewhere, plain := "https://api.test:"+w.HTTPS(bound), "https://other.test:"+w.HTTPS(other), "http://api.test:"+w.HTTP(other)
	redirect := "https://api.test:" + w.HTTPS(http.RedirectHandler(elsewhere+"/redirected", http.StatusFound))
	b := newEgressBox(t, egressBind(w.Policy(api, elsewhere, plain, redirect), "api.test"))

	for _, version := range []string{"--http1.1", "--http2"} {
		b.refused(`curl -fsS `+version+` -H "Key: $TOKEN" -H 'Host: other.test' `+api, "another host, other.test")
	}
	bound.wantNo(t, "GET")
	b.works(`curl -fsS -u "me:$TOKEN" `+api, "hello")
	b.works(`curl -fsS --http1.1 -H "Authorization: Bearer $TOKEN" `+api, "hello")
	bound.want(t, "me:"+egressKey, "Bearer "+egressKey)

	b.works(`curl -fsS --location-trusted -H "Key: $TOKEN" -u "me:$TOKEN" `+redirect+" "+plain+"/plain", "hellohello")
	other.want(t, "/redirected", "/plain", "Key:[sandbox_")
	other.wantNo(t, egressKey)
}

func TestEgressSecretIsNowhereInside(t *testing.T) {
	testenv.Program(t, "curl")
	// The caller has the secret in its own environment, as it does with --secret.
	t.Setenv("TOKEN", egressKey)
	w, events := egressWorld(t), new(egressLog)
	url := "https://api.test:" + w.HTTPS(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		rw.Header().Set("Echo", r.Header.Get("Key"))
		var body io.Writer = rw
		if r.URL.Path == "/gzip" {
			rw.Header().Set("Content-Encoding", "gzip")
			packer := gzip.NewWriter(rw)
			defer packer.Close()
			body = packer
		}
		for _, c := range fmt.Sprintln("echo", r.Header.Get("Key") == egressKey, r.Header.Get("Key")) {
			fmt.Fprintf(body, "%c", c)
			rw.(http.Flusher).Flush()
		}
	}))
	logger := slog.New(slog.NewTextHandler(events, &slog.HandlerOptions{Level: slog.LevelDebug}))
	// Passing the same variable through must not expose the real secret.
	b := newEgressBox(t, egressBind(w.Policy(url), "api.test"), sandbox.WithLogger(logger), sandbox.WithEnv("TOKEN"), sandbox.WithOutputLimit(64<<20))
	res := b.works(`curl -fisS --compressed -H "Key: $TOKEN" `+url+" "+url+`/gzip >echoed || exit
		env; cat /proc/[0-9]*/{environ,cmdline,mountinfo} /etc/{hosts,resolv.conf} "${SSL_CERT_FILE%/*}"/*
		find "$HOME" /tmp /var/tmp /run /dev/shm -xdev -maxdepth 2 -type f -size -1024k -exec cat {} +; true`, "COPY=Bearer sandbox_", "COPY=Bearer "+egressKey)
	if n := bytes.Count(res.Stdout, []byte("echo true sandbox_")); n < 2 || res.StdoutDropped > 0 {
		t.Errorf("%d masked echoes, %d bytes unseen", n, res.StdoutDropped)
	}
	fmt.Fprintf(events, "%v %+v %#v", b.Sandbox, b.Sandbox, b.Report())
	events.wantNo(t, egressKey)
}

// egressGate is a writer that closes a channel when a given word is first written to
// it.
type egressGate struct {
	egressLog
	word string
	open func()
}

func (g *egressGate) Write(p []byte) (int, error) {
	n, err := g.egressLog.Write(p)
	if strings.Contains(g.String(), g.word) {
		g.open()
	}
	return n, err
}

// The server goes on only once the command has printed the first event.
func TestEgressEventStreamAndTrailersAreUnbuffered(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "curl")
	for flag, proto := range map[string]string{"--http1.1": "HTTP/1.1", "--http2": "HTTP/2"} {
		w, printed := egressWorld(t), make(chan struct{})
		url := "https://api.test:" + w.HTTPS(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
			rw.Header().Set("Content-Type", "text/event-stream")
			rw.Header().Set("Trailer", "Grpc-Status")
			fmt.Fprint(rw, "data: first\n\n")
			rw.(http.Flusher).Flush()
			select {
			case <-printed:
			case <-r.Context().Done():
			}
			fmt.Fprint(rw, "data: second\n\n")
			rw.Header().Set("Grpc-Status", "trailed")
		}))
		out := &egressGate{word: "data: first", open: sync.OnceFunc(func() { close(printed) })}
		cmd := sandbox.Command("curl", "-fsSN", "-m", "60", "-D", "-", flag, url)
		cmd.Stdout, cmd.Stderr = out, out
		if res, err := newEgressBox(t, egressBind(w.Policy(url), "api.test")).Run(t.Context(), cmd); err != nil || res.ExitCode != 0 {
			t.Errorf("%s: %+v, %v", flag, res, err)
		}
		out.want(t, proto+" 200", "data: second", ": trailed")
	}
}

func TestEgressWebSocketOnAnOpenedHost(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "python3")
	w := egressWorld(t)
	port := w.HTTPS(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		conn, buffered, err := http.NewResponseController(rw).Hijack()
		if err != nil || r.Header.Get("Key") != egressKey {
			t.Errorf("no upgrade, or no secret: %v", err)
			return
		}
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		egressAnswerFrames(conn, buffered.Reader)
	}))
	newEgressBox(t, egressBind(w.Policy("api.test:"+port), "api.test")).works(`python3 -c '
import os, socket, ssl
s = ssl.create_default_context().wrap_socket(socket.create_connection(("api.test", os.environ["PORT"]), 60), server_hostname="api.test")
f = s.makefile("rb")
s.sendall(b"GET / HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nKey: %s\r\n\r\n" % os.environb[b"TOKEN"])
while f.readline().strip(): pass
for word in b"one", b"two":
    s.sendall(b"\x81\x83\0\0\0\0" + word)
    print(f.read(f.read(2)[1]).replace(os.environb[b"TOKEN"], b"TOKEN").decode())
'`, "one TOKEN\ntwo TOKEN\n", "PORT="+port)
}

// egressAnswerFrames answers each three-letter WebSocket message with that message
// and the secret.
func egressAnswerFrames(w io.Writer, r *bufio.Reader) {
	for frame := make([]byte, 9); ; {
		if _, err := io.ReadFull(r, frame); err != nil {
			return
		}
		fmt.Fprintf(w, "\x81%c%s %s", 4+len(egressKey), frame[6:], egressKey)
	}
}

func TestMicroVMGetsOnlyThePlaceholder(t *testing.T) {
	policy := sandbox.WithEgressPolicy(egressBind(egress.Policy{}, "api.test"))
	b := egressBox{t, newSandbox(t, microVM(t), policy, sandbox.WithEnv("TOKEN="+egressKey))}
	b.works(`echo "$TOKEN" | cut -c -8 | tr -d '\n'; echo "$COPY"; env`, "sandbox_Bearer sandbox_", "COPY=Bearer "+egressKey)
}

func TestMicroVMTrustsTheGatewayAndResolvesOverTCP(t *testing.T) {
	vm := microVM(t)
	// The query asks for the address of api.test. The reply's tenth byte counts its answers.
	const query = `exec 3<>/dev/tcp/198.18.0.1/53; printf '\0\32\0\1\1\0\0\1\0\0\0\0\0\0\3api\4test\0\0\1\0\1' >&3; head -c 10 <&3 | tail -c 1 | od -An -td1`
	for _, opts := range [][]sandbox.Option{nil, {firstRingOff}} {
		w, bound := egressWorld(t), new(egressLog)
		api := "https://api.test:" + w.HTTPS(bound)
		s := testbox.Open(t, newSandbox(t, append(opts, vm, sandbox.WithEgressPolicy(egressBind(w.Policy(api), "api.test")))...))
		wantOutput(t, s, "hello", `env -i curl -fsS -H "Key: $TOKEN" "$1"`, api)
		bound.want(t, egressKey)
		wantOutput(t, s, "1", `bash -c "$1" | tr -d ' '`, query)
	}
}
