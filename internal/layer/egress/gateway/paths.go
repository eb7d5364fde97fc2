package gateway

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
)

// onlyPaths returns the rules that allow t, if each of them allows only one directory. It
// returns nil if any allows the whole host.
func (p *policy) onlyPaths(t target) (list []rules.Pattern) {
	for _, rule := range p.allow {
		if !rule.Opens(t.name, t.port) {
			continue
		}
		if rule.Prefix == "" {
			return nil
		}
		list = append(list, rule)
	}
	return list
}

// authorizePath is authorize for a request to a host that is allowed only in part. rule is
// empty for any other host.
func (a *Attachment) authorizePath(r *http.Request, t target) (rule string, refused *refusal) {
	list := a.g.onlyPaths(t)
	if list == nil {
		return "", nil
	}
	if i := slices.IndexFunc(list, func(p rules.Pattern) bool { return p.HasPath(r.URL) }); i >= 0 {
		return list[i].Text, nil
	}
	var prefixes []string
	for _, p := range list {
		prefixes = append(prefixes, p.Prefix)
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
