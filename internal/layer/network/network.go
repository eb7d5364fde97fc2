package network

import (
	"net/netip"
	"slices"
	"sync"
)

// Network is one private network. The zero value is ready.
type Network struct {
	mu    sync.Mutex
	names map[string]*name
}

// Membership is a policy's place on one network.
type Membership struct {
	Network *Network
	Name    string   // in lower case
	Ports   []uint16 // those that it offers
}

// name is what a network knows of one name.
type name struct {
	// addr is reserved while any policy has the name. A server that starts, or starts again,
	// takes it, so a client may look it up beforehand and keep it.
	addr     netip.Addr
	policies []*Membership
	seats    []*seat // the oldest first
}

// seat is a session's place on one network.
type seat struct {
	*Membership
	addr netip.Addr
	// group tells the links of this network from those of the session's other ones.
	group uint32
	plug  *Plug // nil while the session has no sandbox; under Network.mu
}

// Enrolment holds a policy's names on its networks. A nil Enrolment stands for no network,
// and all of its methods work.
type Enrolment struct{ memberships []*Membership }

// Enrol makes the names known.
func Enrol(memberships []Membership) (*Enrolment, error) {
	if len(memberships) == 0 {
		return nil, nil
	}
	e := new(Enrolment)
	for _, m := range memberships {
		if err := m.Network.enrol(&m); err != nil {
			e.Close()
			return nil, err
		}
		e.memberships = append(e.memberships, &m)
	}
	return e, nil
}

func (n *Network) enrol(m *Membership) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.names == nil {
		n.names = map[string]*name{}
	}
	if n.names[m.Name] == nil {
		addr, err := addresses.take()
		if err != nil {
			return err
		}
		n.names[m.Name] = &name{addr: addr}
	}
	entry := n.names[m.Name]
	entry.policies = append(entry.policies, m)
	return nil
}

// Close gives up the names. Every Member has to be closed first.
func (e *Enrolment) Close() {
	if e == nil {
		return
	}
	for _, m := range e.memberships {
		n := m.Network
		n.mu.Lock()
		entry := n.names[m.Name]
		if entry.policies = without(entry.policies, m); len(entry.policies) == 0 {
			delete(n.names, m.Name)
			addresses.free(entry.addr)
		}
		n.mu.Unlock()
	}
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}

// Member is one session on its policy's networks. A nil Member stands for no network, and all
// of its methods work.
type Member struct{ seats []*seat }

// Open gives a session its addresses.
func (e *Enrolment) Open() (*Member, error) {
	if e == nil {
		return nil, nil
	}
	member := new(Member)
	for i, m := range e.memberships {
		s := &seat{Membership: m, group: uint32(i + 1)}
		if err := s.take(); err != nil {
			member.Close()
			return nil, err
		}
		member.seats = append(member.seats, s)
	}
	return member, nil
}

func (s *seat) take() (err error) {
	s.Network.mu.Lock()
	defer s.Network.mu.Unlock()
	entry := s.Network.names[s.Name]
	// A client gets a new address, so that the last bytes of the one before it still arrive.
	if len(entry.seats) == 0 && len(s.Ports) > 0 {
		s.addr = entry.addr
	} else if s.addr, err = addresses.take(); err != nil {
		return err
	}
	entry.seats = append(entry.seats, s)
	return nil
}

// Close passes each of the session's names on to the next session that has it.
func (m *Member) Close() {
	if m == nil {
		return
	}
	for _, s := range m.seats {
		s.Network.mu.Lock()
		entry := s.Network.names[s.Name]
		entry.seats = without(entry.seats, s)
		if s.addr != entry.addr {
			addresses.free(s.addr)
		}
		s.Network.mu.Unlock()
	}
}
