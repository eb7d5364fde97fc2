// Package rules makes the egress gateway's decisions. It does no I/O, so every rule
// can be tested without a network.
//
// A connection has to pass up to three checks, with a file for each:
//
//   - host.go: does a [Pattern] match the name and port? [Name] first puts the name
//     in canonical form.
//   - addr.go: did the name resolve to a public address, or to one in [Grants]?
//     Otherwise an allowed name could lead to the caller's own machine or private
//     network.
//   - request.go: do the host's [Requests] allow this HTTP method and path?
//
// Servers differ in how they read a path. So a rule that allows has to match every
// reading, and a rule that denies needs to match only one.
package rules

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/idna"
)

// ErrAddress says that a literal address stands where a name must.
var ErrAddress = errors.New("it is an address, not a name")

// Name returns the canonical form of an ASCII host name: lower case, without
// a final dot.
func Name(s string) (string, error) {
	if _, err := netip.ParseAddr(strings.Trim(s, "[]")); err == nil {
		return "", ErrAddress
	}
	s = strings.TrimSuffix(s, ".")
	if s == "" {
		return "", errors.New("the name is empty")
	}
	if len(s) > 253 {
		return "", errors.New("the name is longer than 253 bytes")
	}
	var last string
	for label := range strings.SplitSeq(s, ".") {
		if label == "" || len(label) > 63 {
			return "", errors.New("each part of a name must have 1 to 63 bytes")
		}
		for _, c := range label {
			if !isNameChar(c) {
				return "", fmt.Errorf("a name cannot contain %q", c)
			}
		}
		last = label
	}
	// C resolvers read 127.1, 2130706433 and 0x7f000001 as addresses.
	last = strings.ToLower(last)
	hex, isHex := strings.CutPrefix(last, "0x")
	if strings.Trim(last, "0123456789") == "" || isHex && strings.Trim(hex, "0123456789abcdef") == "" {
		return "", ErrAddress
	}
	return strings.ToLower(s), nil
}

func isNameChar(c rune) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_'
}

// TypedName is Name for what a person wrote, which may be an international name.
func TypedName(s string) (string, error) {
	if utf8.RuneCountInString(s) != len(s) {
		var err error
		if s, err = idna.Lookup.ToASCII(s); err != nil {
			return "", err
		}
	}
	return Name(s)
}

// SplitPort cuts an optional port off s. It is 0 when absent.
func SplitPort(s string) (host string, port uint16, err error) {
	i := strings.LastIndexByte(s, ':')
	if i < 0 || strings.HasSuffix(s, "]") {
		return s, 0, nil
	}
	if _, err := netip.ParseAddr(s); err == nil {
		return s, 0, nil
	}
	n, err := strconv.ParseUint(s[i+1:], 10, 16)
	if err != nil || n == 0 {
		return "", 0, errors.New("the port must be one number from 1 to 65535")
	}
	return s[:i], uint16(n), nil
}

// Pattern matches names and, optionally, one port.
type Pattern struct {
	Text string // as written
	Port uint16 // 0 when the pattern names none
	// Prefix is a directory such as "/a/b/" to which the pattern is limited, or empty. Only
	// HasPath looks at it.
	Prefix string

	name     string // for a wildcard, the suffix with its dot; empty for "*"
	wildcard bool
}

// ParsePattern reads "name", "*.suffix" or "*", each with an optional port and an
// optional "/directory/*", or a URL that holds no more than that.
func ParsePattern(text string) (Pattern, error) {
	s := strings.TrimSpace(text)
	if strings.Contains(s, "@") {
		return Pattern{}, errors.New("give only the host, without a user or password")
	}
	scheme, rest, isURL := strings.Cut(s, "://")
	if isURL {
		s = rest
	}
	if _, err := netip.ParsePrefix(s); err == nil {
		return Pattern{}, ErrAddress
	}
	s = strings.TrimSuffix(s, "/")
	s, prefix, err := cutPrefix(s)
	if err != nil {
		return Pattern{}, err
	}
	if strings.ContainsAny(s, ", ") {
		return Pattern{}, errors.New("give each host as a rule of its own")
	}
	host, port, err := SplitPort(s)
	if err != nil {
		return Pattern{}, err
	}
	if isURL && port == 0 {
		port = schemePort(scheme)
		if port == 0 {
			return Pattern{}, fmt.Errorf("the port of %q is not known: write %s:PORT", scheme, host)
		}
	}
	if host == "*" {
		return Pattern{Text: text, Port: port, Prefix: prefix, wildcard: true}, nil
	}
	host, wildcard := strings.CutPrefix(host, "*.")
	if strings.Contains(host, "*") || strings.HasPrefix(host, ".") {
		return Pattern{}, errors.New(`write a wildcard as "*" or "*.example.com"`)
	}
	name, err := TypedName(host)
	if err != nil {
		return Pattern{}, err
	}
	if wildcard {
		name = "." + name
	}
	return Pattern{Text: text, Port: port, Prefix: prefix, name: name, wildcard: wildcard}, nil
}

func schemePort(scheme string) uint16 {
	switch strings.ToLower(scheme) {
	case "http", "ws":
		return 80
	case "https", "wss":
		return 443
	case "ssh":
		return 22
	}
	return 0
}

// Everything reports whether p is "*", with or without a port.
func (p Pattern) Everything() bool { return p.wildcard && p.name == "" }

// IsOnly reports whether p matches a canonical name, and no other.
func (p Pattern) IsOnly(name string) bool { return !p.wildcard && p.name == name }

// Canonical returns p without its spelling, so that patterns with one meaning are equal.
func (p Pattern) Canonical() Pattern {
	p.Text = ""
	return p
}

// HasName reports whether p matches a canonical name, on some port.
func (p Pattern) HasName(name string) bool {
	if p.wildcard {
		return strings.HasSuffix(name, p.name)
	}
	return name == p.name
}

// Covers reports whether p matches a canonical name and port. A pattern without a
// port matches any port.
func (p Pattern) Covers(name string, port uint16) bool {
	return (p.Port == 0 || p.Port == port) && p.HasName(name)
}

// Opens is Covers for an allow rule, where a pattern without a port matches only 80
// and 443.
func (p Pattern) Opens(name string, port uint16) bool {
	return (p.Port != 0 || WebPort(port)) && p.Covers(name, port)
}

// WebPort reports whether port is 80 or 443.
func WebPort(port uint16) bool { return port == 80 || port == 443 }
