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
			Restore: func(ctx context.Context, to *checkpoint.Checkpoint) error { return s.restore(ctx, &Checkpoint{to}) },
		}
	}
}
