package gateway

import (
	"errors"
	"net"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/rules"
)

const (
	dnsTTL    = 60
	typeHTTPS = 65
)

// serveDNS is the sandbox's name server. It answers from the policy alone and
// forwards no query, so a command cannot send data out in the names that it looks
// up.
func (n *names) serveDNS(conn net.PacketConn) {
	query := make([]byte, 1232)
	for {
		size, from, err := conn.ReadFrom(query)
		if errors.Is(err, net.ErrClosed) || n.a.ctx.Err() != nil {
			return
		} else if err != nil {
			continue
		}
		reply := n.answer(query[:size])
		if reply != nil {
			_, _ = conn.WriteTo(reply, from) // the client will ask again
		}
	}
}

// answer returns the reply to a query, or nil if it should get none.
func (n *names) answer(query []byte) []byte {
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
		reply.Answers, reply.RCode = n.lookup(q)
	}
	packed, err := reply.Pack()
	if err != nil {
		return nil
	}
	return packed
}

func (n *names) lookup(q dnsmessage.Question) ([]dnsmessage.Resource, dnsmessage.RCode) {
	var ports []uint16
	var r *refusal
	name, err := rules.Name(q.Name.String())
	switch {
	case err != nil:
		r = badName(q.Name.String(), 0, err)
	case strings.HasSuffix(name, ".arpa") && q.Type == dnsmessage.TypePTR:
		// Servers and ssh make reverse lookups by themselves, and work without an
		// answer, so these are not reported.
		return nil, dnsmessage.RCodeNameError
	case name != egress.HostName:
		ports, r = n.a.g.ports(name)
	}
	if r != nil {
		// Clients send these two types along with a query for A. Report the name
		// only once.
		if q.Type != dnsmessage.TypeAAAA && q.Type != typeHTTPS {
			n.a.refuse(r)
		}
		return nil, dnsmessage.RCodeNameError
	}
	if q.Type != dnsmessage.TypeA {
		return nil, dnsmessage.RCodeSuccess
	}
	addr, err := n.address(name, ports)
	if err != nil {
		n.a.failed(target{name: name}, err)
		return nil, dnsmessage.RCodeServerFailure
	}
	return []dnsmessage.Resource{{
		Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: dnsTTL},
		Body:   &dnsmessage.AResource{A: addr.As4()},
	}}, dnsmessage.RCodeSuccess
}
