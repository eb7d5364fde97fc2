package network

import (
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/netns"
)

// This file makes links, addresses and routes, through rtnetlink(7).

const (
	loopbackIndex = 1
	// firstIndex is above the devices that a new namespace may come with, such as sit0.
	firstIndex = 1000
	mtu        = 65535

	vethPeer      = 1  // VETH_INFO_PEER
	routeLocalnet = 26 // IPV4_DEVCONF_ROUTE_LOCALNET
	operUp        = 6  // IF_OPER_UP
)

// links counts the links that have been made, to give each end an index of its own. The kernel
// takes up to a second to start a link whose two ends have the same one.
var links atomic.Uint32

// end is one side of a link.
type end struct {
	route *netns.Netlink
	*seat
}

// join makes a veth pair between two sandboxes.
func join(ctx context.Context, a, b end) error {
	namespace, err := b.route.Namespace()
	if err != nil {
		return err
	}
	defer namespace.Close()
	indexA := firstIndex + 2*(links.Add(1)%(1<<29))
	indexB := indexA + 1
	err = a.route.Do(netns.Request(unix.RTM_NEWLINK, unix.NLM_F_CREATE|unix.NLM_F_EXCL, a.device(indexA),
		netns.Nest(unix.IFLA_LINKINFO, netns.Text(unix.IFLA_INFO_KIND, "veth"), netns.Nest(unix.IFLA_INFO_DATA,
			netns.Attribute(vethPeer, b.device(indexB), netns.Attribute(unix.IFLA_NET_NS_FD, netns.Number(uint32(namespace.Fd()))))))))
	if err != nil {
		return err
	}
	if err := errors.Join(a.start(indexA), b.start(indexB)); err != nil {
		return err
	}
	// The end that was started first drops packets until the kernel has noticed its carrier.
	if err := a.awaitCarrier(ctx, indexA); err != nil {
		return err
	}
	// If the address has been another sandbox's, that one's link may still be there.
	return errors.Join(
		a.route.Do(route(netip.PrefixFrom(b.addr, 32), indexA, a.addr)),
		b.route.Do(route(netip.PrefixFrom(a.addr, 32), indexB, b.addr)))
}

// device describes an end. All have one hardware address, and so do without ARP, whose table
// is small and shared by the whole host.
func (e end) device(index uint32) []byte {
	body := deviceHeader(index, unix.IFF_NOARP)
	body = append(body, netns.Text(unix.IFLA_IFNAME, "eth%d")...)
	body = append(body, netns.Attribute(unix.IFLA_ADDRESS, []byte{2, 0, 0, 0, 0, 1})...)
	body = append(body, netns.Attribute(unix.IFLA_MTU, netns.Number(mtu))...)
	// By default there would be queues for each processor.
	body = append(body, netns.Attribute(unix.IFLA_NUM_TX_QUEUES, netns.Number(1))...)
	body = append(body, netns.Attribute(unix.IFLA_NUM_RX_QUEUES, netns.Number(1))...)
	return append(body, netns.Attribute(unix.IFLA_GROUP, netns.Number(e.group))...)
}

// start brings an end up. With route_localnet, the rules can pass a connection on to localhost.
func (e end) start(index uint32) error {
	return e.route.Do(
		netns.Request(unix.RTM_SETLINK, 0, deviceHeader(index, unix.IFF_UP),
			netns.Nest(unix.IFLA_AF_SPEC, netns.Nest(unix.AF_INET, netns.Nest(unix.IFLA_INET_CONF, netns.Attribute(routeLocalnet, netns.Number(1)))))),
		address(index, e.addr))
}

func (e end) awaitCarrier(ctx context.Context, index uint32) error {
	const patience = 10 * time.Second
	deadline := time.Now().Add(patience)
	for pause := 50 * time.Microsecond; time.Now().Before(deadline); pause = min(2*pause, 20*time.Millisecond) {
		answers, err := e.route.Ask(netns.Request(unix.RTM_GETLINK, 0, deviceHeader(index, 0)))
		if err != nil {
			return err
		}
		for _, answer := range answers {
			attributes, _ := syscall.ParseNetlinkRouteAttr(&answer)
			for _, a := range attributes {
				if a.Attr.Type == unix.IFLA_OPERSTATE && a.Value[0] == operUp {
					return nil
				}
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		time.Sleep(pause)
	}
	return errors.New("the link does not come up")
}

// addAddresses gives a sandbox its addresses even while it has no link. The rest of Range is
// routed to loopback, where the rules refuse it as a closed port would.
func addAddresses(c *netns.Netlink, seats []*seat) error {
	var requests [][]byte
	for _, s := range seats {
		requests = append(requests, address(loopbackIndex, s.addr))
	}
	return c.Do(append(requests, route(Range, loopbackIndex, seats[0].addr))...)
}

// deviceHeader returns a struct ifinfomsg that sets flags.
func deviceHeader(index, flags uint32) []byte {
	header, _ := binary.Append(nil, binary.NativeEndian, unix.IfInfomsg{Index: int32(index), Flags: flags, Change: flags})
	return header
}

func address(index uint32, addr netip.Addr) []byte {
	header, _ := binary.Append(nil, binary.NativeEndian, unix.IfAddrmsg{Family: unix.AF_INET, Prefixlen: 32, Index: index})
	return netns.Request(unix.RTM_NEWADDR, unix.NLM_F_CREATE, header, netns.Attribute(unix.IFA_LOCAL, addr.AsSlice()))
}

func route(to netip.Prefix, index uint32, from netip.Addr) []byte {
	header, _ := binary.Append(nil, binary.NativeEndian, unix.RtMsg{
		Family: unix.AF_INET, Dst_len: uint8(to.Bits()), Table: unix.RT_TABLE_MAIN,
		Protocol: unix.RTPROT_STATIC, Scope: unix.RT_SCOPE_LINK, Type: unix.RTN_UNICAST,
	})
	return netns.Request(unix.RTM_NEWROUTE, unix.NLM_F_CREATE|unix.NLM_F_REPLACE, header, netns.Attribute(unix.RTA_DST, to.Addr().AsSlice()),
		netns.Attribute(unix.RTA_OIF, netns.Number(index)), netns.Attribute(unix.RTA_PREFSRC, from.AsSlice()))
}
