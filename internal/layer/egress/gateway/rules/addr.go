package rules

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"sync"
)

type addrRange struct {
	prefix netip.Prefix
	kind   string
}

// Metadata is the kind of a cloud metadata service's address. Those services hand
// out the machine's credentials, so no grant can cover them.
const Metadata = "cloud metadata"

// special returns the address ranges that are not public, after IANA's
// special-purpose registries. The first match counts.
var special = sync.OnceValue(func() (list []addrRange) {
	add := func(kind, prefixes string) {
		for p := range strings.FieldsSeq(prefixes) {
			list = append(list, addrRange{netip.MustParsePrefix(p), kind})
		}
	}
	add(Metadata, `169.254.169.0/24 169.254.170.0/24 169.254.0.23/32 169.254.10.10/32 169.254.42.42/32
		169.254.255.254/32 100.100.100.200/32 168.63.129.16/32 192.0.0.192/32 fd00:ec2::/64 fd20:ce::254/128
		fd00:42::42/128 fd00:c1::a9fe:a9fe/128 fd00:a9fe:a9fe::1/128 fe80::a9fe:a9fe/128`)
	add("loopback", "127.0.0.0/8 ::1/128")
	add("private", "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 fc00::/7")
	add("link-local", "169.254.0.0/16 fe80::/10")
	add("multicast", "224.0.0.0/4 ff00::/8")
	add("documentation", "192.0.2.0/24 198.51.100.0/24 203.0.113.0/24 2001:db8::/32 3fff::/20")
	add("reserved", "0.0.0.0/8 192.0.0.0/24 192.88.99.0/24 198.18.0.0/15 240.0.0.0/4 2001::/23")
	return list
})

// kind names the special range that holds a. It is empty for a public address.
func kind(a netip.Addr) string {
	for _, r := range special() {
		if r.prefix.Contains(a) {
			return r.kind
		}
	}
	// In IPv6 only 2000::/3 is global unicast. A NAT64 address is judged by the
	// IPv4 address in it.
	if b := a.As16(); !a.Is4() && b[0]>>5 != 1 && !isNAT64(b) {
		return "reserved"
	}
	return ""
}

func isNAT64(b [16]byte) bool { return [12]byte(b[:12]) == [12]byte{0, 0x64, 0xff, 0x9b} }

// embedded returns the IPv4 addresses to which a packet for a may be translated.
func embedded(a netip.Addr) []netip.Addr {
	if !a.Is6() {
		return nil
	}
	b := a.As16()
	v4 := func(b ...byte) netip.Addr { return netip.AddrFrom4([4]byte(b)) }
	var list []netip.Addr
	switch head := [12]byte(b[:12]); {
	case isNAT64(b), head == [12]byte{}, head == [12]byte{8: 0xff, 9: 0xff}:
		list = append(list, v4(b[12:]...))
	case [6]byte(b[:6]) == [6]byte{0, 0x64, 0xff, 0x9b, 0, 1}: // local NAT64, at each prefix length
		list = append(list, v4(b[12:]...), v4(b[9:13]...), v4(b[7], b[9], b[10], b[11]), v4(b[6], b[7], b[9], b[10]))
	case b[0] == 0x20 && b[1] == 0x02: // 6to4
		list = append(list, v4(b[2:6]...))
	case [4]byte(b[:4]) == [4]byte{0x20, 0x01}: // Teredo
		list = append(list, v4(b[4:8]...), v4(^b[12], ^b[13], ^b[14], ^b[15]))
	}
	if b[8]&^3 == 0 && b[9] == 0 && b[10] == 0x5e && b[11] == 0xfe { // ISATAP
		list = append(list, v4(b[12:]...))
	}
	return list
}

// Plain removes an address's zone and IPv4-in-IPv6 mapping. With either,
// netip.Prefix.Contains would not match it.
func Plain(a netip.Addr) netip.Addr { return a.Unmap().WithZone("") }

// Grants are the special addresses that allowed names may resolve to.
type Grants []netip.Prefix

// Refuses returns "" if a may be dialled, and otherwise the kind of address that it
// is, such as "loopback". own reports whether an address is one of this machine's.
func (g Grants) Refuses(a netip.Addr, own func(netip.Addr) bool) string {
	a = Plain(a)
	forms := append([]netip.Addr{a}, embedded(a)...)
	if slices.ContainsFunc(forms, func(f netip.Addr) bool { return kind(f) == Metadata }) {
		return Metadata
	}
	if slices.ContainsFunc(g, func(p netip.Prefix) bool { return p.Contains(a) }) {
		return ""
	}
	for _, f := range forms {
		if k := kind(f); k != "" {
			return k
		}
	}
	if slices.ContainsFunc(forms, own) {
		return "local"
	}
	return ""
}

// ParseGrant reads an address or a range.
func ParseGrant(s string) (netip.Prefix, error) {
	s = strings.TrimSpace(s)
	p, err := netip.ParsePrefix(s)
	if err != nil {
		a, err := netip.ParseAddr(s)
		if err != nil || a.Zone() != "" {
			return p, errors.New("want an address or a range without a port, such as 127.0.0.1 or 10.0.0.0/8")
		}
		p = netip.PrefixFrom(a, a.BitLen())
	}
	if p.Addr().Is4In6() && p.Bits() >= 96 {
		p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96)
	}
	p = p.Masked()
	within := func(r addrRange) bool {
		return r.kind == Metadata && r.prefix.Bits() <= p.Bits() && r.prefix.Contains(p.Addr())
	}
	if slices.ContainsFunc(special(), within) || p.IsSingleIP() && (Grants{p}).Refuses(p.Addr(), nil) != "" {
		return p, errors.New("a cloud metadata address cannot be granted")
	}
	return p, nil
}
