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
	Once    bool              // as in backend.Request
	// LaterNames says that Seccomp names something other than a system call.
	LaterNames bool `cbor:",omitempty,omitzero" since:"4" setting:"AllowSyscalls with socket:FAMILY or @nesting" flag:"--allow-syscall with socket:FAMILY or @nesting"`
}

// Bare reports whether a spec switches namespaces off in the guest. Commands then run
// as the guest's root, and only the VM confines them.
func Bare(s *spec.Spec) bool { return !s.On(spec.Namespaces) }

// OwnDir is where a guest keeps its own files, so no grant can be there.
const OwnDir = "/.sandbox-guest"

// Blank returns s without its variables and host paths, so that a guest can compile
// it before it is given anything. pathsLater tells the guest that its Open will bring
// paths. Protocol 1 has no field for that, and says it by hiding OwnDir.
func Blank(s spec.Spec, pathsLater bool) spec.Spec {
	s.Env, s.Grants = nil, nil
	if s.Workspace != nil && !s.Workspace.InImage {
		s.Workspace = nil
	}
	if pathsLater {
		s.Grants = []spec.Grant{{Path: OwnDir, Access: spec.Hidden}}
	}
	return s
}
