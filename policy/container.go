package policy

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/namespaces"
	"github.com/sandbox/sandbox/rootfs"
)

func (m Mount) option() sandbox.Option {
	var opts list[rootfs.MountOption]
	opts.add(m.ReadOnly, rootfs.ReadOnly())
	return sandbox.WithMount(m.Source, m.Target, opts...)
}

// hosts converts AddHosts. As Docker does, it also takes NAME:ADDR, and an address in brackets.
func (n Network) hosts() (sandbox.Option, error) {
	if len(n.AddHosts) == 0 {
		return nil, nil
	}
	var opts []namespaces.Option
	for _, entry := range n.AddHosts {
		name, text, ok := strings.Cut(entry, "=")
		if !ok {
			name, text, _ = strings.Cut(entry, ":")
		}
		addr, err := netip.ParseAddr(strings.Trim(text, "[] \t"))
		if err != nil {
			return nil, fmt.Errorf("the added host %.80q is not NAME=ADDR with an IP address", entry)
		}
		opts = append(opts, namespaces.AddHost(strings.TrimSpace(name), addr))
	}
	return sandbox.WithNamespaces(opts...), nil
}
