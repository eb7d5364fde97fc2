package gateway

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
)

const (
	dnsTTL   = 60
	maxQuery = 1232 // bytes; one question needs far fewer
)

// serveDNS is the sandbox's name server. It answers from the policy alone and
// forwards no query, so a command cannot send data out in the names that it looks
// up.
func (n *names) serveDNS(conn net.PacketConn) {
	query := make([]byte, maxQuery)
	for {
		size, from, err := conn.ReadFrom(query)
		if errors.Is(err, net.ErrClosed) || n.a.ctx.Err() != nil {
			return
		} else if err != nil {
			continue
		}
		reply := n.answer(Source{UDPPort: from.(*net.UDPAddr).AddrPort().Port()}, query[:size])
		if reply != nil {
			_, _ = conn.WriteTo(reply, from) // the client will ask again
		}
	}
}

// serveDNSStream is serveDNS for one TCP connection, on which each message follows its
// length (RFC 7766).
func (n *names) serveDNSStream(c *client) {
	defer c.Close()
	query := make([]byte, maxQuery)
	for {
		_ = c.SetDeadline(time.Now().Add(headerTimeout))
		var size uint16
		if err := binary.Read(c, binary.BigEndian, &size); err != nil || size > maxQuery {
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
	var p dnsmessage.Parser
	head, err := p.Start(query)
	if err != nil || head.Response {
		return nil
	}
	reply := dnsmessage.Message{Header: dnsmessage.Header{
		ID: head.ID, OpCode: head.OpCode, Response: true, Authoritative: true,
		RecursionDesired: head.RecursionDesired, RecursionAvailable: true,
	}}
	q, err := p.Question()
	switch {
	case err != nil:
		reply.RCode = dnsmessage.RCodeFormatError
	case head.OpCode != 0 || q.Class != dnsmessage.ClassINET:
		reply.Questions, reply.RCode = []dnsmessage.Question{q}, dnsmessage.RCodeNotImplemented
	default:
		reply.Questions = []dnsmessage.Question{q}
		reply.Answers, reply.RCode = n.lookup(from, q)
	}
	packed, err := reply.Pack()
	if err != nil {
		return nil
	}
	return packed
}

func (n *names) lookup(from Source, q dnsmessage.Question) ([]dnsmessage.Resource, dnsmessage.RCode) {
	var r *refusal
	name, err := rules.Name(q.Name.String())
	switch {
	case err != nil:
		r = badName(q.Name.String(), 0, err)
	case name != egress.HostName:
		_, r = n.a.rules().ports(name)
	}
	if told := n.worthTelling(name, q.Type, r); told != nil {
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
	return []dnsmessage.Resource{{
		Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: dnsTTL},
		Body:   &dnsmessage.AResource{A: addr.As4()},
	}}, dnsmessage.RCodeSuccess
}
