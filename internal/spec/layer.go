package spec

// Layer names one isolation mechanism. It is the public sandbox.Layer, so an
// exported method here would become part of the API.
type Layer string

// The layers.
const (
	Namespaces Layer = "namespaces"
	Overlay    Layer = "overlay"
	Cgroup     Layer = "cgroup"
	Landlock   Layer = "landlock"
	Seccomp    Layer = "seccomp"
	MicroVM    Layer = "microvm"
	Egress     Layer = "egress"
	EBPF       Layer = "ebpf"
)

// layers is the one list of layers, in the order of a report, with the name of
// each one's constant in the root package.
var layers = [...]struct {
	layer  Layer
	goName string
}{
	{Namespaces, "Namespaces"}, {Overlay, "Overlay"}, {Cgroup, "Cgroup"}, {Landlock, "Landlock"},
	{Seccomp, "Seccomp"}, {MicroVM, "MicroVM"}, {Egress, "Egress"}, {EBPF, "EBPF"},
}

// Layers returns every layer, in the order of a report.
func Layers() []Layer {
	all := make([]Layer, len(layers))
	for i, row := range layers {
		all[i] = row.layer
	}
	return all
}

func goName(l Layer) string {
	for _, row := range layers {
		if row.layer == l {
			return row.goName
		}
	}
	return string(l)
}
