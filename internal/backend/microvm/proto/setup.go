package proto

import (
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
)

// Setup is the sandbox that a guest is to open. It holds no secret.
type Setup struct {
	Spec    spec.Spec
	Seccomp []byte // Spec.Seccomp, which only JSON can carry
	Image   image.Config
	Files   map[string][]byte // generated inside, by path
	Once    bool              // as in backend.Engine's Open
}

// Bare reports whether a spec turns the first ring off, which makes commands
// the guest's root.
func Bare(s *spec.Spec) bool { return !s.On(spec.Namespaces) }

// OwnDir is where a guest keeps its own files, so no grant can be there.
const OwnDir = "/.sandbox-guest"
