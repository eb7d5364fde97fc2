package gateway

import (
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
	"github.com/sandbox/sandbox/internal/sys/dnsreply"
)

const dnsTTL = 60

// Neighbours has the names on a sandbox's private networks.
type Neighbours interface {
	Address(name string) (addr netip.Addr, found bool)
	// Missing explains that there is no such neighbour, or is "" if none can have been meant.
	Missing(name string) string
}

// AddNeighbours has the name server of an attachment from Attach answer for n, whose names come
// before the policy's.
func (a *Attachment) AddNeighbours(n Neighbours) { a.names.neighbours.Store(&n) }

// serveDNS is the sandbox's name server. It answers from the policy alone.
func (n *names) serveDNS(conn net.PacketConn) {
	dnsreply.Serve(conn, func(port uint16, query []byte) []byte { return n.answer(Source{UDPPort: port}, query) })
}

// serveDNSStream is serveDNS for one TCP connection, on which each message follows its
// length (RFC 7766).
func (n *names) serveDNSStream(c *client) {
	defer c.Close()
	query := make([]byte, dnsreply.MaxQuery)
	for {
		_ = c.SetDeadline(time.Now().Add(headerTimeout))
		var size uint16
		if err := binary.Read(c, binary.BigEndian, &size); err != nil || size > dnsreply.MaxQuery {
			return
		}
		if _, err := io.ReadFull(c, query[:size]); err != nil {
			return
		}
		reply := n.answer(c.source(), query[:size])
		if reply == nil {
			return
		}
		if _, err := c.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...)); err != nil {
			return
		}
	}
}

// answer returns the reply to a query, or nil if it should get none.
func (n *names) answer(from Source, query []byte) []byte {
	return dnsreply.To(query, func(q dnsmessage.Question) ([]dnsmessage.Resource, dnsmessage.RCode) { return n.lookup(from, q) })
}

func (n *names) lookup(from Source, q dnsmessage.Question) ([]dnsmessage.Resource, dnsmessage.RCode) {
	var r *refusal
	name, err := rules.Name(q.Name.String())
	neighbours := n.neighbours.Load()
	if neighbours != nil {
		if addr, found := (*neighbours).Address(name); found {
			return dnsreply.Address(q, addr, 0), dnsmessage.RCodeSuccess
		}
	}
	switch {
	case err != nil:
		r = badName(q.Name.String(), 0, err)
	case name != egress.HostName:
		_, r = n.a.rules().ports(name)
	}
	if told := n.worthTelling(name, q.Type, r); told != nil {
		if neighbours != nil && told.unlisted {
			if why := (*neighbours).Missing(name); why != "" {
				told = &refusal{target: told.target, why: why}
			}
		}
		n.a.refuse(from, told)
	}
	if r != nil || q.Type == dnsmessage.TypePTR && strings.HasSuffix(name, ".arpa") {
		return nil, dnsmessage.RCodeNameError
	}
	if q.Type != dnsmessage.TypeA {
		return nil, dnsmessage.RCodeSuccess
	}
	addr, err := n.address(name)
	if err != nil {
		n.a.failed(from, target{name: name}, err)
		return nil, dnsmessage.RCodeServerFailure
	}
	return dnsreply.Address(q, addr, dnsTTL), dnsmessage.RCodeSuccess
}
