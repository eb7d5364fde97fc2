package microvm

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/sandbox/sandbox/internal/backend/microvm/netif"
	"github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/layer/egress/ebpf"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/spec"
)

// network is a machine's third ring. Until a gateway is attached, the guest's
// link leads to a namespace in which nothing listens.
type network struct {
	filter *ebpf.TAPFilter
	hooked *cgroup.Group

	mu         sync.Mutex
	attachment *gateway.Attachment
	listeners  []*spec.Denials // one for each running command
}

// connect makes the TAP behind its filter, and returns the groups that put the
// VMM behind the socket hooks. These approve nothing: it needs no IP socket.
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
		if n.filter, err = ebpf.FilterTAP(index, ebpf.Guest{MAC: netif.Guest.MAC[:], IP: netif.Guest.Addr()}); err == nil {
			m.undo = append(m.undo, n.filter.Close)
		}
		return err
	})
}

// attach opens the link's one door.
func (m *Machine) attach(ctx context.Context) error {
	n := m.network
	a, err := m.engine.config.Gateway.Attach(ctx, m.jail.Helper().Socket, func(d spec.Denial) {
		n.mu.Lock()
		defer n.mu.Unlock()
		for _, l := range n.listeners {
			l.Add(d)
		}
	})
	if err == nil {
		n.attachment, m.undo = a, append(m.undo, a.Close)
	}
	return err
}

// listen collects refusals until stop, which adds them to those given. The
// host cannot tell whose a packet is, so each running command hears of all.
func (n *network) listen() (stop func([]spec.Denial) []spec.Denial) {
	denials := new(spec.Denials)
	before, _ := n.filter.Drops()
	n.mu.Lock()
	n.listeners = append(n.listeners, denials)
	n.mu.Unlock()
	return func(own []spec.Denial) []spec.Denial {
		n.attachment.Sync()
		n.mu.Lock()
		n.listeners = slices.DeleteFunc(n.listeners, func(l *spec.Denials) bool { return l == denials })
		n.mu.Unlock()
		if now, _ := n.filter.Drops(); now > before {
			denials.Add(spec.Denial{
				Kind: spec.DeniedHost, Name: "frames", Count: int(min(now-before, 1<<30)),
				Detail: fmt.Sprintf("dropped by the %s filter on the VM's network device: only the gateway can be reached", n.filter.Mechanism()),
			})
		}
		for _, d := range own {
			denials.Add(d)
		}
		return denials.List()
	}
}
