package gateway

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/testhost"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/trust"
	"github.com/sandbox/sandbox/internal/layer/rootfs/truststore"
)

func TestNewNamesTheBadRule(t *testing.T) {
	secrets := func(s ...egress.Secret) egress.Policy { return egress.Policy{Secrets: s} }
	many := make([]int, maxPorts+1)
	for i := range many {
		many[i] = i + 1
	}
	for want, p := range map[string]egress.Policy{
		`allow rule "a..test"`:              {Allow: []string{"ok.test", "a..test"}},
		`allow rule "...@a.test"`:           {Allow: []string{"https://me:" + key + "@a.test"}},
		"--resolve":                         {Allow: []string{"10.0.0.1"}},
		"HostPorts":                         {Allow: []string{"localhost:8080"}},
		`deny rule "a.*"`:                   {Deny: []string{"a.*"}},
		`address grant "a.test"`:            {AllowAddrs: []string{"a.test"}},
		`request rule for ""`:               {Requests: []egress.RequestRule{{}}},
		`path "v1"`:                         {Requests: []egress.RequestRule{{Host: "a.test", Paths: []string{"v1"}}}},
		`"GET POST" is not a method`:        {Requests: []egress.RequestRule{{Host: "a.test", Methods: []string{"GET POST"}}}},
		"host port 0":                       {HostPorts: []int{0}},
		"the limit is 256":                  {HostPorts: many},
		`"b.test" is not an IP address`:     {Hosts: map[string]string{"a.test": "b.test"}},
		"given twice":                       {Hosts: map[string]string{"a.test": "::1", "A.test": "::2"}},
		"no PEM certificate":                {UpstreamCA: []byte("/etc/ca.pem")},
		`proxy "...@a.test:x"`:              {Proxy: "http://me:" + key + "@a.test:x"},
		`proxy "socks5://a.test"`:           {Proxy: "socks5://a.test"},
		"secret number 1":                   secrets(egress.NewSecret(key, "KEY", "a.test")),
		"secret KEY: its value is empty":    secrets(egress.NewSecret("KEY", "", "a.test")),
		"secret KEY: its value has a line":  secrets(egress.NewSecret("KEY", key+"\n", "a.test")),
		"secret KEY: it is bound to no":     secrets(egress.NewSecret("KEY", key)),
		"secret KEY: binding it to":         secrets(egress.NewSecret("KEY", key, "*")),
		"secret KEY: it is given twice, wi": secrets(egress.NewSecret("KEY", key, "a.test"), egress.NewSecret("KEY", "other", "b.test")),
	} {
		if _, err := New(p, Options{}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), key) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestPresetsAreValid(t *testing.T) {
	all := slices.Concat(egress.PyPI(), egress.NPM(), egress.GoModules(), egress.Crates(), egress.Maven(),
		egress.RubyGems(), egress.Debian(), egress.Ubuntu(), egress.Alpine(), egress.GitHub())
	if _, err := New(egress.Policy{Allow: all}, Options{}); err != nil {
		t.Fatal(err)
	}
	whole := slices.DeleteFunc(all, func(rule string) bool { return strings.Contains(rule, "/") })
	g, err := New(egress.Policy{Allow: whole}, Options{})
	if err != nil {
		t.Fatal(err)
	}
	if g.ca != nil || g.Files(nil) != nil || g.Env("/x") != nil {
		t.Error("a policy that opens nothing has a CA, files or variables")
	}
}

func TestFilesHoldBothRootsAndNoKey(t *testing.T) {
	system, upstream := testhost.New().Root(), testhost.New().Root()
	const private = "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"
	g, err := New(egress.Policy{UpstreamCA: append([]byte(private), upstream...), Secrets: []egress.Secret{egress.NewSecret("KEY", key, "a.test")}}, Options{})
	if err != nil {
		t.Fatal(err)
	}
	files := g.Files(system)
	bundle := files[trust.BundleFile]
	if !bytes.Contains(bundle, system) || !bytes.Contains(bundle, upstream) || len(truststore.Certificates(bundle)) != 3 {
		t.Errorf("the bundle is\n%s", bundle)
	}
	for name, content := range files {
		if bytes.Contains(content, []byte("PRIVATE")) {
			t.Errorf("%s holds a key", name)
		}
	}
}

func TestAlternate(t *testing.T) {
	var addrs []netip.Addr
	for _, s := range []string{"::1", "::2", "::3", "127.0.0.1"} {
		addrs = append(addrs, netip.MustParseAddr(s))
	}
	if got := alternate(addrs); !slices.Equal(got, []netip.Addr{addrs[0], addrs[3], addrs[1], addrs[2]}) {
		t.Errorf("got %v", got)
	}
}

func TestClassify(t *testing.T) {
	for text, want := range map[string]protocol{
		"": undecided, "\x16": undecided, "GE": undecided, "GET /a HTT": undecided, "\x16\x03\x01": tlsProtocol,
		"GET / HTTP/1.1\r\n": plainHTTP, "SSH-2.0-x\r\n": otherProtocol, "GET key\r\n": otherProtocol,
		"\x00\x00\x00\x08": otherProtocol, "\x16\x00": otherProtocol, "PRI * HTTP/2.0\r\n": otherProtocol,
	} {
		if got := classify([]byte(text)); got != want {
			t.Errorf("%q: got %d, want %d", text, got, want)
		}
	}
}

type recorder struct {
	net.Conn
	wrote []byte
}

func (r *recorder) Write(p []byte) (int, error) {
	r.wrote = append(r.wrote, p...)
	return 0, errors.New("recorded")
}

func clientHello(name string) []byte {
	r := new(recorder)
	_ = tls.Client(r, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake()
	return r.wrote
}

// inRecords cuts a ClientHello into records of a given size.
func inRecords(hello []byte, size int) (cut []byte) {
	for part := range slices.Chunk(hello[5:], size) {
		cut = append(append(cut, 0x16, 3, 1, byte(len(part)>>8), byte(len(part))), part...)
	}
	return cut
}

func TestHelloAcrossReadsAndRecords(t *testing.T) {
	for _, size := range []int{1, 7, 4000} {
		hello := inRecords(clientHello("a.test"), size)
		name, taken, err := readHello(iotest.OneByteReader(bytes.NewReader(hello)))
		if name != "a.test" || err != nil || !bytes.Equal(taken, hello) {
			t.Errorf("records of %d: %q, %v", size, name, err)
		}
		if _, _, err := readHello(bytes.NewReader(hello[:len(hello)-1])); err == nil {
			t.Errorf("records of %d: a short hello passed", size)
		}
	}
}

func FuzzClientHello(f *testing.F) {
	f.Add(clientHello("a.test"))
	f.Add(clientHello(""))
	f.Add(inRecords(clientHello("a.test"), 100))
	f.Add([]byte("GET / HTTP/1.1\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		classify(data)
		r := bytes.NewReader(data)
		name, taken, err := readHello(r)
		if rest, _ := io.ReadAll(r); !bytes.Equal(slices.Concat(taken, rest), data) || len(taken) > maxHello {
			t.Error("bytes were lost")
		}
		slow, _, slowErr := readHello(iotest.OneByteReader(bytes.NewReader(data)))
		if slow != name || (err == nil) != (slowErr == nil) {
			t.Errorf("%q (%v) at once, but %q (%v) by the byte", name, err, slow, slowErr)
		}
	})
}
