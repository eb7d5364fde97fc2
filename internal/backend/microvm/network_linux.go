package microvm

import (
	"context"
	"fmt"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/microvm/netif"
	"github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/layer/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/ebpf"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/spec"
)

// network is a machine's network device. Until the gateway is attached, that
// device leads to a namespace in which nothing listens.
type network struct {
	filter *ebpf.TAPFilter
	hooked *cgroup.Group

	link    *egress.Link
	running backend.Running
}

// connect makes the TAP device with its eBPF filter. It returns the cgroups for the
// VMM, whose socket hooks approve no address, because the VMM needs no IP socket.
func (m *Machine) connect(ctx context.Context) ([]*cgroup.Group, error) {
	n := &network{}
	m.network = n
	groups, hooked := []*cgroup.Group{m.group}, m.group
	var err error
	if hooked.Path() == "" {
		if hooked, err = cgroup.Unified(); err != nil {
			return nil, err
		}
		groups, m.undo = append(groups, hooked), append(m.undo, hooked.Remove)
	}
	hooks, err := ebpf.HookCgroup(hooked.Path())
	if err != nil {
		return nil, err
	}
	n.hooked, m.undo = hooked, append(m.undo, hooks.Close)
	return groups, m.jail.InNetwork(ctx, func() error {
		index, err := netif.SetUpHost(m.jail.ID(), gateway.Range)
		if err != nil {
			return unsupported(err, "load the tun module")
		}
		if m.launcher.config.Egress.AsksAnyPort() {
			if err := netif.SkipReversePath(); err != nil {
				return unsupported(err, "make /proc/sys writable, or do without AskAnyPort")
			}
		}
		n.filter, err = ebpf.FilterTAP(index, ebpf.Guest{MAC: netif.Guest.MAC[:], IP: netif.Guest.Addr()})
		if err == nil {
			m.undo = append(m.undo, n.filter.Close)
		}
		return err
	})
}

// attach has the gateway listen at the host's end of the network device. told is zero
// unless the guest is a fork.
func (m *Machine) attach(ctx context.Context, told gateway.Told, watch backend.Watch) (err error) {
	n := m.network
	// The host cannot see which of the guest's processes has a socket.
	deny := func(d spec.Denial, _ gateway.Source) {
		watch.Tell(0, d)
		n.running.Deny(d)
	}
	n.link, err = m.launcher.config.Egress.Reattach(ctx, m.jail.Helper().Socket, deny, told, watch.Live)
	m.undo = append(m.undo, n.link.Close)
	return err
}

// listen collects the host's refusals for one command. stop returns them, with the
// guest's own denials. watch hears of the frames that the filter has dropped.
func (n *network) listen(watch func(spec.Denial)) (stop func([]spec.Denial) []spec.Denial) {
	denials := &spec.Denials{Watch: watch}
	before, _ := n.filter.Drops()
	n.running.Add(denials)
	return func(own []spec.Denial) []spec.Denial {
		n.link.Sync()
		n.running.Remove(denials)
		if now, _ := n.filter.Drops(); now > before {
			denials.Add(spec.Denial{
				Kind: spec.DeniedHost, Name: "frames", Count: int(min(now-before, 1<<30)),
				Detail: fmt.Sprintf("dropped by the %s filter on the VM's network device: only the gateway can be reached", n.filter.Mechanism()),
			})
		}
		for _, d := range own {
			denials.AddQuietly(d)
		}
		return denials.List()
	}
}
