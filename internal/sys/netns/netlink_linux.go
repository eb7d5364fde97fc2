package netns

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Netlink is a netlink(7) socket of a namespace. It is safe for concurrent use.
//
// The netlink libraries open their own sockets and enter a namespace with setns(2), which an
// ordinary user's Go program cannot do.
type Netlink struct {
	mu   sync.Mutex
	file *os.File
}

// OpenNetlink opens a socket of a family, such as NETLINK_ROUTE.
func OpenNetlink(ctx context.Context, sockets SocketFunc, family int) (*Netlink, error) {
	f, err := sockets(ctx, unix.AF_NETLINK, unix.SOCK_RAW, family)
	if err != nil {
		return nil, err
	}
	return &Netlink{file: f}, nil
}

// Close closes the socket.
func (n *Netlink) Close() error { return n.file.Close() }

// Namespace returns a descriptor of the socket's network namespace.
func (n *Netlink) Namespace() (namespace *os.File, err error) {
	err = Control(n.file, func(fd int) error {
		ns, err := unix.IoctlRetInt(fd, unix.SIOCGSKNS)
		if err == nil {
			namespace = os.NewFile(uintptr(ns), "network namespace")
		}
		return err
	})
	return namespace, err
}

// Do sends requests in one datagram, and returns the first failure.
func (n *Netlink) Do(requests ...[]byte) error {
	_, err := n.Ask(requests...)
	return err
}

// Ask is Do that also returns the kernel's answers.
func (n *Netlink) Ask(requests ...[]byte) (answers []syscall.NetlinkMessage, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	err = Control(n.file, func(fd int) (failure error) {
		// With an explicit address, the kernel checks the rights of the sender alone, and not
		// those of the socket's maker, who has none in another sandbox's namespace.
		if err := unix.Sendto(fd, slices.Concat(requests...), 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
			return err
		}
		// The kernel has answered by now. To a request that succeeds it may say nothing.
		var buf [8 << 10]byte
		for {
			size, _, err := unix.Recvfrom(fd, buf[:], unix.MSG_DONTWAIT)
			if errors.Is(err, unix.EAGAIN) {
				return failure
			} else if err != nil {
				return cmp.Or(failure, err)
			}
			messages, err := syscall.ParseNetlinkMessage(slices.Clone(buf[:size]))
			failure = cmp.Or(failure, err)
			for _, m := range messages {
				if m.Header.Type != unix.NLMSG_ERROR {
					answers = append(answers, m)
				} else if code := int32(binary.NativeEndian.Uint32(m.Data)); code != 0 && failure == nil {
					failure = unix.Errno(-code)
				}
			}
		}
	})
	return answers, err
}

// Request returns one message for Do.
func Request(kind, flags uint16, body ...[]byte) []byte {
	joined := slices.Concat(body...)
	head, _ := binary.Append(nil, binary.NativeEndian, unix.NlMsghdr{
		Len: uint32(unix.SizeofNlMsghdr + len(joined)), Type: kind, Flags: flags | unix.NLM_F_REQUEST,
	})
	return append(head, joined...)
}

// Attribute returns an attribute, padded for the next to follow.
func Attribute(kind uint16, value ...[]byte) []byte {
	joined := slices.Concat(value...)
	head, _ := binary.Append(nil, binary.NativeEndian, unix.RtAttr{Len: uint16(unix.SizeofRtAttr + len(joined)), Type: kind})
	return slices.Concat(head, joined, make([]byte, -len(joined)&3))
}

// Nest returns an attribute that holds others.
func Nest(kind uint16, attributes ...[]byte) []byte {
	return Attribute(kind|unix.NLA_F_NESTED, attributes...)
}

// Text returns an attribute that holds a string.
func Text(kind uint16, s string) []byte { return Attribute(kind, []byte(s), []byte{0}) }

// Number returns n in the host's byte order.
func Number(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }
