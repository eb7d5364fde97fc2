// Package dnsreply is the wire side of a name server that knows all its answers itself. It
// forwards no query, so a command cannot send data out in the names that it looks up.
package dnsreply

import (
	"errors"
	"net"
	"net/netip"

	"golang.org/x/net/dns/dnsmessage"
)

// MaxQuery is the size of the largest query that is read. One question needs far fewer bytes.
const MaxQuery = 1232

// Lookup answers one question.
type Lookup func(dnsmessage.Question) ([]dnsmessage.Resource, dnsmessage.RCode)

// Serve replies to the queries on a UDP socket until that is closed. answer gets the client's
// port, and may return nil for no reply.
func Serve(conn net.PacketConn, answer func(port uint16, query []byte) []byte) {
	query := make([]byte, MaxQuery)
	for {
		size, from, err := conn.ReadFrom(query)
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			continue
		}
		if reply := answer(from.(*net.UDPAddr).AddrPort().Port(), query[:size]); reply != nil {
			_, _ = conn.WriteTo(reply, from) // the client will ask again
		}
	}
}

// To returns the reply to a query, or nil if it should get none.
func To(query []byte, lookup Lookup) []byte {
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
		reply.Answers, reply.RCode = lookup(q)
	}
	packed, err := reply.Pack()
	if err != nil {
		return nil
	}
	return packed
}

// Address answers a question about a name that has one IPv4 address and no other record. The
// answer holds for ttl seconds.
func Address(q dnsmessage.Question, addr netip.Addr, ttl uint32) []dnsmessage.Resource {
	if q.Type != dnsmessage.TypeA {
		return nil
	}
	return []dnsmessage.Resource{{
		Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: ttl},
		Body:   &dnsmessage.AResource{A: addr.As4()},
	}}
}
