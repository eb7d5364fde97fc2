package gateway

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/egress"
)

// oneServer resolves every name to loopback, and leads every connection to one port there.
type oneServer struct {
	plainUpstream
	port string
}

func (oneServer) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	return []netip.Addr{loopback}, nil
}

func (s oneServer) Dial(ctx context.Context, _ netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", "127.0.0.1:"+s.port)
}

// everyHost returns a rig in which one loopback server plays every host.
func everyHost(t *testing.T, change func(*egress.Policy), allow ...string) (*rig, *witness) {
	w, seen := newWorld(t), new(witness)
	server := oneServer{port: w.HTTPS(seen)}
	p := w.Policy(allow...)
	p.Resolver = server
	if change != nil {
		change(&p)
	}
	return newRig(t, p, server).startProxy(), seen
}

func TestPresetsCoverTheirTools(t *testing.T) {
	const bucket = "storage.googleapis.com/proxy-golang-org-prod"
	for preset, c := range map[string]struct{ allowed, refused []string }{
		"npm":    {allowed: []string{"repo.yarnpkg.com/4.1.1/packages/yarnpkg-cli/bin/yarn.js", "registry.yarnpkg.com/yarn"}},
		"crates": {allowed: []string{"static.rust-lang.org/dist/channel-rust-stable.toml"}},
		"github": {
			[]string{"lfs.github.com/a/b/objects/batch", "github-cloud.s3.amazonaws.com/a", "github-cloud.githubusercontent.com/a", "release-assets.githubusercontent.com/a"},
			[]string{"other.s3.amazonaws.com/a"},
		},
		"maven": {
			[]string{
				"services.gradle.org/distributions/gradle-8.5-bin.zip", "plugins.gradle.org/m2/a",
				"github.com/gradle/gradle-distributions/releases/download/v8.5.0/gradle-8.5-bin.zip",
				"release-assets.githubusercontent.com/github-production-release-asset/696192900/a?sig=b",
			},
			[]string{"github.com/a/b.git/git-receive-pack", "release-assets.githubusercontent.com/github-production-release-asset/1/a"},
		},
		"go": {
			[]string{"proxy.golang.org/golang.org/toolchain/@v/list", bucket + "/3e-github.com:a:b-v1.9.0%2Bincompatible.zip?Signature=a%2Fb"},
			[]string{
				"storage.googleapis.com/mine/a", "storage.googleapis.com/", "mine.storage.googleapis.com/proxy-golang-org-prod/a",
				bucket, bucket + "-mine/a", bucket + "/../mine/a", bucket + "/%2e%2e/mine/a", bucket + "/..%2fmine/a", bucket + "%2fa",
				bucket + "/%252e%252e/mine", bucket + "/..;/mine", bucket + "/..%5cmine", "storage.googleapis.com//proxy-golang-org-prod/a",
			},
		},
	} {
		hosts, _ := egress.Preset(preset)
		r, seen := everyHost(t, nil, hosts...)
		for _, url := range c.refused {
			if got := r.get("https://" + url); !strings.Contains(got, "status 403") && !strings.Contains(got, "Forbidden") || seen.String() != "" {
				t.Errorf("%s: got %s, and the server saw %q", url, got, seen)
			}
		}
		for _, url := range c.allowed {
			wantText(t, r.get("https://"+url), "hello")
			wantText(t, seen.String(), strings.Replace(url, "/", " /", 1))
		}
	}
}

func TestAdviceForAPathOpensOnlyItsDirectory(t *testing.T) {
	r, _ := everyHost(t, nil, "a.test/one/*")
	wantText(t, r.get("https://a.test/two/file"), "status 403", "--allow a.test:443/two/*")
	r, _ = everyHost(t, nil, "a.test/one/*", r.denials.List()[0].Advice.Name)
	wantText(t, r.get("https://a.test/two/file"), "hello")
	wantText(t, r.get("https://a.test/three/file"), "status 403")

	r, _ = everyHost(t, nil, "a.test/one/*", "a.test")
	wantText(t, r.get("https://a.test/three/file"), "hello")
	if r.a.rules().intercepts(target{"a.test", 443}) {
		t.Error("a host that is allowed whole is decrypted")
	}
	r, _ = everyHost(t, func(p *egress.Policy) { p.Ask = func(context.Context, string, int) bool { return true } }, "a.test/one/*")
	wantText(t, r.get("https://a.test/three/file"), "hello")
}

// A preset may be given wherever hosts are.
func TestPathsInOtherRules(t *testing.T) {
	r, seen := everyHost(t, func(p *egress.Policy) {
		*p = withKey(*p, "a.test/keyed/*")
		p.Deny = []string{"a.test/denied/*"}
		p.Requests = []egress.RequestRule{{Host: "a.test/read/*", Methods: []string{"GET"}}}
	}, "a.test")
	for _, request := range []string{"GET /denied/a", "GET //Denied/a", "GET /a/../denied/a", "PUT /read/a", "PUT /a", "GET /read/a"} {
		method, path, _ := strings.Cut(request, " ")
		allowed := slices.Contains([]string{"PUT /a", "GET /read/a"}, request)
		if got := r.do(method, "https://a.test"+path, "X-Key", r.token); strings.Contains(got, "hello") != allowed {
			t.Errorf("%s: %s", request, got)
		}
	}
	before := strings.Contains(seen.String(), key)
	r.get("https://a.test/keyed/a", "X-Key", r.token)
	if before || !strings.Contains(seen.String(), key) {
		t.Errorf("the server saw %s", seen)
	}
	for _, bad := range []string{"a.test/one", "a.test/one/", "a.test/*", "a.test/o*e/*", "a.test/../*", "a.test/a%2f/*", "a.test/a?b/*"} {
		_, err := New(egress.Policy{Allow: []string{bad}}, Options{})
		wantText(t, fmt.Sprint(err), "a.test/DIRECTORY/*")
	}
}
