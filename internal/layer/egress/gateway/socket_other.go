//go:build !linux

package gateway

import (
	"context"
	"net"
	"net/netip"

	"github.com/sandbox/sandbox/internal/fault"
)

func listenUDP(context.Context, SocketFunc, netip.AddrPort) (net.PacketConn, error) {
	return nil, fault.ErrUnsupported
}

func listenTCP(context.Context, SocketFunc, netip.AddrPort) (net.Listener, error) {
	return nil, fault.ErrUnsupported
}

type portWatcher struct{}

func newPortWatcher(context.Context, SocketFunc, func(netip.AddrPort)) (*portWatcher, error) {
	return nil, fault.ErrUnsupported
}

func (*portWatcher) run()         {}
func (*portWatcher) sync()        {}
func (*portWatcher) Close() error { return nil }
