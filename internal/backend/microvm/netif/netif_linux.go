package netif

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const linkBits = 30

// SetUpHost creates the TAP device in the calling thread's network namespace, for
// the user id to open, and returns its interface index. It makes the addresses in
// local belong to that namespace, and adds no route beyond it.
func SetUpHost(id int, local netip.Prefix) (index int, err error) {
	if err := makeTAP(id); err != nil {
		return 0, fmt.Errorf("make the TAP device: %w", err)
	}
	err = configure(func(c *control) {
		c.up("lo")
		// Every address of a loopback device's prefix is local.
		c.address("lo:gateway", local.Addr().Next().As4(), local.Bits())
		c.hardware(Host)
		c.join(Host, Guest)
		index = int(c.request("find", Host.Name, unix.SIOCGIFINDEX, nil).Uint32())
	})
	return index, err
}

// SkipReversePath turns rp_filter off for the TAP device, in the calling thread's network
// namespace. It would drop the guest's packets where a routing rule holds back the answers. The
// device's eBPF filter checks the source address in any case.
func SkipReversePath() error {
	for _, device := range []string{"all", Host.Name} {
		name := "/proc/sys/net/ipv4/conf/" + device + "/rp_filter"
		if now, _ := os.ReadFile(name); string(now) == "0\n" {
			continue
		}
		if err := os.WriteFile(name, []byte("0"), 0); err != nil {
			return err
		}
	}
	return nil
}

// SetUpGuest brings loopback up. If link is set, it also routes all other traffic
// to the host.
func SetUpGuest(link bool) error {
	return configure(func(c *control) {
		c.up("lo")
		if link {
			c.join(Guest, Host)
			c.defaultRoute(Host.IP)
		}
	})
}

func makeTAP(id int) error {
	// os.Open would register the descriptor with the runtime's poller, which fails
	// before TUNSETIFF.
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: "/dev/net/tun", Err: err}
	}
	defer unix.Close(fd)
	req, _ := unix.NewIfreq(Host.Name)
	req.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, req); err != nil {
		return err
	}
	return errors.Join(unix.IoctlSetInt(fd, unix.TUNSETOWNER, id), unix.IoctlSetInt(fd, unix.TUNSETPERSIST, 1))
}

// control makes ioctl requests on a socket. After the first failure it skips the
// rest.
type control struct {
	fd  int
	err error
}

func configure(steps func(*control)) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	c := &control{fd: fd}
	steps(c)
	return c.err
}

func ioctl[T any](c *control, what string, request uintptr, arg *T) {
	if c.err != nil {
		return
	}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(c.fd), request, uintptr(unsafe.Pointer(arg)))
	if errno != 0 {
		c.err = fmt.Errorf("%s: %w", what, errno)
	}
}

func (c *control) request(verb, name string, request uintptr, fill func(*unix.Ifreq)) *unix.Ifreq {
	req, _ := unix.NewIfreq(name) // the names are short enough
	if fill != nil {
		fill(req)
	}
	if c.err == nil {
		if err := unix.IoctlIfreq(c.fd, uint(request), req); err != nil {
			c.err = fmt.Errorf("%s %s: %w", verb, name, err)
		}
	}
	return req
}

func (c *control) up(name string) {
	flags := c.request("find", name, unix.SIOCGIFFLAGS, nil).Uint16()
	c.request("bring up", name, unix.SIOCSIFFLAGS, func(r *unix.Ifreq) { r.SetUint16(flags | unix.IFF_UP) })
}

func (c *control) address(name string, ip [4]byte, bits int) {
	c.request("give an address to", name, unix.SIOCSIFADDR, func(r *unix.Ifreq) { _ = r.SetInet4Addr(ip[:]) })
	c.request("give a mask to", name, unix.SIOCSIFNETMASK, func(r *unix.Ifreq) { _ = r.SetInet4Addr(net.CIDRMask(bits, 32)) })
}

// ethernet is a struct sockaddr that holds a hardware address.
type ethernet struct {
	family uint16
	mac    [6]byte
	_      [8]byte
}

func inet(ip [4]byte) unix.RawSockaddrInet4 {
	return unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: ip}
}

func deviceName(name string) (fixed [unix.IFNAMSIZ]byte) {
	copy(fixed[:], name)
	return fixed
}

func (c *control) hardware(e End) {
	ioctl(c, "set the hardware address", unix.SIOCSIFHWADDR, &struct {
		name    [unix.IFNAMSIZ]byte
		address ethernet
		_       [8]byte
	}{name: deviceName(e.Name), address: ethernet{family: unix.ARPHRD_ETHER, mac: e.MAC}})
}

// join brings one end up, with a permanent ARP entry for its peer and without IPv6.
// The kernel then sends nothing by itself, so every frame that the TAP filter drops
// was sent by a program in the guest.
func (c *control) join(own, peer End) {
	err := os.WriteFile("/proc/sys/net/ipv6/conf/"+own.Name+"/disable_ipv6", []byte("1"), 0)
	// The error matters only in the guest. The host's /proc/sys may be read-only,
	// and its frames are not filtered.
	if own == Guest && c.err == nil && !errors.Is(err, fs.ErrNotExist) {
		c.err = err
	}
	c.address(own.Name, own.IP, linkBits)
	c.up(own.Name)
	const complete, permanent = 0x02, 0x04
	ioctl(c, "add the neighbour", unix.SIOCSARP, &struct {
		ip     unix.RawSockaddrInet4
		mac    ethernet
		flags  int32
		_      unix.RawSockaddrInet4
		device [unix.IFNAMSIZ]byte
	}{ip: inet(peer.IP), mac: ethernet{family: unix.ARPHRD_ETHER, mac: peer.MAC}, flags: complete | permanent, device: deviceName(own.Name)})
}

func (c *control) defaultRoute(via [4]byte) {
	var anywhere [4]byte
	ioctl(c, "add the default route", unix.SIOCADDRT, &struct { // struct rtentry
		_                     uintptr
		target, gateway, mask unix.RawSockaddrInet4
		flags                 uint16
		_                     [8]uintptr
	}{target: inet(anywhere), gateway: inet(via), mask: inet(anywhere), flags: unix.RTF_UP | unix.RTF_GATEWAY})
}
