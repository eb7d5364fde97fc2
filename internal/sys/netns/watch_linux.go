package netns

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Segment selects TCP segments by their flags.
type Segment byte

const (
	// Attempt is the first segment of a connection: SYN without ACK.
	Attempt Segment = 0x02
	// Refusal is the answer from a closed port: RST with ACK. An aborted connection ends so too.
	Refusal Segment = 0x14

	synRstAck   = 0x16
	headersSize = 60 + 20 // the longest IP header, and TCP's
)

// Watcher reports one kind of the TCP segments that arrive in a namespace. It is a raw
// socket (raw(7)), which gets a copy of each, with a filter that keeps only that kind.
type Watcher struct {
	net.PacketConn
	raw  syscall.RawConn
	kind Segment
	saw  func(from, to netip.AddrPort)
	mu   sync.Mutex // held from reading a packet to reporting it
}

// Watch returns a Watcher that calls saw from Run and Sync.
func Watch(ctx context.Context, sockets SocketFunc, kind Segment, saw func(from, to netip.AddrPort)) (*Watcher, error) {
	f, err := sockets(ctx, unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_TCP)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	filter := []unix.SockFilter{
		{Code: unix.BPF_LDX | unix.BPF_B | unix.BPF_MSH},       // the IP header's length
		{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_IND, K: 13}, // TCP's flags
		{Code: unix.BPF_ALU | unix.BPF_AND, K: synRstAck},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: uint32(kind), Jf: 1},
		{Code: unix.BPF_RET, K: headersSize},
		{Code: unix.BPF_RET},
	}
	if err := Control(f, func(fd int) error {
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]})
	}); err != nil {
		return nil, err
	}
	conn, err := net.FilePacketConn(f)
	if err != nil {
		return nil, err
	}
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &Watcher{PacketConn: conn, raw: raw, kind: kind, saw: saw}, nil
}

// Run reports segments until Close.
func (w *Watcher) Run() {
	for {
		// The callback returns after each batch, so that Close can proceed during a
		// flood.
		if err := w.raw.Read(func(fd uintptr) bool { return !w.drain(fd) }); err != nil {
			return
		}
	}
}

// Sync returns once the segments that have arrived so far have been reported.
func (w *Watcher) Sync() { _ = w.raw.Control(func(fd uintptr) { w.drain(fd) }) }

// drain reports the packets that are waiting, up to as many as the socket's buffer
// can hold. It returns true if it has emptied the socket.
func (w *Watcher) drain(fd uintptr) (empty bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var packet [headersSize]byte
	end := func(addr, port []byte) netip.AddrPort {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(addr)), binary.BigEndian.Uint16(port))
	}
	for range 512 {
		n, err := unix.Read(int(fd), packet[:])
		if err != nil {
			return !errors.Is(err, unix.EINTR)
		}
		// Check the flags again, for packets that arrived before the filter was
		// attached.
		if tcp := packet[packet[0]&15*4:]; n >= int(packet[0]&15)*4+14 && Segment(tcp[13]&synRstAck) == w.kind {
			w.saw(end(packet[12:], tcp), end(packet[16:], tcp[2:]))
		}
	}
	return false
}
