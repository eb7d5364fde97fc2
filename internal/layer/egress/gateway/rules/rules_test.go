package rules

import (
	"net/netip"
	"strings"
	"testing"
)

func TestPatterns(t *testing.T) {
	for _, c := range []struct {
		pattern, name string
		port          uint16
		want          bool
	}{
		{"ok.test", "ok.test", 443, true},
		{"ok.test", "ok.test", 80, true},
		{"ok.test", "ok.test", 22, false},
		{"ok.test", "notok.test", 443, false},
		{"ok.test", "a.ok.test", 443, false},
		{"ok.test", "ok.test.evil.test", 443, false},
		{" OK.Test. ", "ok.test", 443, true},
		{"ok.test:22", "ok.test", 22, true},
		{"ok.test:22", "ok.test", 443, false},
		{"*.ok.test", "a.b.ok.test", 443, true},
		{"*.ok.test", "ok.test", 443, false},
		{"*.ok.test", "notok.test", 443, false},
		{"*", "any.test", 80, true},
		{"*", "any.test", 22, false},
		{"*:22", "any.test", 22, true},
		{"https://ok.test/", "ok.test", 443, true},
		{"https://ok.test", "ok.test", 80, false},
		{"HTTP://ok.test:8080", "ok.test", 8080, true},
		{"Bücher.test", "xn--bcher-kva.test", 443, true},
	} {
		p, err := ParsePattern(c.pattern)
		if err != nil || p.Opens(c.name, c.port) != c.want {
			t.Errorf("%q for %s:%d: want %v (%v)", c.pattern, c.name, c.port, c.want, err)
		}
	}
}

func TestBadPatternsAreExplained(t *testing.T) {
	for text, want := range map[string]string{
		"": "empty", "a..test": "1 to 63", "a.test:0": "port", "a.test:65536": "port", "a.test:*": "port", "a.test:": "port",
		"a.test:80-90": "port", "a.*.test": "wildcard", "*a.test": "wildcard", ".a.test": "wildcard", "*.": "empty",
		"a.test,b.test": "of its own", "https://a.test/v1": `write "a.test"`, "https://me:pw@a.test": "without a user",
		"redis://a.test": "a.test:PORT", "10.0.0.1": "address", "10.0.0.1:80": "address", "10.0.0.0/8": "address",
		"::1": "address", "[::1]:80": "address", "127.1": "address", "0x7f000001": "address", "2130706433": "address",
		"a\x00.test": "cannot contain", strings.Repeat("a.", 127) + "test": "253", strings.Repeat("a", 64) + ".test": "1 to 63",
	} {
		if _, err := ParsePattern(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzName(f *testing.F) {
	for _, s := range []string{"Example.COM.", "a_b-c.test", "127.0.0.1", "[::1]", "0x7f.1", "\u212a.test", "a..b"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		name, err := Name(s)
		if err != nil {
			return
		}
		if again, err := Name(name); err != nil || again != name {
			t.Errorf("%q is not stable: %q, %v", name, again, err)
		}
		if strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" || len(name) > 253 || name != strings.ToLower(strings.TrimSuffix(s, ".")) {
			t.Errorf("%q became %q", s, name)
		}
		if _, err := netip.ParseAddr(name); err == nil {
			t.Errorf("%q is an address", name)
		}
	})
}

func FuzzParsePattern(f *testing.F) {
	for _, s := range []string{"*", "*.a.test:22", "https://A.test/", "bücher.test", "[::1]:80"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		p, err := ParsePattern(s)
		if err != nil || p.Everything() {
			return
		}
		base := strings.TrimPrefix(p.name, ".")
		if name, err := Name(base); err != nil || name != base {
			t.Errorf("%q holds %q, which is not canonical", s, base)
		}
		if p.HasName("x"+base) || p.HasName(base) == p.wildcard || p.HasName("x."+base) != p.wildcard {
			t.Errorf("%q matches the wrong names", s)
		}
	})
}

func nobody(netip.Addr) bool { return false }

func lastOf(p netip.Prefix) netip.Addr {
	b := p.Addr().AsSlice()
	for bit := p.Bits(); bit < len(b)*8; bit++ {
		b[bit/8] |= 0x80 >> (bit % 8)
	}
	a, _ := netip.AddrFromSlice(b)
	return a
}

// forms returns a and the IPv6 addresses that stand for it.
func forms(a netip.Addr) []netip.Addr {
	if !a.Is4() {
		return []netip.Addr{a, a.WithZone("eth0")}
	}
	list := []netip.Addr{a}
	for _, prefix := range []string{"::ffff:", "64:ff9b::", "::", "::ffff:0:", "64:ff9b:1::", "2600::5efe:", "2600::200:5efe:"} {
		list = append(list, netip.MustParseAddr(prefix+a.String()))
	}
	b := a.As4()
	return append(list,
		netip.AddrFrom16([16]byte{0x20, 0x02, b[0], b[1], b[2], b[3], 15: 1}),
		netip.AddrFrom16([16]byte{0x20, 0x01, 12: ^b[0], ^b[1], ^b[2], ^b[3]}))
}

func TestSpecialAddressesNeedAGrant(t *testing.T) {
	for text := range strings.FieldsSeq(`0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12
		192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/4
		240.0.0.0/4 ::/128 ::1/128 64:ff9b:1::/48 100::/64 2001::/23 2001:db8::/32 3fff::/20 5f00::/16 fc00::/7 fe80::/10
		fec0::/10 ff00::/8`) {
		p := netip.MustParsePrefix(text)
		for _, edge := range []netip.Addr{p.Addr(), lastOf(p)} {
			for _, a := range forms(edge) {
				if (Grants{}).Refuses(a, nobody) == "" {
					t.Errorf("%s passes without a grant", a)
				}
			}
			if kind := (Grants{p}).Refuses(edge, nobody); kind != "" {
				t.Errorf("%s is refused as %s despite its grant", edge, kind)
			}
		}
	}
}

func TestPublicAddressesPassUnlessOwn(t *testing.T) {
	for text := range strings.FieldsSeq(`1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0
		172.15.255.255 172.32.0.0 192.167.255.255 192.169.0.0 198.17.255.255 198.20.0.0 223.255.255.255
		2001:200::1 2600::1 ::ffff:11.0.0.1 64:ff9b::11.0.0.1 2002:b00:1::1`) {
		a := netip.MustParseAddr(text)
		if kind := (Grants{}).Refuses(a, nobody); kind != "" {
			t.Errorf("%s is refused as %s", a, kind)
		}
		own := func(b netip.Addr) bool { return b == a || b == netip.MustParseAddr("11.0.0.1") }
		if kind := (Grants{}).Refuses(a, own); kind != "local" {
			t.Errorf("%s, as the machine's own, gives %q", a, kind)
		}
	}
}

func TestMetadataCannotBeGranted(t *testing.T) {
	all := Grants{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("::/0")}
	for text := range strings.FieldsSeq(`169.254.169.254 169.254.170.2 169.254.170.23 169.254.0.23 169.254.42.42
		100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2::254 fd00:ec2::23 fd20:ce::254 fe80::a9fe:a9fe`) {
		for _, a := range forms(netip.MustParseAddr(text)) {
			if kind := all.Refuses(a, nobody); kind != Metadata {
				t.Errorf("%s gives %q", a, kind)
			}
			if _, err := ParseGrant(a.String()); err == nil {
				t.Errorf("%s was granted", a)
			}
		}
	}
}

func TestParseGrant(t *testing.T) {
	for text, want := range map[string]string{
		"127.0.0.1": "127.0.0.1/32", "10.1.2.3/8": "10.0.0.0/8", "::1": "::1/128", "::ffff:10.0.0.0/104": "10.0.0.0/8",
		"169.254.0.0/16": "169.254.0.0/16", "": "", "a.test": "", "10.0.0.1:80": "", "10.0.0.0/33": "", "169.254.169.0/25": "",
	} {
		if got, err := ParseGrant(text); (err != nil) != (want == "") || err == nil && got.String() != want {
			t.Errorf("%q: got %s, %v", text, got, err)
		}
	}
}

func TestRequests(t *testing.T) {
	rule := func(method, path string, deny bool) Request {
		r, err := ParseRequest(Pattern{wildcard: true}, strings.Fields(method), strings.Fields(path), deny)
		if err != nil {
			t.Fatal(err)
		}
		return r
	}
	mixed := Requests{rule("get", "/v1/* /health *.json /m;v=1", false), rule("POST", "/v1/*/run", false), rule("", "/v1/admin /v1/admin/*", true)}
	for request, want := range map[string]bool{
		"GET /v1/a/b": true, "GET /health": true, "POST /v1/a/run": true, "GET /v1/administer": true, "GET /v1/a..b": true,
		"GET /health/x": false, "GET /v1": false, "POST /v1/a": false, "POST /v1/run": false, "get /v1/a": false, "GET /V1/a": false,
		"GET /v1/admin": false, "GET /v1/ADMIN/x": false, "GET /v1//admin": false, "GET /v1/admin;x/y": false,
		"GET /v1/../x": false, "GET /v1/..;/x": false, `GET /v1/..\x`: false, "GET /v1/%2e%2e/x": false, "GET /v1/./admin": false,
		"GET /v1/%61dmin": false, "GET /v1/%u0061dmin": false, "GET /v1/\xc0\xae\xc0\xae/x": false, "GET /v1/.. /x": false, "GET /v1/admin ": false,
		"GET /v1/admin?x": false, "GET /v1/admin#x": false, "POST /v1/wipe?/run": false, "GET /secrets;.json": false,
		"GET /a.json": true, "GET /v1/a;b": true, "GET /v1/100%": true, "GET /v1/why?": true, "GET /v1/é": true, "GET /m;v=1": true,
	} {
		method, path, _ := strings.Cut(request, " ")
		if got, why := mixed.Judge(method, path); got != want || why == "" {
			t.Errorf("%s: got %v (%s)", request, got, why)
		}
	}
	onlyDeny := Requests{rule("DELETE", "", true)}
	for method, want := range map[string]bool{"GET": true, "DELETE": false, "delete": false} {
		if got, _ := onlyDeny.Judge(method, "/"); got != want {
			t.Errorf("%s: got %v", method, got)
		}
	}
}
