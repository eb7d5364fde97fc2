package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/policy"
)

// publication is one value of --publish.
type publication struct {
	host netip.AddrPort // port 0 stands for any that is free
	port uint16
}

// parsePublication reads [[ADDR:]HOSTPORT:]PORT.
func parsePublication(text string) (publication, error) {
	s := strings.TrimSuffix(strings.TrimSpace(text), "/tcp")
	host, portText := s, s
	if i := strings.LastIndexByte(s, ':'); i >= 0 {
		host, portText = s[:i], s[i+1:]
	}
	if host = strings.TrimPrefix(host, "localhost:"); !strings.Contains(host, ":") {
		host = "127.0.0.1:" + host
	}
	at, errHost := netip.ParseAddrPort(host)
	port, errPort := strconv.ParseUint(portText, 10, 16)
	if errHost != nil || errPort != nil || port == 0 {
		return publication{}, fmt.Errorf("%.100q is not a TCP port, as in 3000, 8080:3000 or 0.0.0.0:8080:3000", text)
	}
	return publication{at, uint16(port)}, nil
}

// publisher serves the ports of --publish.
type publisher struct {
	ports    []listening
	forwards sync.WaitGroup
}

type listening struct {
	net.Listener
	port uint16 // inside
}

// takePorts listens on the host's ports, so that a busy one fails before anything runs.
func (f *sandboxFlags) takePorts(sb *sandbox.Sandbox, p *policy.Policy) error {
	report := sb.Report()
	ownNetwork := report.Layer(sandbox.MicroVM).Enforced || report.Layer(sandbox.Namespaces).Enforced && !p.Network.Host
	seen := map[publication]bool{}
	for _, text := range p.Network.Publish {
		pub, err := parsePublication(text)
		if err == nil && !seen[pub] {
			seen[pub] = true
			err = f.takePort(pub, ownNetwork)
		}
		if err != nil {
			return fmt.Errorf("--publish: %w", err)
		}
	}
	return nil
}

func (f *sandboxFlags) takePort(pub publication, ownNetwork bool) error {
	network := "tcp6"
	if pub.host.Addr().Is4() {
		network = "tcp4" // or 0.0.0.0 would stand for every IPv6 address too
	}
	l, err := net.ListenTCP(network, net.TCPAddrFromAddrPort(pub.host))
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err
	}
	if err != nil {
		return fmt.Errorf("cannot listen on %s: %w; choose another port with -p HOSTPORT:%d, or any free one with -p 0:%[3]d", pub.host, err, pub.port)
	}
	if !ownNetwork && pub.host.Port() == pub.port {
		// The port is free, and the command's server needs it for itself.
		_ = l.Close()
		if !pub.host.Addr().IsLoopback() {
			return fmt.Errorf("the sandbox has no network namespace, so its server needs port %d itself; publish it under another number", pub.port)
		}
		f.warn("port %d is not forwarded: the sandbox has no network namespace, so its ports are the host's already", pub.port)
		return nil
	}
	if pub.host.Port() == 0 {
		say("port %d is published at %s", pub.port, l.Addr()) // even with --quiet, since nothing else tells
	}
	f.published.ports = append(f.published.ports, listening{l, pub.port})
	return nil
}

// publish forwards the ports until the session closes.
func (f *sandboxFlags) publish(session *sandbox.Session) {
	for _, l := range f.published.ports {
		f.published.forwards.Go(func() {
			err := session.Forward(context.Background(), l.Listener, strconv.Itoa(int(l.port)))
			if !errors.Is(err, sandbox.ErrClosed) {
				say("port %d is no longer published: %s", l.port, message(err))
			}
		})
	}
}

// close lets clients take a server's last bytes. The session has to be closed.
func (p *publisher) close() {
	p.forwards.Wait()
	for _, l := range p.ports {
		_ = l.Close()
	}
}
