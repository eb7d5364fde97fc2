package gateway

import (
	"context"
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/netns"
)

// A socket listens on one port, and the kernel answers a SYN to any other with a reset. To
// hear of every port, the gateway has the namespace's routing drop those resets. The port
// watcher sees the SYN and opens a listener, which gets the SYN when the client repeats it a
// second later. Only the gateway's own sockets, which carry ownMark, can still send from a
// name's address.
const ownMark = 1

// holdResets adds the routing rules (ip-rule(8)) that drop the resets.
func holdResets(ctx context.Context, sockets SocketFunc) error {
	c, err := netns.OpenNetlink(ctx, sockets, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer c.Close()
	const usual = 100 // the priority from which routing is as it was
	toUsual := netns.Attribute(unix.FRA_GOTO, netns.Number(usual))
	// Clients send from DNSAddr, and no name has an address beside it.
	unnamed := netip.PrefixFrom(Range.Addr(), 24)
	for _, r := range []routingRule{
		{priority: usual, action: unix.FR_ACT_TO_TBL, table: unix.RT_TABLE_LOCAL},
		{priority: 1, action: unix.FR_ACT_GOTO, more: slices.Concat(toUsual, netns.Attribute(unix.FRA_FWMARK, netns.Number(ownMark)))},
		{priority: 2, action: unix.FR_ACT_GOTO, from: unnamed, more: toUsual},
		{priority: 3, action: unix.FR_ACT_BLACKHOLE, from: Range, more: netns.Attribute(unix.FRA_IP_PROTO, []byte{unix.IPPROTO_TCP})},
	} {
		if err := c.Do(r.request(unix.RTM_NEWRULE, unix.NLM_F_CREATE)); err != nil {
			return err
		}
	}
	// The kernel's own first rule would deliver a reset before any of these is reached.
	return c.Do(routingRule{action: unix.FR_ACT_TO_TBL, table: unix.RT_TABLE_LOCAL}.request(unix.RTM_DELRULE, 0))
}

// routingRule is a struct fib_rule_hdr with its attributes.
type routingRule struct {
	priority      uint32
	action, table byte
	from          netip.Prefix
	more          []byte
}

func (r routingRule) request(kind, flags uint16) []byte {
	body := slices.Concat(
		[]byte{unix.AF_INET, 0, byte(max(r.from.Bits(), 0)), 0, r.table, 0, 0, r.action}, netns.Number(0),
		netns.Attribute(unix.FRA_PRIORITY, netns.Number(r.priority)), r.more)
	if r.from.IsValid() {
		body = append(body, netns.Attribute(unix.FRA_SRC, r.from.Addr().AsSlice())...)
	}
	return netns.Request(kind, flags, body)
}

// marked returns a SocketFunc whose sockets carry ownMark.
func marked(sockets SocketFunc) SocketFunc {
	return func(ctx context.Context, domain, typ, proto int) (*os.File, error) {
		f, err := sockets(ctx, domain, typ, proto)
		if err != nil {
			return nil, err
		}
		if err := netns.Control(f, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, ownMark) }); err != nil {
			f.Close()
			return nil, os.NewSyscallError("mark a socket", err)
		}
		return f, nil
	}
}
