package sandbox

import (
	"context"

	"github.com/sandbox/sandbox/internal/agent/bridge"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
)

func init() {
	bridge.Of = func(h bridge.Handle) *bridge.Session {
		s := h.(*Session)
		c := s.sandbox.config
		return &bridge.Session{
			Backend: s.backend, Config: c.forBackend(), Timeout: c.timeout, Dir: s.dir,
			Call: s.call, FileCall: s.fileCall, OnClose: s.atClose.add,
			Virtual: s.sandbox.report.Layer(MicroVM).Enforced, Epoch: s.epoch.Load,
			Restore: func(ctx context.Context, to *checkpoint.Checkpoint) error {
				return s.restore(ctx, &Checkpoint{state: to})
			},
		}
	}
	bridge.SetOptions(bridge.Options[Option]{Resolve: resolve, Offline: offline})
}

func resolve(opts []Option) (bridge.Policy, error) {
	c, err := configure(opts)
	if err != nil {
		return bridge.Policy{}, err
	}
	return bridge.Policy{Config: c.forBackend(), Timeout: c.timeout, Virtual: c.vm != nil}, nil
}

// offline is an amendment, so that it follows any AllowEgress. The gateway stays, since it
// is what keeps secrets out of the environment.
func offline(c *config) error {
	c.amendments = append(c.amendments, func(c *config) error {
		c.HostNetwork, c.networks = false, nil
		if c.egress != nil {
			closed := *c.egress
			closed.Deny, closed.HostPorts, closed.Ask = []string{"*"}, nil, nil
			c.egress = &closed
		}
		return nil
	})
	return nil
}
