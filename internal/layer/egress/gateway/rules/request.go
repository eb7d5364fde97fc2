package rules

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"
)

// Request matches HTTP requests to a host.
type Request struct {
	host           Pattern
	methods, paths []string
	deny           bool
}

// ParseRequest checks a request rule. Empty lists match anything.
func ParseRequest(host Pattern, methods, paths []string, deny bool) (Request, error) {
	r := Request{host: host, paths: slices.Clone(paths), deny: deny}
	for _, m := range methods {
		if !httpguts.ValidHeaderFieldName(m) || strings.Contains(m, "*") {
			return r, fmt.Errorf("%q is not a method; list none to mean any", m)
		}
		r.methods = append(r.methods, strings.ToUpper(m))
	}
	for _, p := range paths {
		switch {
		case !strings.HasPrefix(p, "/") && !strings.HasPrefix(p, "*"):
			return r, fmt.Errorf(`path %q must start with "/" or "*"`, p)
		case strings.ContainsAny(p, "?#%"):
			return r, fmt.Errorf("path %q must be decoded, and have no query", p)
		case ambiguous(p):
			return r, fmt.Errorf("path %q can match no request", p)
		}
	}
	return r, nil
}

func (r Request) String() string {
	verb := "allow"
	if r.deny {
		verb = "deny"
	}
	list := func(l []string) string {
		if len(l) == 0 {
			return "*"
		}
		return strings.Join(l, ",")
	}
	return fmt.Sprintf("%s %s %s on %s", verb, list(r.methods), list(r.paths), r.host.Text)
}

// Requests are the request rules of a policy.
type Requests []Request

// For returns the rules for a canonical name and port.
func (l Requests) For(name string, port uint16) (found Requests) {
	for _, r := range l {
		if r.host.Covers(name, port) {
			found = append(found, r)
		}
	}
	return found
}

// Judge decides on a request by its method and decoded path. why is the rule that
// decided, or the reason for a refusal. l must hold the rules of one host, as For
// returns them.
func (l Requests) Judge(method, p string) (ok bool, why string) {
	l = slices.DeleteFunc(slices.Clone(l), func(r Request) bool { return !r.host.MayHavePath(p) })
	if len(l) == 0 {
		return true, ""
	}
	if p == "" {
		p = "/"
	}
	if ambiguous(p) && slices.ContainsFunc(l, func(r Request) bool { return len(r.paths) > 0 }) {
		return false, "servers differ on what such a path means"
	}
	ok, why = true, ""
	allowedBy := ""
	for _, r := range l {
		switch {
		case r.deny && r.resembles(method, p):
			return false, "it matches the rule: " + r.String()
		case r.deny:
		case allowedBy == "" && r.matches(method, p):
			allowedBy = r.String()
		default:
			ok, why = false, "no request rule allows this method and path"
		}
	}
	if allowedBy != "" {
		return true, allowedBy
	}
	return ok, why
}

// matches is the test for a rule that allows. Every way in which a server might
// read the path has to match.
func (r Request) matches(method, p string) bool {
	if len(r.methods) > 0 && !slices.Contains(r.methods, method) {
		return false
	}
	return len(r.paths) == 0 || slices.ContainsFunc(r.paths, func(pat string) bool {
		return glob(pat, p) && glob(pat, beforeQuery(p)) && glob(bare(pat), bare(p)) && glob(bare(pat), bare(beforeQuery(p)))
	})
}

// resembles is the test for a rule that denies. It also matches the spellings that
// a lenient server would take for the same request.
func (r Request) resembles(method, p string) bool {
	if len(r.methods) > 0 && !slices.Contains(r.methods, strings.ToUpper(method)) {
		return false
	}
	p = strings.ToLower(p)
	readings := []string{p}
	for _, reading := range []string{p, beforeQuery(p)} {
		clean := path.Clean(bare(reading))
		readings = append(readings, clean, clean+"/")
	}
	return len(r.paths) == 0 || slices.ContainsFunc(r.paths, func(pat string) bool {
		pat = strings.ToLower(pat)
		return slices.ContainsFunc(readings, func(reading string) bool { return glob(pat, reading) })
	})
}

// beforeQuery cuts a decoded path at "?" or "#". That is the path which a server
// sees if a reverse proxy in front of it forwards the path decoded.
func beforeQuery(p string) string {
	if i := strings.IndexAny(p, "?#"); i >= 0 {
		return p[:i]
	}
	return p
}

// bare removes from each segment of a path what some servers ignore: ";parameters"
// in servlet containers, and trailing spaces on Windows.
func bare(p string) string {
	if !strings.ContainsAny(p, "; ") {
		return p
	}
	parts := strings.Split(p, "/")
	for i, s := range parts {
		s, _, _ = strings.Cut(s, ";")
		parts[i] = strings.TrimRight(s, " ")
	}
	return strings.Join(parts, "/")
}

// ambiguous reports whether a server might resolve a decoded path to one that
// a pattern does not cover.
func ambiguous(p string) bool {
	// Overlong UTF-8 can spell a dot or a slash.
	if !utf8.ValidString(p) || strings.ContainsFunc(p, func(c rune) bool { return c < ' ' || c == 0x7f || c == '\\' }) {
		return true
	}
	for _, escaped := range strings.Split(strings.ToLower(p), "%")[1:] {
		// An escape that is left after decoding would be decoded again by some
		// servers.
		escaped = strings.TrimPrefix(escaped, "u")
		if len(escaped) >= 2 && strings.Trim(escaped[:2], "0123456789abcdef") == "" {
			return true
		}
	}
	dots := func(s string) bool { return s == "." || s == ".." }
	return slices.ContainsFunc(strings.Split(bare(p)+"/"+bare(beforeQuery(p)), "/"), dots)
}

// glob matches s against a pattern in which "*" is any text.
func glob(pattern, s string) bool {
	parts := strings.Split(pattern, "*")
	if len(parts) == 1 {
		return s == pattern
	}
	s, ok := strings.CutPrefix(s, parts[0])
	for _, part := range parts[1 : len(parts)-1] {
		if !ok {
			break
		}
		_, s, ok = strings.Cut(s, part)
	}
	return ok && strings.HasSuffix(s, parts[len(parts)-1])
}
