// Package ebpf is the kernel's own wall behind the egress gateway: a filter on
// a guest's TAP, and hooks that confine the sockets of a cgroup. It needs root.
//
// Everything is attached by a link, so it goes when its owner dies.
package ebpf

// The objects are reproducible for one version of clang. Debian keeps asm/
// beneath the architecture's name.
//go:generate go run github.com/cilium/ebpf/cmd/bpf2go -tags linux hooks c/hooks.c -- -Wall -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu
//go:generate go run github.com/cilium/ebpf/cmd/bpf2go -tags linux tap c/tap.c -- -Wall -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu
