package network

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/netns"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// plugged joins networks with a namespace that has no commands.
func plugged(t *testing.T, memberships ...Membership) *Plug {
	helper, err := client.Start(t.Context(), client.Config{Namespaces: unix.CLONE_NEWUSER | unix.CLONE_NEWNET, Map: ids.For(0, 0, false)})
	if errors.Is(err, client.ErrUserNamespace) {
		testenv.Lacks(t, "namespaces", err.Error())
	}
	must(t, err)
	t.Cleanup(func() { helper.Close() })
	c, err := netns.OpenNetlink(t.Context(), helper.Socket, unix.NETLINK_ROUTE)
	must(t, err)
	defer c.Close()
	must(t, c.Do(netns.Request(unix.RTM_SETLINK, 0, deviceHeader(loopbackIndex, unix.IFF_UP))))
	enrolment, err := Enrol(memberships)
	must(t, err)
	t.Cleanup(enrolment.Close)
	member, err := enrolment.Open()
	must(t, err)
	t.Cleanup(member.Close)
	p, err := member.Plug(t.Context(), Sandbox{Sockets: helper.Socket, Deny: func(spec.Denial, uint16) {}})
	must(t, err)
	t.Cleanup(p.Close)
	return p
}

func (p *Plug) dropRules(t *testing.T) {
	c, err := netns.OpenNetlink(t.Context(), p.Sockets, unix.NETLINK_NETFILTER)
	must(t, err)
	defer c.Close()
	must(t, commit(c, message(unix.NFT_MSG_DELTABLE, netns.Text(unix.NFTA_TABLE_NAME, table))))
}

// send puts a datagram on the sandbox's only link, whatever its routes and addresses are.
func (p *Plug) send(t *testing.T, text string, from netip.Addr, to netip.AddrPort) {
	f, err := p.Sockets(t.Context(), unix.AF_INET, unix.SOCK_DGRAM, 0)
	must(t, err)
	defer f.Close()
	must(t, netns.Control(f, func(fd int) error {
		return errors.Join(unix.BindToDevice(fd, "eth0"), unix.SetsockoptInt(fd, unix.SOL_IP, unix.IP_TRANSPARENT, 1),
			netns.Bind(fd, netip.AddrPortFrom(from, 0)),
			unix.Sendto(fd, []byte(text), 0, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}))
	}))
}

// With WithDockerCompat a command has CAP_NET_RAW, so only the receiver's rules can bind it.
func TestRulesHoldAgainstAPeerThatIgnoresItsRoutes(t *testing.T) {
	a, b := new(Network), new(Network)
	server := plugged(t, Membership{a, "front", []uint16{8000}}, Membership{b, "back", []uint16{8000}})
	peer, honest := plugged(t, Membership{a, "peer", nil}), plugged(t, Membership{a, "honest", nil})
	peer.dropRules(t)
	// The host's setting is inherited, and could do the rules' job.
	const rpFilter = 8
	for _, index := range []uint32{firstIndex + 2*links.Load() - 1, firstIndex + 2*links.Load() + 1} {
		must(t, server.route.Do(netns.Request(unix.RTM_SETLINK, 0, deviceHeader(index, 0),
			netns.Nest(unix.IFLA_AF_SPEC, netns.Nest(unix.AF_INET, netns.Nest(unix.IFLA_INET_CONF, netns.Attribute(rpFilter, netns.Number(2))))))))
	}
	conn, err := netns.ListenUDP(t.Context(), server.Sockets, netip.AddrPortFrom(netip.IPv4Unspecified(), 8000))
	must(t, err)
	defer conn.Close()

	own := peer.member.seats[0].addr
	at := func(addr netip.Addr) netip.AddrPort { return netip.AddrPortFrom(addr, 8000) }
	front, back := at(server.member.seats[0].addr), at(server.member.seats[1].addr)
	arrivals := func() []string {
		peer.send(t, "another network", own, back)
		peer.send(t, "another's address", honest.member.seats[0].addr, front)
		peer.send(t, "broadcast", own, at(netip.AddrFrom4([4]byte{224, 0, 0, 1})))
		peer.send(t, "last", own, front)
		return receive(t, conn)
	}
	if got := arrivals(); len(got) > 0 {
		t.Errorf("the rules let in %q", got)
	}
	server.dropRules(t)
	if got := arrivals(); !slices.Equal(got, []string{"another network", "another's address", "broadcast"}) {
		t.Errorf("without the rules, only %q arrived", got)
	}
}

// receive returns the datagrams before the one that says "last".
func receive(t *testing.T, conn net.PacketConn) (texts []string) {
	_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
	for buf := make([]byte, 100); ; {
		n, _, err := conn.ReadFrom(buf)
		must(t, err)
		if string(buf[:n]) == "last" {
			return texts
		}
		texts = append(texts, string(buf[:n]))
	}
}

func TestAddressesAreGivenBack(t *testing.T) {
	before := len(addresses.taken)
	enrolment, err := Enrol([]Membership{{new(Network), "db", []uint16{1}}, {new(Network), "app", nil}})
	must(t, err)
	first, errFirst := enrolment.Open()
	second, errSecond := enrolment.Open()
	must(t, errors.Join(errFirst, errSecond))
	if held := len(addresses.taken) - before; held != 5 {
		t.Errorf("two names and three further seats hold %d addresses", held)
	}
	first.Close()
	second.Close()
	enrolment.Close()
	if held := len(addresses.taken) - before; held != 0 {
		t.Errorf("%d addresses are still taken", held)
	}
}
