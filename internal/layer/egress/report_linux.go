package egress

import (
	"errors"
	"fmt"

	"github.com/sandbox/sandbox/internal/spec"
)

const (
	gapPortOnly   spec.GapID = "port-on-every-host"
	gapNeedsProxy spec.GapID = "needs-proxy-variables"
)

// Check is this layer's probe. It says why the other layers cannot keep a native
// sandbox to the gateway, or is nil. Without a network namespace, that takes a broker
// of sockets, or else seccomp to admit only TCP and Landlock to admit only the proxy's port.
func Check(f spec.InForce) error {
	if f.Namespaces || f.Broker.On || f.Seccomp && f.Landlock.Ports {
		return nil
	}
	return &spec.UnsupportedError{
		Layer: spec.Egress,
		Cause: fmt.Errorf("without namespaces, an egress policy needs seccomp, and either its supervision of sockets "+
			"or Landlock ABI 4 (this host gives %d)", f.Landlock.ABI),
		Remedy: fmt.Sprintf("use Linux 6.7 or later, or pass %s to run with no network", spec.Optional(spec.Egress)),
	}
}

// Try is Check for a policy that does not use this layer.
func Try(f spec.InForce) error {
	if Check(f) == nil {
		return nil
	}
	return &spec.UnsupportedError{
		Layer: spec.Egress, Cause: errors.New("it needs namespaces, or seccomp with its supervision of sockets or with Landlock ABI 4"), Remedy: "see the remedy for namespaces",
	}
}

// Describe fills in this layer's row of a native sandbox's report.
func (l *Layer) Describe(row *spec.LayerStatus, s *spec.Spec, f spec.InForce) {
	switch {
	case l.Serves() && f.Namespaces:
		row.Enforce("a transparent gateway, with no other route out")
	case l.Serves():
		row.Enforce("a loopback proxy, named by proxy variables")
		row.AddGapIf(!f.Broker.On, gapPortOnly, "Landlock's rule has no address, so the proxy's port, and any forwarded one, is open on every host")
		row.AddGap(gapNeedsProxy, "a client that ignores proxy variables has no network")
	case !s.HostNetwork && row.Cause == "" && (f.Namespaces || f.Seccomp):
		row.How = "no network"
	}
}

// DescribeEBPF fills in the eBPF layer's row of a native sandbox's report.
func (l *Layer) DescribeEBPF(row *spec.LayerStatus) {
	if l.Serves() && l.upstream != nil {
		row.Enforce("cgroup hooks confine the gateway's outgoing sockets")
	}
}
