package sockets

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
)

// The address that the broker judges is the one in the bytes that the kernel will get.
func FuzzAddress(f *testing.F) {
	for _, family := range []uint16{unix.AF_INET, unix.AF_INET6} {
		f.Add(slices.Concat(native.AppendUint16(nil, family), []byte{0, 80}, make([]byte, 24)))
	}
	f.Add(slices.Concat(native.AppendUint16(nil, unix.AF_INET6), make([]byte, 16), []byte{0xff, 0xff, 0, 0, 0, 0}))
	f.Add(unixAddress("/a\x00b"))
	f.Add(unixAddress("\x00a\x00"))
	f.Fuzz(func(t *testing.T, given []byte) {
		if name, err := parseUnix(given); err == nil {
			rest, ok := bytes.CutPrefix(given, unixAddress(name))
			if !ok || isPath(name) && strings.Contains(name, "\x00") || len(rest) > 0 && (!isPath(name) || rest[0] != 0) {
				t.Errorf("%q has the name %q", given, name)
			}
		}
		address := slices.Clone(given)
		to, err := parseDestination(address)
		if err != nil {
			return
		}
		var inet4 unix.RawSockaddrInet4
		var inet6 unix.RawSockaddrInet6
		padded := slices.Concat(address, make([]byte, unix.SizeofSockaddrInet6))
		_, _ = binary.Decode(padded, binary.BigEndian, &inet4)
		_, _ = binary.Decode(padded, binary.BigEndian, &inet6)
		ip := netip.AddrFrom4(inet4.Addr)
		if familyOf(address) != unix.AF_INET {
			ip = netip.AddrFrom16(inet6.Addr).Unmap()
		}
		if to != netip.AddrPortFrom(ip, inet4.Port) || ip.IsUnspecified() || !bytes.Equal(address, given) && !ip.IsLoopback() {
			t.Errorf("%x became %x, and was judged as %s", given, address, to)
		}
	})
}

// The broker sees every control message that package unix does. The request has no process, so
// no descriptor or credential may pass.
func FuzzControl(f *testing.F) {
	loopback := unix.PktInfo4(&unix.Inet4Pktinfo{Ifindex: loopbackIndex})
	f.Add(loopback)
	f.Add(slices.Concat(loopback, unix.PktInfo6(&unix.Inet6Pktinfo{Ifindex: loopbackIndex + 1})))
	f.Add(slices.Concat(unix.UnixRights(), loopback, unix.UnixRights(0)))
	f.Add(unix.UnixCredentials(&unix.Ucred{Pid: 1}))
	f.Fuzz(func(t *testing.T, given []byte) {
		r := &request{b: &Broker{Sandbox: Sandbox{Spec: new(spec.Spec)}}}
		control := slices.Clone(given)
		if r.translateControl(socket{fd: -1, family: unix.AF_INET6}, control) != nil {
			return
		}
		for rest := slices.Clone(given); len(rest) >= unix.SizeofCmsghdr; {
			h, data, after, err := unix.ParseOneSocketControlMessage(rest)
			if err != nil {
				t.Fatalf("%x passed: %v", given, err)
			}
			rights := h.Level == unix.SOL_SOCKET && h.Type == unix.SCM_RIGHTS && len(data) >= 4
			foreign := h.Level == unix.SOL_SOCKET && h.Type == unix.SCM_CREDENTIALS && len(data) == unix.SizeofUcred && int(native.Uint32(data)) != r.process()
			if rights || foreign || leavesLoopback(uint32(h.Level), uint32(h.Type), data) {
				t.Errorf("%+v passed with %x", h, data)
			}
			rest = after
		}
	})
}
