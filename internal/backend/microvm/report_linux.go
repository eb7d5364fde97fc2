package microvm

import (
	"context"
	"fmt"
	"time"

	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend/microvm/proto"
	"github.com/sandbox/sandbox/internal/spec"
)

const (
	gapSharedLayout  spec.GapID = "shared-memory-layout"
	gapGuestRoot     spec.GapID = "guest-root"
	gapUnfilteredVMM spec.GapID = "unfiltered-vmm"
)

// Report implements backend.Engine.
func (e *Engine) Report() []spec.LayerStatus { return e.report }

// describe makes the report, from a running machine and what its guest said of its layers.
func (e *Engine) describe(m *Machine, inside []spec.LayerStatus) {
	for _, l := range inside {
		if l.Layer == spec.Overlay {
			if e.policy.spec.DiskLimit == 0 {
				l.Gaps = nil // the guest does not know that its disk is a bound
			}
			l.How = fmt.Sprintf("copy-on-write, on a throwaway disk of %d GiB", e.launcher.config.diskSize()>>30)
		} else if l.Enforced {
			l.How = "in the guest: " + l.How
		}
		e.report = append(e.report, l)
	}
	own := spec.LayerStatus{Layer: spec.MicroVM, Enforced: true, How: e.launcher.String() + ", Linux " + proto.Printable(m.template.bundle.Release)}
	if e.launcher.config.Start != firecracker.Boot {
		own.AddGap(gapSharedLayout, "clones share the layout of the guest kernel's memory; firecracker.Boot avoids that")
	}
	if proto.Bare(&e.policy.spec) {
		own.AddGap(gapGuestRoot, "commands are the guest's root, so only the VM confines them")
	}
	if m.jail.Unfiltered() {
		own.AddGap(gapUnfilteredVMM, "this build of Firecracker has no seccomp filter of its own; its releases have one")
	}
	e.report = append(e.report, own)
	if n := m.network; n != nil {
		e.report = append(e.report,
			spec.LayerStatus{Layer: spec.Egress, Enforced: true, How: "a transparent gateway, the only thing on the guest's link"},
			spec.LayerStatus{Layer: spec.EBPF, Enforced: true, How: "a " + n.filter.Mechanism() + " filter on the TAP; cgroup hooks confine the VMM and the gateway's outgoing sockets"})
	} else {
		e.report = append(e.report, spec.LayerStatus{Layer: spec.Egress, How: "no network device"})
	}
}

// Probe says what can be known of this host without a bundle.
func Probe(ctx context.Context) spec.LayerStatus {
	binaries, err := checkHost(ctx, &machineConfig{Config: firecracker.Config{Timeout: 10 * time.Second}})
	if err != nil {
		return spec.Lacking(spec.MicroVM, err)
	}
	return spec.LayerStatus{
		Layer: spec.MicroVM,
		How:   "available; Firecracker " + binaries.Version + " is installed and KVM opens; only booting a bundle shows that it works",
	}
}
