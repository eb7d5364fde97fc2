package ebpf

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
)

// Guest is the only sender that a TAP filter admits.
type Guest struct {
	MAC net.HardwareAddr
	IP  netip.Addr
}

// TAPFilter drops everything that a guest sends, except for ARP from its own
// address, TCP to gateway.Range, and DNS queries to gateway.DNSAddr.
type TAPFilter struct {
	objects   tapObjects
	link      link.Link
	mechanism string
}

// FilterTAP attaches a filter to the interface with that index. Call it on a
// locked thread that is inside the interface's network namespace. The filter's
// methods work from anywhere.
func FilterTAP(index int, guest Guest) (*TAPFilter, error) {
	f, err := loadFilter(guest)
	if err != nil {
		return nil, err
	}
	err = f.attachTCX(index)
	if errors.Is(err, ebpf.ErrNotSupported) {
		err = f.attachXDP(index)
	}
	if err != nil {
		f.Close()
		return nil, fmt.Errorf("attach the TAP filter: %w", err)
	}
	return f, nil
}

func loadFilter(guest Guest) (*TAPFilter, error) {
	if len(guest.MAC) != 6 || !guest.IP.Is4() {
		return nil, fmt.Errorf("a guest needs an Ethernet and an IPv4 address, not %q and %s", guest.MAC, guest.IP)
	}
	spec, err := loadTap()
	if err != nil {
		return nil, err
	}
	var vars tapVariableSpecs
	if err := spec.Assign(&vars); err != nil {
		return nil, err
	}
	err = errors.Join(
		vars.GuestMac.Set([6]byte(guest.MAC)),
		vars.GuestIp.Set(guest.IP.As4()),
		vars.RangeIp.Set(gateway.Range.Addr().As4()),
		vars.RangeMask.Set([4]byte(net.CIDRMask(gateway.Range.Bits(), 32))),
		vars.DnsIp.Set(gateway.DNSAddr.As4()),
	)
	if err != nil {
		return nil, err
	}
	f := new(TAPFilter)
	// The variables are left out, since each would hold a memory mapping until the
	// garbage collector frees it.
	var loaded struct {
		tapPrograms
		tapMaps
	}
	if err := spec.LoadAndAssign(&loaded, nil); err != nil {
		return nil, fmt.Errorf("load the TAP filter: %w", err)
	}
	f.objects.tapPrograms, f.objects.tapMaps = loaded.tapPrograms, loaded.tapMaps
	return f, nil
}

func (f *TAPFilter) attachTCX(index int) (err error) {
	f.mechanism = "TCX"
	f.link, err = link.AttachTCX(link.TCXOptions{Interface: index, Program: f.objects.FilterTc, Attach: ebpf.AttachTCXIngress})
	return err
}

func (f *TAPFilter) attachXDP(index int) (err error) {
	f.mechanism = "XDP"
	f.link, err = link.AttachXDP(link.XDPOptions{Interface: index, Program: f.objects.FilterXdp, Flags: link.XDPGenericMode})
	return err
}

// Mechanism is "TCX", or "XDP" before Linux 6.6.
func (f *TAPFilter) Mechanism() string { return f.mechanism }

// Drops counts the frames that were refused.
func (f *TAPFilter) Drops() (uint64, error) { return readDrops(f.objects.Drops) }

// Close detaches the filter, so end the guest first.
func (f *TAPFilter) Close() error {
	var err error
	if f.link != nil {
		err = f.link.Close()
	}
	return errors.Join(err, f.objects.Close())
}

func readDrops(m *ebpf.Map) (count uint64, err error) {
	if err := m.Lookup(uint32(0), &count); err != nil {
		return 0, fmt.Errorf("read the drop counter: %w", err)
	}
	return count, nil
}
