package gateway

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"strconv"

	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
	"github.com/sandbox/sandbox/internal/spec"
)

// refusal is the gateway's decision to refuse a lookup, a connection or a request.
type refusal struct {
	target
	why      string
	rule     string // the rule that refused, if one did
	advice   spec.Advice
	unlisted bool // no rule covers the target, so Policy.Ask may still allow it
	revoked  bool
	limit    bool // one of the gateway's limits refused it, not the policy
}

func (r *refusal) Error() string { return r.String() + ": " + r.why }

func unlisted(t target) *refusal {
	r := &refusal{target: t, why: "no rule allows it", unlisted: true}
	if t.name != "localhost" { // an allow rule for localhost would be an error
		r.advice = spec.Advice{Kind: spec.AllowHost, Name: t.String()}
	}
	return r
}

func denied(t target, rule rules.Pattern) *refusal {
	return &refusal{target: t, why: fmt.Sprintf("the deny rule %q covers it", rule.Text), rule: rule.Text}
}

// revoked gives no advice, since no option outranks a revocation.
func revoked(t target, rule rules.Pattern) *refusal {
	return &refusal{target: t, why: fmt.Sprintf("the caller has revoked %q", rule.Text), rule: rule.Text, revoked: true}
}

func specialAddr(t target, addr netip.Addr, kind string) *refusal {
	addr = rules.Plain(addr)
	r := &refusal{target: t, why: fmt.Sprintf("it resolves to the %s address %s", kind, addr)}
	if kind != rules.Metadata {
		r.advice = spec.Advice{Kind: spec.AllowAddr, Name: netip.PrefixFrom(addr, addr.BitLen()).String()}
	}
	return r
}

func badName(text string, port uint16, err error) *refusal {
	return &refusal{target: target{printable(text), port}, why: err.Error()}
}

func overLimit(t target, limit int, what string) *refusal {
	return &refusal{target: t, why: fmt.Sprintf("the sandbox is at its limit of %d %s", limit, what), limit: true}
}

// printable shortens and escapes text that the command chose, for a log or a
// terminal.
func printable(s string) string {
	const limit = 200
	if len(s) > limit {
		s = s[:limit] + "..."
	}
	s = strconv.QuoteToASCII(s)
	return s[1 : len(s)-1]
}

// refuse logs r and adds it to the sandbox's denials.
func (a *Attachment) refuse(from Source, r *refusal) {
	a.g.log.LogAttrs(a.ctx, slog.LevelWarn, "egress refused",
		slog.String("host", r.name), slog.Int("port", int(r.port)), slog.String("rule", r.rule), slog.String("reason", r.why))
	a.decided(Decision{Host: r.name, Port: int(r.port), Rule: r.rule, Reason: r.why})
	d := spec.Denial{Kind: spec.DeniedHost, Name: r.String(), Count: 1, Detail: r.why, Advice: r.advice}
	if r.limit {
		d.Kind, d.Name = spec.DeniedLimit, "egress"
	}
	a.deny(d, from)
}

// allowed reports a connection, or else a request if r is not nil.
func (a *Attachment) allowed(t target, rule string, r *http.Request) {
	d := Decision{Host: t.name, Port: int(t.port), Allowed: true, Rule: rule}
	attrs := []slog.Attr{slog.String("host", d.Host), slog.Int("port", d.Port), slog.String("rule", rule)}
	if r != nil {
		d.Method, d.Path = printable(r.Method), printable(r.URL.Path)
		attrs = append(attrs, slog.String("method", d.Method), slog.String("path", d.Path))
	}
	a.g.log.LogAttrs(a.ctx, slog.LevelInfo, "egress allowed", attrs...)
	a.decided(d)
}

func (a *Attachment) decided(d Decision) {
	if tell := a.live.Load().decided; tell != nil {
		tell(d)
	}
}

// question is one call of Policy.Ask.
type question struct {
	answered chan struct{}
	yes      bool
}

// authorize decides whether the sandbox may reach t, and returns the rule that
// allows it. If no rule covers t, it asks Policy.Ask, once for each target.
func (a *Attachment) authorize(ctx context.Context, t target) (rule string, r *refusal) {
	rule, r = a.rules().match(t)
	if r == nil {
		return rule, nil
	}
	return a.askAbout(ctx, r)
}

// askAbout lets Policy.Ask overrule a refusal that no rule has made.
func (a *Attachment) askAbout(ctx context.Context, r *refusal) (rule string, _ *refusal) {
	if !r.unlisted || a.g.ask == nil {
		return "", r
	}
	t, l := r.target, a.live.Load()
	l.mu.Lock()
	q := l.questions[t]
	if q == nil && len(l.questions) < maxQuestions {
		q = &question{answered: make(chan struct{})}
		l.questions[t] = q
		// Close does not wait for this goroutine, because Ask may be blocked on a
		// terminal.
		go func() {
			q.yes = a.g.ask(l.ctx, t.name, int(t.port))
			close(q.answered)
		}()
	}
	l.mu.Unlock()
	if q == nil {
		return "", overLimit(t, maxQuestions, "questions")
	}
	select {
	case <-q.answered:
		if since := a.rules().revocation(t); since != nil {
			return "", since
		}
		if q.yes {
			return "Ask", nil
		}
		r.why, r.rule = "the caller declined it", "Ask"
	case <-ctx.Done():
		r.why, r.rule = "the caller had not approved it yet", "Ask"
	}
	return "", r
}
