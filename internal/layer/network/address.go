package network

import (
	"errors"
	"net/netip"
	"sync"
)

// Range holds every member's address. A sandbox has no route to the host's networks, so
// it does not matter whether the host uses the range too.
var Range = netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 208, 0, 0}), 12)

// addresses serves all networks, so that they differ for a sandbox that is on several.
var addresses pool

type pool struct {
	mu    sync.Mutex
	last  netip.Addr
	taken map[netip.Addr]bool
}

// take returns a free address. It cycles through all of Range, so that an address which a
// client has cached stays unused for a long time.
func (p *pool) take() (netip.Addr, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.taken == nil {
		p.taken = map[netip.Addr]bool{}
	}
	for range 1 << (32 - Range.Bits()) {
		if p.last = p.last.Next(); !Range.Contains(p.last) {
			p.last = Range.Addr()
		}
		// Some programs take an address that ends in 0 or 255 for a whole network's.
		if end := p.last.As4()[3]; end != 0 && end != 255 && !p.taken[p.last] {
			p.taken[p.last] = true
			return p.last, nil
		}
	}
	return netip.Addr{}, errors.New("private networks: every address is in use; close the sandboxes that have finished")
}

func (p *pool) free(addr netip.Addr) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.taken, addr)
}
