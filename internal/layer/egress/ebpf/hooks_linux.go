package ebpf

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
)

// Hooks restrict TCP and UDP sockets to approved endpoints, of which there are none
// at first. They apply to each socket that was created in the cgroup, whichever
// process holds it later.
type Hooks struct {
	objects hooksObjects
	links   []link.Link

	mu        sync.Mutex
	approvals map[endpoint]int
}

// endpoint is struct endpoint of hooks.c.
type endpoint [20]byte

func endpointOf(addr netip.AddrPort) (e endpoint) {
	*(*[16]byte)(e[:]) = addr.Addr().As16()
	binary.BigEndian.PutUint16(e[16:], addr.Port())
	return e
}

// HookCgroup attaches hooks to the cgroup v2 directory dir.
func HookCgroup(dir string) (*Hooks, error) {
	h := &Hooks{approvals: map[endpoint]int{}}
	if err := loadHooksObjects(&h.objects, nil); err != nil {
		return nil, fmt.Errorf("load the socket hooks: %w", err)
	}
	for kind, program := range map[ebpf.AttachType]*ebpf.Program{
		ebpf.AttachCGroupInet4Connect: h.objects.Connect4,
		ebpf.AttachCGroupInet6Connect: h.objects.Connect6,
		ebpf.AttachCGroupUDP4Sendmsg:  h.objects.Sendmsg4,
		ebpf.AttachCGroupUDP6Sendmsg:  h.objects.Sendmsg6,
	} {
		l, err := link.AttachCgroup(link.CgroupOptions{Path: dir, Attach: kind, Program: program})
		if err != nil {
			h.Close()
			return nil, fmt.Errorf("attach the socket hooks: %w", err)
		}
		h.links = append(h.links, l)
	}
	return h, nil
}

// Approve lets sockets connect and send to addr until revoke is called. An address
// that was approved several times stays so until each approval is revoked. Revoking
// does not end a connection that is already made.
func (h *Hooks) Approve(addr netip.AddrPort) (revoke func(), err error) {
	key := endpointOf(addr)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.approvals[key] == 0 {
		if err := h.objects.Approved.Put(key, uint8(1)); err != nil {
			return nil, err
		}
	}
	h.approvals[key]++
	return sync.OnceFunc(func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.approvals[key]--
		if h.approvals[key] == 0 {
			delete(h.approvals, key)
			_ = h.objects.Approved.Delete(key) // fails only after Close
		}
	}), nil
}

// Drops counts the calls that were refused.
func (h *Hooks) Drops() (uint64, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return readDrops(h.objects.Drops)
}

// Close detaches the hooks, so end the cgroup's processes first.
func (h *Hooks) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	var errs []error
	for _, l := range h.links {
		errs = append(errs, l.Close())
	}
	h.links = nil
	return errors.Join(append(errs, h.objects.Close())...)
}
