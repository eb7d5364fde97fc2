package ebpf

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

var guest = Guest{MAC: net.HardwareAddr{6, 0, 0, 0, 0, 2}, IP: netip.MustParseAddr("10.200.0.2")}

func needHooks(t *testing.T) {
	t.Helper()
	testenv.Root(t)
	if err := Probe(); err != nil {
		testenv.Lacks(t, "ebpf", err.Error())
	}
}

func ethernet(kind uint16, payload []byte) []byte {
	return slices.Concat([]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, guest.MAC, binary.BigEndian.AppendUint16(nil, kind), payload)
}

func arp() []byte {
	return ethernet(unix.ETH_P_ARP, slices.Concat([]byte{0, 1, 8, 0, 6, 4, 0, 1}, guest.MAC, guest.IP.AsSlice(), make([]byte, 6), []byte{10, 200, 0, 1}))
}

func ipv4(protocol byte, to string) []byte {
	dst := netip.MustParseAddrPort(to)
	return ethernet(unix.ETH_P_IP, slices.Concat(
		[]byte{0x45, 0, 0, 40, 0, 0, 0x40, 0, 64, protocol, 0, 0}, guest.IP.AsSlice(), dst.Addr().AsSlice(),
		binary.BigEndian.AppendUint16([]byte{0x80, 0}, dst.Port()), make([]byte, 16)))
}

func patched(frame []byte, at int, with ...byte) []byte {
	frame = slices.Clone(frame)
	copy(frame[at:], with)
	return frame
}

type frameCase struct {
	name  string
	frame []byte
	pass  bool
}

func frames() []frameCase {
	tcp, dns := ipv4(unix.IPPROTO_TCP, "198.18.1.1:443"), ipv4(unix.IPPROTO_UDP, gateway.DNSAddr.String()+":53")
	tagged := func(kind ...byte) []byte { return slices.Concat(tcp[:12], kind, []byte{0, 0}, tcp[12:]) }
	return []frameCase{
		{"ARP", arp(), true},
		{"TCP", tcp, true},
		{"TCP to the range's end", ipv4(unix.IPPROTO_TCP, "198.19.255.254:22"), true},
		{"DNS", dns, true},
		{"TCP below the range", ipv4(unix.IPPROTO_TCP, "198.17.255.255:443"), false},
		{"TCP above the range", ipv4(unix.IPPROTO_TCP, "198.20.0.0:443"), false},
		{"TCP to the TAP's own address", ipv4(unix.IPPROTO_TCP, "10.200.0.1:443"), false},
		{"TCP to loopback", ipv4(unix.IPPROTO_TCP, "127.0.0.1:443"), false},
		{"TCP to a link-local address", ipv4(unix.IPPROTO_TCP, "169.254.1.1:80"), false},
		{"DNS elsewhere", ipv4(unix.IPPROTO_UDP, "198.18.1.1:53"), false},
		{"other UDP", ipv4(unix.IPPROTO_UDP, gateway.DNSAddr.String()+":443"), false},
		{"ICMP", ipv4(unix.IPPROTO_ICMP, "198.18.1.1:0"), false},
		{"IP in IP", ipv4(unix.IPPROTO_IPIP, "198.18.1.1:0"), false},
		{"spoofed MAC", patched(tcp, 11, 3), false},
		{"spoofed IP", patched(tcp, 29, 3), false},
		{"ARP for another MAC", patched(arp(), 27, 3), false},
		{"ARP for another IP", patched(arp(), 31, 3), false},
		{"ARP with other sizes", patched(arp(), 18, 8), false},
		{"VLAN", tagged(0x81, 0), false},
		{"service VLAN", tagged(0x88, 0xa8), false},
		{"first fragment", patched(tcp, 20, 0x20, 0), false},
		{"later fragment", patched(dns, 20, 0, 1), false},
		{"IP options", patched(tcp, 14, 0x46), false},
		{"wrong IP version", patched(tcp, 14, 0x65), false},
		{"short IP header", tcp[:34], false},
		{"short TCP header", patched(tcp[:44], 16, 0, 30), false},
		{"shorter than it says", tcp[:50], false},
		{"short ARP", arp()[:40], false},
		{"IPv6", ethernet(unix.ETH_P_IPV6, append([]byte{0x60}, make([]byte, 59)...)), false},
	}
}

func TestFilterByTestRuns(t *testing.T) {
	needHooks(t)
	f, err := loadFilter(guest)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	var refused uint64
	for name, p := range map[string]struct {
		program    *ebpf.Program
		pass, drop uint32
	}{"TCX": {f.objects.FilterTc, 0, 2}, "XDP": {f.objects.FilterXdp, 2, 1}} {
		for _, c := range frames() {
			want := p.pass
			if !c.pass {
				want = p.drop
				refused++
			}
			if got, err := p.program.Run(&ebpf.RunOptions{Data: c.frame}); err != nil || got != want {
				t.Errorf("%s, %s: verdict %d, want %d (%v)", name, c.name, got, want, err)
			}
		}
	}
	if drops, err := f.Drops(); err != nil || drops != refused {
		t.Errorf("counted %d drops, want %d (%v)", drops, refused, err)
	}
}

// A test run cannot show what the kernel does to a frame first, such as taking
// its VLAN tag away.
func TestFilterOnATAP(t *testing.T) {
	needHooks(t)
	for name, attach := range map[string]func(index int) (*TAPFilter, error){
		"default": func(index int) (*TAPFilter, error) { return FilterTAP(index, guest) },
		"XDP": func(index int) (*TAPFilter, error) {
			f, err := loadFilter(guest)
			if err != nil {
				return nil, err
			}
			return f, f.attachXDP(index)
		},
	} {
		t.Run(name, func(t *testing.T) {
			tap, index := newTAP(t)
			// A socket for one protocol gets frames after the filter.
			after, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, int(binary.NativeEndian.Uint16([]byte{8, 0})))
			if err != nil {
				t.Fatal(err)
			}
			defer unix.Close(after)
			arrives := func(frame []byte) bool {
				if _, err := unix.Write(tap, frame); err != nil {
					t.Fatal(err)
				}
				_, _, err := unix.Recvfrom(after, make([]byte, 100), unix.MSG_DONTWAIT)
				return err == nil
			}
			if !arrives(ipv4(unix.IPPROTO_TCP, "198.20.0.0:443")) {
				t.Fatal("a stray frame does not arrive even without the filter")
			}
			f, err := attach(index)
			if err != nil {
				t.Fatal(err)
			}
			defer f.Close()
			var refused uint64
			for _, c := range frames() {
				if !c.pass {
					refused++
				}
				if got, want := arrives(c.frame), c.pass && c.name != "ARP"; got != want {
					t.Errorf("%s, %s: arrived %v", f.Mechanism(), c.name, got)
				}
			}
			if drops, err := f.Drops(); err != nil || drops != refused {
				t.Errorf("%s counted %d drops, want %d (%v)", f.Mechanism(), drops, refused, err)
			}
		})
	}
}

// newTAP moves the test's thread to a new network namespace, for good.
func newTAP(t *testing.T) (fd, index int) {
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		t.Fatal(err)
	}
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ENODEV) {
		testenv.Lacks(t, "tun", err.Error())
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { unix.Close(fd) })
	control, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(control)
	req, _ := unix.NewIfreq("tap0")
	req.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	err = unix.IoctlIfreq(fd, unix.TUNSETIFF, req)
	req.SetUint16(unix.IFF_UP)
	if err := errors.Join(err, unix.IoctlIfreq(control, unix.SIOCSIFFLAGS, req), unix.IoctlIfreq(control, unix.SIOCGIFINDEX, req)); err != nil {
		t.Fatal(err)
	}
	return fd, int(req.Uint32())
}

func TestBadGuestIsAnError(t *testing.T) {
	if _, err := FilterTAP(1, Guest{MAC: guest.MAC, IP: netip.IPv6Loopback()}); err == nil {
		t.Error("an IPv6 guest was accepted")
	}
}
