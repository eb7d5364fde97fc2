package sandbox

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/spec"
)

// Layer names one isolation mechanism.
type Layer = spec.Layer

// The layers. Namespaces, Landlock and Seccomp are on by default. Each of the others
// is turned on by an option that needs it.
const (
	Namespaces Layer = spec.Namespaces // private root, processes, users and network
	Overlay    Layer = spec.Overlay    // images and copy-on-write
	Cgroup     Layer = spec.Cgroup     // memory, CPU and process limits
	Landlock   Layer = spec.Landlock   // file, port and signal rules
	Seccomp    Layer = spec.Seccomp    // a system call filter
	MicroVM    Layer = spec.MicroVM    // a separate kernel, under Firecracker
	Egress     Layer = spec.Egress     // a gateway to allowed hosts
	EBPF       Layer = spec.EBPF       // kernel filters that back up the gateway
)

// ParseLayer returns the layer with that name, ignoring case.
func ParseLayer(name string) (Layer, error) {
	l := Layer(strings.ToLower(strings.TrimSpace(name)))
	return l, prefix(checkLayer(l))
}

func checkLayer(l Layer) error {
	if slices.Contains(spec.Layers(), l) {
		return nil
	}
	names := make([]string, len(spec.Layers()))
	for i, known := range spec.Layers() {
		names[i] = string(known)
	}
	return fmt.Errorf("unknown layer %q: want one of %s", string(l), strings.Join(names, ", "))
}

// Without turns layers off and discards their settings, whatever the order of the
// options. The rest of the policy must still be enforced. If no remaining layer can
// enforce a part of it, such as a hidden path, [New] fails with [ErrConflict].
func Without(layers ...Layer) Option {
	return namedOption(spec.Option{Go: "Without", CLI: "--without"}, func(c *config) error { return addLayers(&c.Off, layers) })
}

// Optional lets [New] leave out any of these layers that this host cannot enforce,
// as [Without] would. By default a missing layer is [ErrUnsupported]. [Overlay]
// cannot be optional, because without it a copy-on-write workspace would be written
// to directly.
func Optional(layers ...Layer) Option {
	return namedOption(spec.Option{Go: "Optional", CLI: "--optional"}, func(c *config) error { return addLayers(&c.Optional, layers) })
}

func addLayers(list *[]spec.Layer, layers []Layer) error {
	for _, l := range layers {
		if err := checkLayer(l); err != nil {
			return err
		}
		*list = append(*list, l)
	}
	return nil
}
