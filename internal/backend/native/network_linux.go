package native

import (
	"context"

	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/layer/network"
	"github.com/sandbox/sandbox/internal/spec"
)

// probeNetworks shows that the host can give the policy its private networks. Call it once
// namespaces are known to work: a lack of these must not pass for a lack of those.
func (e *Engine) probeNetworks(ctx context.Context) error {
	if len(e.Networks) == 0 || network.Proven() {
		return nil
	}
	helper, err := e.setUp.start(ctx)
	if err != nil {
		return err
	}
	defer helper.Close()
	return network.Probe(ctx, helper.Socket)
}

// joinNetworks plugs the sandbox into its session's private networks. member may be nil.
func (s *session) joinNetworks(ctx context.Context, member *network.Member) (err error) {
	if member == nil {
		return nil
	}
	s.link.AddNeighbours(member)
	s.plug, err = member.Plug(ctx, network.Sandbox{
		Sockets: s.helper.Socket, HasGateway: s.link != nil, Hostname: s.e.Spec.Namespaces.Name(),
		Deny: func(d spec.Denial, udpPort uint16) { s.denyEgress(d, gateway.Source{UDPPort: udpPort}) },
	})
	if err != nil {
		return s.blameSetUp(ctx, err)
	}
	return nil
}
