package proto

import (
	"slices"

	"github.com/sandbox/sandbox/internal/engine"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
)

// Setup is the sandbox that a guest is to open. It holds no secret.
type Setup struct {
	Spec    spec.Spec
	Seccomp []byte // Spec.Seccomp, which only JSON can carry
	Image   image.Config
	Files   map[string][]byte // generated inside, by path
	Once    bool              // as in engine.Engine's Open
}

// Bare reports whether a spec turns the first ring off, which makes commands
// the guest's root.
func Bare(s *spec.Spec) bool { return !s.On(spec.Namespaces) }

// checkLayers leaves what a guest says of its layers fit for the caller's eyes.
func checkLayers(layers []engine.LayerStatus) error {
	if len(layers) > len(spec.Layers) {
		return violation("a report on %d layers", len(layers))
	}
	for i := range layers {
		l := &layers[i]
		if !slices.Contains([]spec.Layer{spec.Namespaces, spec.Overlay, spec.Cgroup, spec.Landlock, spec.Seccomp}, l.Layer) {
			return violation("a word on the layer %q, which is not the guest's", Printable(string(l.Layer)))
		}
		l.How, l.Cause, l.Remedy, l.Gaps = Printable(l.How), Printable(l.Cause), Printable(l.Remedy), l.Gaps[:min(len(l.Gaps), 32)]
		for j, gap := range l.Gaps {
			l.Gaps[j] = Printable(gap)
		}
	}
	return nil
}

// OwnDir is where a guest keeps its own files, so no grant can be there.
const OwnDir = "/.sandbox-guest"
