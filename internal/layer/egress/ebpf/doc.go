// Package ebpf makes the kernel enforce an egress policy a second time, so that a
// mistake in the gateway's checks, or a hostile microVM guest, is still contained.
// It needs root.
//
// It has two independent parts, each a small eBPF program in c/:
//
//   - [Hooks] (hooks_linux.go, c/hooks.c) run at connect and sendmsg for the
//     sockets of one cgroup, and refuse every address that is not in a map of
//     approved ones. [Upstream] gives the gateway such sockets for its outgoing
//     connections. The gateway approves an address only after checking it, and only
//     while it connects.
//   - [TAPFilter] (tap_linux.go, c/tap.c) runs on the host's end of a guest's
//     network device, and drops every frame that is not addressed to the gateway.
//
// Programs are attached through BPF links (bpf(2), BPF_LINK_CREATE). The kernel
// detaches a link when its last descriptor closes, so nothing is left if the caller
// is killed.
//
// The compiled programs and the *_bpfe[lb].go files are generated, and are
// committed so that building needs no clang.
package ebpf

// The objects are reproducible for one version of clang. Debian keeps asm/
// beneath the architecture's name.
//go:generate go run github.com/cilium/ebpf/cmd/bpf2go -tags linux hooks c/hooks.c -- -Wall -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu
//go:generate go run github.com/cilium/ebpf/cmd/bpf2go -tags linux tap c/tap.c -- -Wall -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu
