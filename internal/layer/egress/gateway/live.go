package gateway

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
	"github.com/sandbox/sandbox/internal/spec"
)

// Live is what one session adds to its gateway's policy. It outlasts the session's
// attachments, which a checkpoint or a restore replaces.
type Live struct {
	ctx     context.Context // Policy.Ask gets it
	decided func(Decision)  // may be nil

	changing sync.Mutex // held throughout Allow and Revoke

	mu        sync.Mutex
	g         *Gateway // nil until an attachment joins
	changes   []change // oldest first; the slice is replaced, never written to
	attached  map[*Attachment]struct{}
	questions map[target]*question // calls of Policy.Ask, with their answers
}

// change is one host pattern that was allowed or revoked.
type change struct {
	rules.Pattern
	revoked bool
}

// Decision is the gateway's verdict on a look-up, a connection or a request.
type Decision struct {
	Host         string
	Port         int // 0 for a look-up
	Allowed      bool
	Rule, Reason string
	Method, Path string // of an allowed request that the gateway has read
}

// NewLive returns the state of a session that ends with ctx. decided may be nil, and must
// not block.
func NewLive(ctx context.Context, decided func(Decision)) *Live {
	return &Live{ctx: ctx, decided: decided, attached: map[*Attachment]struct{}{}, questions: map[target]*question{}}
}

// Join puts the attachment under a session's changes. Call it before any command runs.
// l may be nil.
func (a *Attachment) Join(l *Live) {
	if l == nil {
		return
	}
	a.live.Store(l)
	l.mu.Lock()
	l.g, l.attached[a] = a.g, struct{}{}
	l.mu.Unlock()
	a.names.extendAll()
}

func (l *Live) leave(a *Attachment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.attached, a)
}

// rules returns the policy as it stands for this attachment.
func (a *Attachment) rules() standing {
	l := a.live.Load()
	l.mu.Lock()
	defer l.mu.Unlock()
	return standing{a.g.policy, l.changes}
}

// Allow adds host patterns. l may be nil.
func (l *Live) Allow(hosts []string) error { return l.change(hosts, false) }

// Revoke refuses host patterns from now on, and ends the connections to them. l may be nil.
func (l *Live) Revoke(hosts []string) error { return l.change(hosts, true) }

var errNoGateway = spec.Conflict(fmt.Sprintf("the session has no egress policy in force; give its Sandbox one with %s, even an empty one", spec.WithEgressPolicy))

func (l *Live) change(hosts []string, revoke bool) error {
	if l == nil {
		return errNoGateway
	}
	l.changing.Lock()
	defer l.changing.Unlock()
	l.mu.Lock()
	g, before := l.g, l.changes
	l.mu.Unlock()
	if g == nil {
		return errNoGateway
	}
	patterns, err := g.parseChanges(hosts)
	if err != nil {
		return err
	}
	after := withChanges(before, patterns, revoke)
	if ports := (standing{g.policy, after}).countPorts(); ports > maxPorts {
		return fmt.Errorf("the session would have %d different ports, and the limit is %d", ports, maxPorts)
	}
	l.mu.Lock()
	l.changes = after
	attached := slices.Collect(maps.Keys(l.attached))
	l.mu.Unlock()
	for _, a := range attached {
		if revoke {
			a.cut(patterns)
		} else {
			a.names.extendAll()
		}
	}
	return nil
}

func (g *Gateway) parseChanges(hosts []string) ([]rules.Pattern, error) {
	patterns, err := parsePatterns("host", hosts, parseAllowed)
	if err != nil {
		return nil, err
	}
	for _, p := range patterns {
		if p.Prefix != "" && g.ca == nil {
			return nil, spec.Conflict(fmt.Sprintf("host %q: to see paths, the gateway needs a certificate authority, which a sandbox has "+
				"only if its policy has a secret, a request rule or a directory; name the whole host", p.Text))
		}
		if p.IsOnly(egress.HostName) {
			return nil, spec.Conflict(fmt.Sprintf("host %q: %s cannot change during a session", p.Text, spec.EgressHostPorts))
		}
	}
	return patterns, nil
}

// withChanges returns a new list that ends with patterns. It leaves out the earlier changes of
// the same hosts, so that allowing and revoking in turn takes no memory.
func withChanges(before []change, patterns []rules.Pattern, revoke bool) []change {
	given := map[rules.Pattern]bool{}
	var added []change
	for _, p := range patterns {
		if !given[p.Canonical()] {
			given[p.Canonical()] = true
			added = append(added, change{p, revoke})
		}
	}
	// Without a port, a revocation covers every port and an allowance only two.
	superseded := func(c change) bool { return given[c.Canonical()] && (revoke || !c.revoked) }
	return append(slices.DeleteFunc(slices.Clone(before), superseded), added...)
}

// use records that c carries bytes for t, until c is closed or unuse is called. It has to come
// before the check of t: a Revoke then either finds c, or is seen by that check.
func (a *Attachment) use(c io.Closer, t target) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, open := a.open[c]; open {
		a.uses[c] = t
	}
}

func (a *Attachment) unuse(c io.Closer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.uses, c)
}

// cut ends both halves of every connection to the hosts of patterns.
func (a *Attachment) cut(patterns []rules.Pattern) {
	// To charge a denial takes a search of the sandbox's processes, which must not delay the cut for long.
	const maxTold = 16
	a.mu.Lock()
	uses := maps.Clone(a.uses)
	a.mu.Unlock()
	var servers []io.Closer
	told := 0
	for conn, t := range uses {
		i := slices.IndexFunc(patterns, func(p rules.Pattern) bool { return p.Covers(t.name, t.port) })
		if i < 0 || t.name == egress.HostName {
			continue
		}
		c, isClient := conn.(*client)
		if !isClient {
			servers = append(servers, conn)
			continue
		}
		if told++; told <= maxTold {
			a.refuse(c.source(), revoked(t, patterns[i]))
		}
		c.abort()
	}
	// These come last, or a client could take the end of its server for an orderly one.
	for _, server := range servers {
		_ = a.drop(server)
	}
}
