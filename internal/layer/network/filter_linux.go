package network

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/netns"
)

// filter loads a sandbox's rules. They hold for every link that it will ever have, and they
// trust nothing that a peer sends: with WithDockerCompat, a peer can forge any frame.
func filter(ctx context.Context, sockets netns.SocketFunc, seats []*seat) error {
	c, err := netns.OpenNetlink(ctx, sockets, unix.NETLINK_NETFILTER)
	if err != nil {
		return err
	}
	defer c.Close()
	// One transaction for all would not fit in the socket's buffer.
	transactions := [][]byte{slices.Concat(newTable(), toLocalhost(), refuseAbsent(seats))}
	for _, s := range seats {
		transactions = append(transactions, admitOffered(s))
	}
	for _, t := range append(transactions, admit(seats)) {
		if err := commit(c, t); err != nil {
			return err
		}
	}
	return nil
}

// The priorities of the chains. Connection tracking is at -200.
const beforeNAT, destinationNAT, sourceNAT = -150, -100, 100

var localhost = []byte{127, 0, 0, 1}

func chainOf(s *seat) string { return fmt.Sprint("network", s.group) }

// admit sends a packet from a link to the chain of the link's network, if it is from the peer's
// address and to the sandbox's own. So nothing reaches loopback or the egress gateway, or passes
// on to another link.
func admit(seats []*seat) []byte {
	rules := []rule{
		{fromLoopback(is), verdict(accept)},
		{isIPv4(isNot), verdict(drop)},
		{sourceIsElsewhere(), verdict(drop)},
	}
	for _, s := range seats {
		rules = append(rules, rule{meta(unix.NFT_META_IIFGROUP, is, netns.Number(s.group)), destination(is, s.addr.AsSlice()), goTo(chainOf(s))})
	}
	return chain("admit", hook("filter", unix.NF_INET_PRE_ROUTING, beforeNAT), append(rules, rule{verdict(drop)})...)
}

// admitOffered lets in answers, pings and what is sent to an offered port.
func admitOffered(s *seat) []byte {
	const echoRequest = 8
	rules := []rule{
		{state(established | related), verdict(accept)},
		{state(invalid), verdict(drop)},
		{protocol(is, unix.IPPROTO_ICMP), payload(unix.NFT_PAYLOAD_TRANSPORT_HEADER, 0, is, []byte{echoRequest}), verdict(accept)},
		{protocol(isNot, unix.IPPROTO_TCP), protocol(isNot, unix.IPPROTO_UDP), verdict(drop)},
	}
	for _, port := range s.Ports {
		rules = append(rules, rule{payload(unix.NFT_PAYLOAD_TRANSPORT_HEADER, 2, is, binary.BigEndian.AppendUint16(nil, port)), verdict(accept)})
	}
	return chain(chainOf(s), nil, append(rules, refuse()...)...)
}

// toLocalhost passes an admitted connection on to 127.0.0.1, if nothing listens at the sandbox's
// address. A server there expects local clients, so the connection then comes from there too.
func toLocalhost() []byte {
	return slices.Concat(
		chain("to-localhost", hook("nat", unix.NF_INET_PRE_ROUTING, destinationNAT),
			rule{fromLoopback(is), verdict(accept)},
			rule{protocol(is, unix.IPPROTO_ICMP), verdict(accept)},
			rule{hasSocket(), verdict(accept)},
			rule{isIPv4(is), translate(unix.NFT_NAT_DNAT, localhost)}),
		chain("from-localhost", hook("nat", unix.NF_INET_LOCAL_IN, sourceNAT),
			rule{fromLoopback(isNot), isIPv4(is), destination(is, localhost), translate(unix.NFT_NAT_SNAT, localhost)}))
}

// refuseAbsent refuses what is sent to a member to which there is no link. Loopback would
// deliver it to the sandbox's own server. After NAT, an answer from localhost would match too.
func refuseAbsent(seats []*seat) []byte {
	rules := []rule{
		{meta(unix.NFT_META_OIF, isNot, netns.Number(loopbackIndex)), verdict(accept)},
		{isIPv4(isNot), verdict(accept)},
		{destinationOutside(Range.Addr().AsSlice(), net.CIDRMask(Range.Bits(), 32)), verdict(accept)},
	}
	for _, s := range seats {
		rules = append(rules, rule{destination(is, s.addr.AsSlice()), verdict(accept)})
	}
	return chain("absent", hook("filter", unix.NF_INET_LOCAL_OUT, beforeNAT), append(rules, refuse()...)...)
}

// refuse answers as a closed port does.
func refuse() []rule {
	return []rule{
		{protocol(is, unix.IPPROTO_TCP), reject(unix.NFT_REJECT_TCP_RST)},
		{reject(unix.NFT_REJECT_ICMPX_UNREACH)},
	}
}
