package dnsreply

import (
	"net/netip"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// A reply is well formed, fits any client's buffer, repeats the query's id and question, and
// never draws a reply itself.
func FuzzTo(f *testing.F) {
	for _, kind := range []dnsmessage.Type{dnsmessage.TypeA, dnsmessage.TypeAAAA} {
		q := dnsmessage.Question{Name: dnsmessage.MustNewName("db.test."), Type: kind, Class: dnsmessage.ClassINET}
		query, _ := (&dnsmessage.Message{Header: dnsmessage.Header{ID: 7}, Questions: []dnsmessage.Question{q}}).Pack()
		f.Add(query)
		f.Add(query[:14])
	}
	lookup := func(q dnsmessage.Question) ([]dnsmessage.Resource, dnsmessage.RCode) {
		return Address(q, netip.AddrFrom4([4]byte{192, 0, 2, 1}), 0), dnsmessage.RCodeSuccess
	}
	f.Fuzz(func(t *testing.T, query []byte) {
		reply := To(query, lookup)
		if reply == nil {
			return
		}
		var p dnsmessage.Parser
		head, _ := p.Start(query)
		var m dnsmessage.Message
		if err := m.Unpack(reply); err != nil || m.ID != head.ID || len(reply) > 512 || To(reply, lookup) != nil {
			t.Fatalf("the reply is %q, %v", reply, err)
		}
		if q, err := p.Question(); err == nil && (len(m.Questions) != 1 || m.Questions[0] != q) || err != nil && len(m.Answers) > 0 {
			t.Errorf("the reply is %#v", &m)
		}
	})
}
