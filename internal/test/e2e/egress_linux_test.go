package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/ebpf"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/testhost"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestEgressEmptyAllowlistRefusesEverything(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "curl")
	w := egressWorld(t)
	port := w.HTTP(new(egressLog))
	curl := "curl -fsS http://ok.test:" + port
	for _, p := range []egress.Policy{{}, w.Policy(), w.Policy([]string{}...), egressBind(w.Policy(), "ok.test")} {
		newEgressBox(t, p).refused(curl, "[--allow ok.test]")
	}
	if got := w.Lookups(); len(got) > 0 {
		t.Errorf("refused names were resolved: %v", got)
	}
	newEgressBox(t, w.Policy("ok.test:"+port)).works(curl, "hello")
}

func TestEgressNamesAndPorts(t *testing.T) {
	testenv.Program(t, "curl")
	w, events := egressWorld(t), new(egressLog)
	port, other := w.HTTPS(new(egressLog)), w.HTTPS(new(egressLog))
	p := w.Policy("Ok.Test:"+port, "*.sub.test:"+port)
	p.Deny = []string{"BAD.sub.test"}
	b := newEgressBox(t, p, sandbox.WithLogger(slog.New(slog.NewTextHandler(events, nil))))
	for _, name := range []string{"ok.test", "OK.TEST", "a.b.sub.test"} {
		if res := b.works("curl -fsS https://"+name+":"+port, "hello"); len(res.Denials) > 0 {
			t.Errorf("%s: denials %v", name, res.Denials)
		}
	}
	b.refused("curl -fsS https://notok.test:"+port, "host notok.test ")
	b.refused("curl -fsS https://NOTOK.test:"+port, "host notok.test ")
	b.refused("curl -fsS https://sub.test:"+port, "host sub.test ")
	b.refused("curl -fsS https://bad.sub.test:"+port, "deny rule")
	b.refused("curl -fsS https://ok.test:"+other, "[--allow ok.test:"+other+"]")
	b.refused(fmt.Sprintf("curl -fsS --connect-to ::ok.test:%s https://notok.test:%[1]s", port), "another name, notok.test")
	if got := w.Lookups(); !slices.Equal(slices.Compact(slices.Sorted(slices.Values(got))), []string{"a.b.sub.test", "ok.test"}) {
		t.Errorf("resolved %v", got)
	}
	events.want(t, `"egress allowed" host=ok.test port=`+port+" rule=Ok.Test:", `"egress refused" host=bad.sub.test`)
}

func TestEgressLoopbackNeedsAGrant(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "curl")
	w, seen := egressWorld(t), new(egressLog)
	port := w.TCP(func(net.Conn) { fmt.Fprint(seen, "connected") })
	p := w.Policy("ok.test:" + port)
	p.AllowAddrs = nil
	b := newEgressBox(t, p)
	b.refused("curl -fsS https://ok.test:"+port, "[--allow-addr 127.0.0.1/32]")
	b.works("curl -isS http://ok.test:"+port, "resolves to the loopback address")
	seen.wantNo(t, "connected")
	newEgressBox(t, w.Policy("ok.test:"+port)).run("curl http://ok.test:" + port)
	seen.want(t, "connected")
}

func TestEgressAddressesUDPAndIPv6GetNowhere(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "python3")
	w := egressWorld(t)
	port := w.HTTP(new(egressLog))
	udp, err := net.ListenPacket("udp", "127.0.0.1:"+port)
	if err != nil {
		t.Fatal(err)
	}
	defer udp.Close()
	const script = `python3 -c '
import errno, os, socket
port = int(os.environ["PORT"])
def reach(kind, host):
    try:
        s = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind)
        s.connect((host, port))
        s.send(b"x")
        if kind == socket.SOCK_DGRAM and "WAIT" in os.environ:
            s.recv(1)
        return "reached"
    except OSError as e:
        return errno.errorcode[e.errno]
print(*(reach(getattr(socket, "SOCK_" + w.split("/")[0]), w.split("/")[1]) for w in os.environ["TRY"].split()))
'`
	b := newEgressBox(t, w.Policy("*:"+port))
	b.works(script, "reached"+strings.Repeat(" ECONNREFUSED", 4), "PORT="+port, "WAIT=1",
		"TRY=STREAM/ok.test STREAM/127.0.0.1 STREAM/198.18.9.9 DGRAM/127.0.0.1 DGRAM/ok.test")
	// The routing tables show that no other address is reachable, so the test need not
	// dial one.
	b.works(`[ "$(tail -n +2 /proc/net/route | grep -cv ^lo)" = 0 ] && ! grep -v ' lo$' /proc/net/ipv6_route && ! grep -q '^lo.00000000' /proc/net/route &&
		[ "$(grep -c : /proc/net/dev)" = 1 ] && python3 -c 'import socket; print({a[0].name for a in socket.getaddrinfo("ok.test", 1)})'`, "{'AF_INET'}")
	_ = udp.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
	if _, _, err := udp.ReadFrom(make([]byte, 1)); err == nil {
		t.Error("a datagram arrived")
	}
	open := egressBox{t, newSandbox(t, sandbox.WithHostNetwork(), sandbox.WithToolchains())}
	open.works(script, "reached reached", "PORT="+port, "TRY=STREAM/127.0.0.1 DGRAM/127.0.0.1")
}

func TestEgressRequestRules(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "curl")
	w, seen := egressWorld(t), new(egressLog)
	url := "https://api.test:" + w.HTTPS(seen)
	p := w.Policy(url)
	p.Requests = []egress.RequestRule{{Host: "api.test", Methods: []string{"GET"}, Paths: []string{"/v1/*"}}}
	b := newEgressBox(t, p)
	b.works("curl -fsS "+url+"/v1/models", "hello")
	b.works("curl -sS -X DELETE "+url+"/v1/models", "DELETE /v1/models: no request rule allows")
	b.refused("curl -fsS --path-as-is "+url+"/v1/../admin", "/v1/../admin")
	seen.wantNo(t, "DELETE")
	seen.wantNo(t, "admin")
}

// The proxy also lets this test use ports 80 and 443 without owning them on the host.
func TestEgressBehindACompanyProxy(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "curl")
	w, seen, asked := egressWorld(t), new(egressLog), new(egressLog)
	ports := map[string]string{"": w.HTTP(seen), "443": w.HTTPS(seen)}
	company := testhost.CompanyProxy(func(method, target, credential string) { fmt.Fprintln(asked, method, target, credential) })
	p := egressBind(w.Policy("ok.test", "api.test"), "api.test")
	p.Proxy = "http://me:pw@127.0.0.1:" + w.HTTP(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		r.URL.Host = r.URL.Hostname() + ":" + ports[r.URL.Port()]
		company.ServeHTTP(rw, r)
	}))
	p.Ask = func(_ context.Context, host string, port int) bool { return host == "asked.test" && port == 443 }
	b := newEgressBox(t, p)
	b.works(`curl -fsS -H "Key: $TOKEN" http://ok.test https://ok.test https://api.test https://asked.test && ! env | grep -i _proxy=`, strings.Repeat("hello", 4))
	b.refused("curl -fsS https://notok.test", "notok.test:443 the caller declined it")
	asked.want(t, "GET ok.test:", "CONNECT ok.test:", "CONNECT api.test:", "Basic bWU6cHc=")
	asked.wantNo(t, "notok.test")
	seen.want(t, egressKey)
}

func TestEgressPortsInBothDirections(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "curl")
	testenv.Program(t, "python3")
	w := egressWorld(t)
	forwarded, allowed := w.HTTP(new(egressLog)), w.HTTP(new(egressLog))
	number, _ := strconv.Atoi(forwarded)
	p := w.Policy("ok.test:" + allowed)
	p.HostPorts = []int{number}
	b := newEgressBox(t, p)
	b.works("curl -fsS localhost:"+forwarded+" "+egress.HostName+":"+forwarded, "hellohello")
	b.refused("curl -fsS "+egress.HostName+":"+allowed, "not forwarded")

	// The command's own server has the wildcard address and the allowed port.
	s, err := b.Open(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	res, err := s.Run(t.Context(), sandbox.Shell(fmt.Sprintf(`printf inside >own; python3 -m http.server -b 0.0.0.0 %s >/dev/null &
		curl -fs --retry 60 --retry-delay 1 --retry-all-errors 127.0.0.1:%[1]s/own && curl -fsS ok.test:%[1]s`, allowed)))
	if err != nil || string(res.Stdout) != "insidehello" {
		t.Fatalf("got %+v, %v", res, err)
	}
	inward := &http.Transport{DialContext: s.Dial, DisableKeepAlives: true}
	if res, err := (&http.Client{Transport: inward}).Head("http://127.0.0.1:" + allowed + "/own"); err != nil || res.ContentLength != 6 {
		t.Errorf("through Dial: %+v, %v", res, err)
	}
}

func TestEgressDenialsBelongToTheirCommand(t *testing.T) {
	testenv.Program(t, "curl")
	s, err := newEgressBox(t, egress.Policy{}).Open(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	for _, name := range []string{"one.test", "two.test"} {
		res, err := s.Run(t.Context(), sandbox.Command("curl", name))
		if err != nil || len(res.Denials) != 1 || res.Denials[0].Name != name {
			t.Errorf("%s: %+v, %v", name, res, err)
		}
	}
	res, err := s.Run(t.Context(), sandbox.Command("curl", "-s", "n[1-150].test"))
	if err != nil || len(res.Denials) != 100 || res.Denials[99].Kind != sandbox.DeniedMore {
		t.Errorf("a flood gave %+v, %v", res, err)
	}
}

func TestEgressWithoutNamespacesIsAProxy(t *testing.T) {
	testenv.Program(t, "curl")
	w, seen := egressWorld(t), new(egressLog)
	plain, secure := w.HTTP(seen), w.HTTPS(seen)
	p := egressBind(w.Policy("ok.test:"+plain, "ok.test:"+secure, "api.test:"+secure), "api.test")
	b := newEgressBox(t, p, sandbox.Without(sandbox.Namespaces))
	b.works(fmt.Sprintf(`curl -fsS -u "me:$TOKEN" http://ok.test:%s https://ok.test:%s https://api.test:%[2]s`, plain, secure), "hellohellohello")
	seen.want(t, "me:"+egressKey)
	b.refused("curl -fsS https://notok.test:"+secure, "[--allow notok.test:"+secure+"]")
	b.refused("curl -fsS --noproxy '*' http://127.0.0.1:"+plain+"/direct", "")
	seen.wantNo(t, "/direct")
	b.refused("echo x >/dev/udp/127.0.0.1/"+plain, "")
	if report := b.Report().Layer(sandbox.Egress); !report.Enforced || len(report.Gaps) == 0 {
		t.Errorf("the report names no gap: %+v", report)
	}
}

func TestEgressUsesEBPFWhereItCan(t *testing.T) {
	testenv.Program(t, "curl")
	w := egressWorld(t)
	url := "http://ok.test:" + w.HTTP(new(egressLog))
	res := newEgressBox(t, w.Policy(url)).works("curl -fsS "+url, "hello")
	if !slices.Contains(res.Layers, sandbox.Egress) || slices.Contains(res.Layers, sandbox.EBPF) != (ebpf.Probe() == nil) {
		t.Errorf("layers %v, probe %v", res.Layers, ebpf.Probe())
	}
	res = newEgressBox(t, w.Policy(url), sandbox.Without(sandbox.EBPF)).works("curl -fsS "+url, "hello")
	if slices.Contains(res.Layers, sandbox.EBPF) {
		t.Errorf("layers %v", res.Layers)
	}
	newEgressBox(t, w.Policy(url), sandbox.Without(sandbox.Egress)).refused("curl -fsS "+url, "")
}

func TestEgressBadRuleFailsNew(t *testing.T) {
	_, err := sandbox.New(sandbox.WithEgressPolicy(egress.Policy{Allow: []string{"ok.test", "https://a.test/v1"}}))
	if err == nil || !strings.HasPrefix(err.Error(), `sandbox: egress: allow rule "https://a.test/v1"`) {
		t.Errorf("got %v", err)
	}
}
