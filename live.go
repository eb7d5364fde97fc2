package sandbox

import (
	"context"
	"fmt"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
)

// Allow lets this session reach more hosts from now on, also from commands that are running.
// The patterns are those of egress.Policy.Allow. The policy's Deny rules, address rules and
// request rules still apply. If any pattern is bad, nothing changes.
//
// Of the calls of Allow and [Session.Revoke] that cover a host and port, the last one counts.
// They last until Close, and [Session.Restore] does not undo them. They are not part of a
// checkpoint, so a fork or a reopened session has only its Sandbox's policy.
//
// The error matches [ErrConflict] if the Sandbox has no egress policy in force. An empty
// policy will do.
func (s *Session) Allow(hosts ...string) error { return s.changeHosts("Allow", s.live.Allow, hosts) }

// Revoke stops this session from reaching hosts, whether the policy, egress.Policy.Ask or
// [Session.Allow] let it reach them. A pattern without a port covers every port, and "*" covers
// every host but egress.HostName. When Revoke returns, the connections to those hosts have been
// reset, and no more secrets go there. Ask is not called about them again. The errors are as for
// Allow.
func (s *Session) Revoke(hosts ...string) error { return s.changeHosts("Revoke", s.live.Revoke, hosts) }

func (s *Session) changeHosts(name string, change func([]string) error, hosts []string) error {
	if s.life.Err() != nil {
		return prefix(ErrClosed)
	}
	if err := change(hosts); err != nil {
		return prefix(fmt.Errorf("%s: %w", name, err))
	}
	return nil
}

type sessionKey struct{}

// SessionID returns the [Session.ID] of the session that asks, given the context of a call
// of egress.Policy.Ask. For any other context it returns "".
func SessionID(ctx context.Context) string {
	id, _ := ctx.Value(sessionKey{}).(string)
	return id
}

// watch sets up what ties a session that is about to open to its gateway and its observers.
func (s *Session) watch() (w backend.Watch) {
	var decided func(gateway.Decision)
	if s.trail != nil {
		w.Denied, decided = s.trail.denied, s.trail.decided
	}
	if s.sandbox.config.egress != nil {
		s.live = gateway.NewLive(context.WithValue(s.life, sessionKey{}, s.id), decided)
		w.Live = s.live
	}
	return w
}
