package gateway

import (
	"context"
	"encoding/binary"
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// A socket listens on one port, and the kernel answers a SYN to any other with a reset. To
// hear of every port, the gateway has the namespace's routing drop those resets. The port
// watcher sees the SYN and opens a listener, which gets the SYN when the client repeats it a
// second later. Only the gateway's own sockets, which carry ownMark, can still send from a
// name's address.
const ownMark = 1

// holdResets adds the routing rules (ip-rule(8)) that drop the resets.
func holdResets(ctx context.Context, sockets SocketFunc) error {
	f, err := sockets(ctx, unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer f.Close()
	const usual = 100 // the priority from which routing is as it was
	toUsual := attribute(unix.FRA_GOTO, number(usual))
	// Clients send from DNSAddr, and no name has an address beside it.
	unnamed := netip.PrefixFrom(Range.Addr(), 24)
	return control(f, func(fd int) error {
		for _, r := range []routingRule{
			{priority: usual, action: unix.FR_ACT_TO_TBL, table: unix.RT_TABLE_LOCAL},
			{priority: 1, action: unix.FR_ACT_GOTO, more: slices.Concat(toUsual, attribute(unix.FRA_FWMARK, number(ownMark)))},
			{priority: 2, action: unix.FR_ACT_GOTO, from: unnamed, more: toUsual},
			{priority: 3, action: unix.FR_ACT_BLACKHOLE, from: Range, more: attribute(unix.FRA_IP_PROTO, []byte{unix.IPPROTO_TCP})},
		} {
			if err := r.send(fd, unix.RTM_NEWRULE, unix.NLM_F_CREATE); err != nil {
				return err
			}
		}
		// The kernel's own first rule would deliver a reset before any of these is reached.
		return routingRule{action: unix.FR_ACT_TO_TBL, table: unix.RT_TABLE_LOCAL}.send(fd, unix.RTM_DELRULE, 0)
	})
}

// routingRule is a struct fib_rule_hdr with its attributes.
type routingRule struct {
	priority      uint32
	action, table byte
	from          netip.Prefix
	more          []byte
}

func (r routingRule) send(fd int, kind, flags uint16) error {
	body := slices.Concat(
		[]byte{unix.AF_INET, 0, byte(max(r.from.Bits(), 0)), 0, r.table, 0, 0, r.action}, number(0),
		attribute(unix.FRA_PRIORITY, number(r.priority)), r.more)
	if r.from.IsValid() {
		body = append(body, attribute(unix.FRA_SRC, r.from.Addr().AsSlice())...)
	}
	message, _ := binary.Append(nil, binary.NativeEndian, unix.NlMsghdr{
		Len: uint32(unix.SizeofNlMsghdr + len(body)), Type: kind, Flags: flags | unix.NLM_F_REQUEST | unix.NLM_F_ACK,
	})
	if err := unix.Sendto(fd, append(message, body...), 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return err
	}
	// The kernel has answered by now, with a struct nlmsgerr.
	var reply [unix.SizeofNlMsghdr + 4]byte
	if _, err := unix.Read(fd, reply[:]); err != nil {
		return err
	}
	if code := int32(binary.NativeEndian.Uint32(reply[unix.SizeofNlMsghdr:])); code != 0 {
		return unix.Errno(-code)
	}
	return nil
}

func number(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

func attribute(kind uint16, value []byte) []byte {
	head, _ := binary.Append(nil, binary.NativeEndian, unix.RtAttr{Len: uint16(unix.SizeofRtAttr + len(value)), Type: kind})
	return slices.Concat(head, value, make([]byte, -len(value)&3))
}

// marked returns a SocketFunc whose sockets carry ownMark.
func marked(sockets SocketFunc) SocketFunc {
	return func(ctx context.Context, domain, typ, proto int) (*os.File, error) {
		f, err := sockets(ctx, domain, typ, proto)
		if err != nil {
			return nil, err
		}
		if err := control(f, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, ownMark) }); err != nil {
			f.Close()
			return nil, os.NewSyscallError("mark a socket", err)
		}
		return f, nil
	}
}
