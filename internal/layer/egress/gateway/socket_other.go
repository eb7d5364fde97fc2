//go:build !linux

package gateway

import (
	"context"
	"net"
	"net/netip"

	"github.com/sandbox/sandbox/internal/spec"
)

func listenUDP(context.Context, SocketFunc, netip.AddrPort) (net.PacketConn, error) {
	return nil, spec.ErrUnsupported
}

func listenTCP(context.Context, SocketFunc, netip.AddrPort) (net.Listener, error) {
	return nil, spec.ErrUnsupported
}

type portWatcher struct{}

func newPortWatcher(context.Context, SocketFunc, func(netip.AddrPort)) (*portWatcher, error) {
	return nil, spec.ErrUnsupported
}

func (*portWatcher) Run()         {}
func (*portWatcher) Sync()        {}
func (*portWatcher) Close() error { return nil }

func holdResets(context.Context, SocketFunc) error { return spec.ErrUnsupported }

func marked(sockets SocketFunc) SocketFunc { return sockets }
