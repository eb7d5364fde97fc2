package guest

import (
	"cmp"
	"context"
	"encoding/json"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/backend/native"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
)

// shape returns what an engine is compiled from: a setup without its host paths and
// variables, which come with each request instead.
func shape(setup *proto.Setup) native.Config {
	s := proto.Blank(setup.Spec, false)
	// The guest's network is already the sandbox's alone.
	s.Guest, s.HostNetwork = true, true
	s.User = cmp.Or(s.User, setup.Image.User)
	return native.Config{Config: backend.Config{Spec: s}, Files: setup.Files, PathsLater: setup.Spec.HasPaths()}
}

// engine returns the engine for a setup's shape. Engines are never closed, because a
// guest sees only the default shapes and that of one policy.
func (g *guest) engine(ctx context.Context, setup *proto.Setup) (*native.Engine, error) {
	c := shape(setup)
	// The key leaves Optional out: an engine that enforces every layer also satisfies
	// a policy that marks some of them as optional.
	strict := c.Spec
	strict.Optional = nil
	key, err := json.Marshal(struct {
		Spec       spec.Spec
		Files      map[string][]byte
		PathsLater bool
	}{strict, c.Files, c.PathsLater})
	if err != nil {
		return nil, err
	}
	if e := g.engines[string(key)]; e != nil {
		return e, nil
	}
	c.Image, c.Roots = new(image.Dir(imageDir)), gatewayRoots
	e, err := native.New(ctx, c)
	if err != nil {
		return nil, err
	}
	g.engines[string(key)] = e
	return e, nil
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
	statuses := slices.DeleteFunc(e.Report(), func(l spec.LayerStatus) bool { return !proto.InGuest(l.Layer) })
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
