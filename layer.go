package sandbox

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/spec"
)

// Layer names one isolation mechanism.
type Layer = spec.Layer

// The layers. Namespaces, Landlock and Seccomp are on by default, and each of
// the others comes with its option.
const (
	Namespaces Layer = spec.Namespaces // private root, processes, users and network
	Overlay    Layer = spec.Overlay    // images and copy-on-write
	Cgroup     Layer = spec.Cgroup     // memory, CPU and process limits
	Landlock   Layer = spec.Landlock   // file, port and signal rules
	Seccomp    Layer = spec.Seccomp    // a system call filter
	MicroVM    Layer = spec.MicroVM    // a kernel of its own, under Firecracker
	Egress     Layer = spec.Egress     // a gateway to allowed hosts
	EBPF       Layer = spec.EBPF       // kernel filters behind the gateway
)

// ParseLayer returns the layer with that name, in any case.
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

// Without switches layers off, with their settings, whatever the order of the
// options. It removes a mechanism, never a requirement: one that no remaining
// layer can enforce, such as a hidden path, is [ErrConflict].
func Without(layers ...Layer) Option {
	return namedOption(spec.Option{Go: "Without", CLI: "--without"}, func(c *config) error { return addLayers(&c.Off, layers) })
}

// Optional lets [New] leave out those of the layers that this host cannot
// enforce, as [Without] would. By default a missing layer is [ErrUnsupported].
// [Overlay] cannot be optional, since a dry run must never write for real.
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
