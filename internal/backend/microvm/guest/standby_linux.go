package guest

import (
	"cmp"
	"context"
	"encoding/json"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/backend/native"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
)

// shape is what the first ring's engine is compiled from: a setup without its
// paths and variables.
func shape(setup *proto.Setup) native.Config {
	s := setup.Spec
	// The guest's network is already the sandbox's alone.
	s.Guest, s.HostNetwork = true, true
	s.User = cmp.Or(s.User, setup.Image.User)
	paths := s.Workspace != nil || len(s.Grants) > 0
	if s.Env, s.Grants = nil, nil; s.Workspace != nil && !s.Workspace.InImage {
		s.Workspace = nil
	}
	if paths {
		// Any path keeps the engine from sealing its sandboxes in advance.
		s.Grants = []spec.Grant{{Path: proto.OwnDir + "/none", Access: spec.Hidden}}
	}
	return native.Config{Spec: s, Files: setup.Files}
}

// engine returns the engine for a setup's shape. Engines are never closed: a
// guest sees the default shapes and one policy's.
func (g *guest) engine(ctx context.Context, setup *proto.Setup) (*native.Engine, error) {
	c := shape(setup)
	// One that needed no excuse serves a policy that has one.
	strict := c.Spec
	strict.Optional = nil
	key, err := json.Marshal(struct {
		Spec  spec.Spec
		Files map[string][]byte
	}{strict, c.Files})
	if e := g.engines[string(key)]; err != nil || e != nil {
		return e, err
	}
	c.Image = new(image.Dir(imageDir))
	e, err := native.New(ctx, c)
	if err == nil {
		g.engines[string(key)] = e
	}
	return e, err
}

// Prepare does all of an Open that needs none of the host's files.
func (g *guest) Prepare(ctx context.Context, setup *proto.Setup) ([]spec.LayerStatus, error) {
	if err := complete(setup); err != nil {
		return nil, err
	}
	e, err := g.engine(ctx, setup)
	if err != nil {
		return nil, err
	}
	statuses := slices.DeleteFunc(e.Report(), func(l spec.LayerStatus) bool { return l.Layer == spec.Egress || l.Layer == spec.EBPF })
	for i := range statuses {
		if statuses[i].Layer == spec.Namespaces {
			statuses[i].Gaps = nil // they speak of "the host", which here is the guest
		}
	}
	return statuses, e.Standby(ctx)
}

// Quiesce finishes what the guest has put off, which every clone would
// otherwise do again.
func (*guest) Quiesce() {
	const deferredWork = 300 * time.Millisecond // the kernel's, on ended namespaces
	time.Sleep(deferredWork)
	runtime.GC()
	unix.Sync()
}
