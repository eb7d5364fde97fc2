package gateway

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
)

// byPath returns about(t) if the verdict on a request to t depends on its path, and otherwise nil.
func (s standing) byPath(t target) []change {
	list := s.about(t)
	allowsPart := slices.ContainsFunc(list, func(c change) bool { return !c.revoked && c.Prefix != "" })
	allowsAll := slices.ContainsFunc(list, func(c change) bool { return !c.revoked && c.Prefix == "" })
	revokesPart := slices.ContainsFunc(list, func(c change) bool { return c.revoked && c.Prefix != "" })
	if revokesPart || allowsPart && !allowsAll {
		return list
	}
	return nil
}

// authorizePath is authorize for a request to a host that is allowed only in part. rule is
// empty for any other host.
func (a *Attachment) authorizePath(r *http.Request, t target) (rule string, refused *refusal) {
	var prefixes []string
	for _, c := range a.rules().byPath(t) {
		switch {
		case c.revoked && c.MayHavePath(r.URL.Path):
			return "", revoked(t, c.Pattern)
		case c.revoked:
		case c.HasPath(r.URL):
			return c.Text, nil
		default:
			prefixes = append(prefixes, c.Prefix)
		}
	}
	if prefixes == nil {
		return "", nil
	}
	refused = unlisted(t)
	refused.why = fmt.Sprintf("%s: only paths that are plainly beneath %s are allowed", printable(r.URL.EscapedPath()), strings.Join(prefixes, " or "))
	refused.advice.Name += rules.PrefixFor(r.URL)
	return a.askAbout(r.Context(), refused)
}

// readsRequests reports whether the policy has any rule on methods or paths.
func (p *policy) readsRequests() bool {
	return len(p.requests) > 0 || slices.ContainsFunc(p.allow, func(rule rules.Pattern) bool { return rule.Prefix != "" })
}
