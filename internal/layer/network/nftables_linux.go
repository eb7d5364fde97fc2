package network

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/netns"
)

// This file encodes as much of linux/netfilter/nf_tables.h as the rules need. The comments
// give the words of nft(8). Every expression works on one register.

const (
	table    = "sandbox"
	register = unix.NFT_REG_1

	drop, accept                  = 0, 1
	invalid, established, related = 1, 2, 4
	is, isNot                     = unix.NFT_CMP_EQ, unix.NFT_CMP_NEQ

	destinationOffset = 16 // in an IPv4 header
)

// rule is a list of expressions, which ends at the first that does not match.
type rule [][]byte

// commit applies messages as one transaction.
func commit(c *netns.Netlink, messages []byte) error {
	header := []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES}
	return c.Do(netns.Request(unix.NFNL_MSG_BATCH_BEGIN, 0, header), messages, netns.Request(unix.NFNL_MSG_BATCH_END, 0, header))
}

func message(kind uint16, attributes ...[]byte) []byte {
	return netns.Request(unix.NFNL_SUBSYS_NFTABLES<<8|kind, unix.NLM_F_CREATE|unix.NLM_F_APPEND,
		[]byte{unix.NFPROTO_INET, unix.NFNETLINK_V0, 0, 0}, slices.Concat(attributes...))
}

func number(kind uint16, n int32) []byte {
	return netns.Attribute(kind, binary.BigEndian.AppendUint32(nil, uint32(n)))
}

func data(kind uint16, value []byte) []byte {
	return netns.Nest(kind, netns.Attribute(unix.NFTA_DATA_VALUE, value))
}

func newTable() []byte {
	return message(unix.NFT_MSG_NEWTABLE, netns.Text(unix.NFTA_TABLE_NAME, table))
}

// hook is "type KIND hook AT priority PRIORITY".
func hook(kind string, at, priority int32) []byte {
	return append(netns.Text(unix.NFTA_CHAIN_TYPE, kind),
		netns.Nest(unix.NFTA_CHAIN_HOOK, number(unix.NFTA_HOOK_HOOKNUM, at), number(unix.NFTA_HOOK_PRIORITY, priority))...)
}

// chain returns the messages that make a chain. hook is nil for one that only goTo leads to.
func chain(name string, hook []byte, rules ...rule) []byte {
	messages := message(unix.NFT_MSG_NEWCHAIN, netns.Text(unix.NFTA_CHAIN_TABLE, table), netns.Text(unix.NFTA_CHAIN_NAME, name), hook)
	for _, r := range rules {
		messages = append(messages, message(unix.NFT_MSG_NEWRULE, netns.Text(unix.NFTA_RULE_TABLE, table),
			netns.Text(unix.NFTA_RULE_CHAIN, name), netns.Nest(unix.NFTA_RULE_EXPRESSIONS, r...))...)
	}
	return messages
}

func expression(name string, attributes ...[]byte) []byte {
	return netns.Nest(unix.NFTA_LIST_ELEM, netns.Text(unix.NFTA_EXPR_NAME, name), netns.Nest(unix.NFTA_EXPR_DATA, attributes...))
}

func compare(op int32, value []byte) []byte {
	return expression("cmp", number(unix.NFTA_CMP_SREG, register), number(unix.NFTA_CMP_OP, op), data(unix.NFTA_CMP_DATA, value))
}

func mask(bits []byte) []byte {
	return expression("bitwise", number(unix.NFTA_BITWISE_SREG, register), number(unix.NFTA_BITWISE_DREG, register),
		number(unix.NFTA_BITWISE_LEN, int32(len(bits))), data(unix.NFTA_BITWISE_MASK, bits), data(unix.NFTA_BITWISE_XOR, make([]byte, len(bits))))
}

func meta(key, op int32, value []byte) []byte {
	return append(expression("meta", number(unix.NFTA_META_KEY, key), number(unix.NFTA_META_DREG, register)), compare(op, value)...)
}

func fromLoopback(op int32) []byte { return meta(unix.NFT_META_IIF, op, netns.Number(loopbackIndex)) }

func isIPv4(op int32) []byte { return meta(unix.NFT_META_NFPROTO, op, []byte{unix.NFPROTO_IPV4}) }

func protocol(op int32, p byte) []byte { return meta(unix.NFT_META_L4PROTO, op, []byte{p}) }

func load(header, offset int32, size int) []byte {
	return expression("payload", number(unix.NFTA_PAYLOAD_DREG, register), number(unix.NFTA_PAYLOAD_BASE, header),
		number(unix.NFTA_PAYLOAD_OFFSET, offset), number(unix.NFTA_PAYLOAD_LEN, int32(size)))
}

func payload(header, offset, op int32, value []byte) []byte {
	return append(load(header, offset, len(value)), compare(op, value)...)
}

// destination is "ip daddr".
func destination(op int32, addr []byte) []byte {
	return payload(unix.NFT_PAYLOAD_NETWORK_HEADER, destinationOffset, op, addr)
}

// destinationOutside is "ip daddr != ADDR/BITS".
func destinationOutside(addr, bits []byte) []byte {
	return slices.Concat(load(unix.NFT_PAYLOAD_NETWORK_HEADER, destinationOffset, len(addr)), mask(bits), compare(isNot, addr))
}

// state is "ct state".
func state(anyOf uint32) []byte {
	return slices.Concat(expression("ct", number(unix.NFTA_CT_KEY, unix.NFT_CT_STATE), number(unix.NFTA_CT_DREG, register)),
		mask(netns.Number(anyOf)), compare(isNot, netns.Number(0)))
}

// sourceIsElsewhere is "fib saddr . iif oif missing": an answer would not leave by the same link.
func sourceIsElsewhere() []byte {
	return append(expression("fib", number(unix.NFTA_FIB_DREG, register), number(unix.NFTA_FIB_RESULT, unix.NFT_FIB_RESULT_OIF),
		number(unix.NFTA_FIB_FLAGS, unix.NFTA_FIB_F_SADDR|unix.NFTA_FIB_F_IIF)), compare(is, netns.Number(0))...)
}

// hasSocket is "socket transparent" with no comparison, which matches if any socket would get the packet.
func hasSocket() []byte {
	const key, destination, transparent = 1, 2, 0 // NFTA_SOCKET_KEY, NFTA_SOCKET_DREG, NFT_SOCKET_TRANSPARENT
	return expression("socket", number(key, transparent), number(destination, register))
}

func verdict(code int32, more ...[]byte) []byte {
	return expression("immediate", number(unix.NFTA_IMMEDIATE_DREG, unix.NFT_REG_VERDICT),
		netns.Nest(unix.NFTA_IMMEDIATE_DATA, netns.Nest(unix.NFTA_DATA_VERDICT, number(unix.NFTA_VERDICT_CODE, code), slices.Concat(more...))))
}

func goTo(chain string) []byte {
	return verdict(unix.NFT_GOTO, netns.Text(unix.NFTA_VERDICT_CHAIN, chain))
}

// translate is "dnat ip to ADDR" or "snat ip to ADDR".
func translate(kind int32, addr []byte) []byte {
	return append(expression("immediate", number(unix.NFTA_IMMEDIATE_DREG, register), data(unix.NFTA_IMMEDIATE_DATA, addr)),
		expression("nat", number(unix.NFTA_NAT_TYPE, kind), number(unix.NFTA_NAT_FAMILY, unix.NFPROTO_IPV4), number(unix.NFTA_NAT_REG_ADDR_MIN, register))...)
}

// reject is "reject with tcp reset" or "reject with icmpx port-unreachable".
func reject(kind int32) []byte {
	return expression("reject", number(unix.NFTA_REJECT_TYPE, kind), netns.Attribute(unix.NFTA_REJECT_ICMP_CODE, []byte{unix.NFT_REJECT_ICMPX_PORT_UNREACH}))
}
