package network

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/netns"
	"github.com/sandbox/sandbox/internal/sys/shortage"
)

const gapPrivateNetwork spec.GapID = "private-network"

var proven atomic.Bool

// Proven reports whether Probe has succeeded in this process.
func Proven() bool { return proven.Load() }

// Probe loads the rules and makes a link in a namespace that is then thrown away.
func Probe(ctx context.Context, sockets netns.SocketFunc) error {
	lacks := func(what, modules string, err error) error {
		if _, fromKernel := errors.AsType[unix.Errno](err); !fromKernel || shortage.Is(err) {
			return fmt.Errorf("private network: %w", err)
		}
		return &spec.UnsupportedError{
			Layer: spec.Namespaces, Cause: fmt.Errorf("a private network needs %s: %w", what, err),
			Remedy: fmt.Sprintf("run `modprobe -a %s` as the host's root, or use a kernel that has those modules", modules),
		}
	}
	a, b := &seat{Membership: new(Membership), addr: Range.Addr().Next()}, &seat{addr: netip.AddrFrom4([4]byte{192, 0, 2, 1})}
	if err := filter(ctx, sockets, []*seat{a}); err != nil {
		return lacks("nftables", "nf_tables nft_ct nft_nat nft_chain_nat nft_fib_inet nft_reject_inet nft_socket", err)
	}
	c, err := netns.OpenNetlink(ctx, sockets, unix.NETLINK_ROUTE)
	if err == nil {
		defer c.Close()
		err = join(ctx, end{c, a}, end{c, b})
	}
	if err != nil {
		return lacks("veth devices", "veth", err)
	}
	proven.Store(true)
	return nil
}

// Describe adds what a policy's networks open to the namespaces row of its report.
func Describe(row *spec.LayerStatus, memberships []Membership) {
	var places []string
	for _, m := range memberships {
		offer := "no port"
		if len(m.Ports) > 0 {
			offer = strings.ReplaceAll(strings.Trim(fmt.Sprint(m.Ports), "[]"), " ", ", ")
		}
		places = append(places, fmt.Sprintf("as %s, offering %s", m.Name, offer))
	}
	row.AddGapIf(len(places) > 0, gapPrivateNetwork,
		"commands reach the ports that other sandboxes offer on a private network, which this one joins "+strings.Join(places, "; and "))
}
