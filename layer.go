package sandbox

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/spec"
)

// Layer names one isolation mechanism.
type Layer string

// The layers. Namespaces, Landlock and Seccomp are on by default, and each of
// the others comes with its option.
const (
	Namespaces Layer = "namespaces" // private root, processes, users and network
	Overlay    Layer = "overlay"    // images and copy-on-write
	Cgroup     Layer = "cgroup"     // memory, CPU and process limits
	Landlock   Layer = "landlock"   // file, port and signal rules
	Seccomp    Layer = "seccomp"    // a system call filter
	MicroVM    Layer = "microvm"    // a kernel of its own, under Firecracker
	Egress     Layer = "egress"     // a gateway to allowed hosts
	EBPF       Layer = "ebpf"       // kernel filters behind the gateway
)

// ParseLayer returns the layer with that name, in any case.
func ParseLayer(name string) (Layer, error) {
	l := Layer(strings.ToLower(strings.TrimSpace(name)))
	return l, prefix(l.check())
}

func (l Layer) check() error {
	if slices.Contains(spec.Layers, spec.Layer(l)) {
		return nil
	}
	names := make([]string, len(spec.Layers))
	for i, known := range spec.Layers {
		names[i] = string(known)
	}
	return fmt.Errorf("unknown layer %q: want one of %s", string(l), strings.Join(names, ", "))
}

// Without switches layers off, with their settings, whatever the order of the
// options. It removes a mechanism, never a requirement: one that no remaining
// layer can enforce, such as a hidden path, is [ErrConflict].
func Without(layers ...Layer) Option {
	return option("Without", func(c *config) error { return addLayers(&c.Off, layers) })
}

// Optional lets [New] leave out those of the layers that this host cannot
// enforce, as [Without] would. By default a missing layer is [ErrUnsupported].
// [Overlay] cannot be optional, since a dry run must never write for real.
func Optional(layers ...Layer) Option {
	return option("Optional", func(c *config) error { return addLayers(&c.Optional, layers) })
}

func addLayers(list *[]spec.Layer, layers []Layer) error {
	for _, l := range layers {
		if err := l.check(); err != nil {
			return err
		}
		*list = append(*list, spec.Layer(l))
	}
	return nil
}
