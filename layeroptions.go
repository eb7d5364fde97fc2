package sandbox

import (
	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/landlock"
	"github.com/sandbox/sandbox/namespaces"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/seccomp"
)

// WithNamespaces adjusts the namespace layer, which is on by default.
func WithNamespaces(opts ...namespaces.Option) Option {
	return namedOption(spec.WithNamespaces, func(c *config) error { return applyAll(&c.Namespaces, opts) })
}

// WithLandlock adjusts the Landlock layer, which is on by default. It also keeps the
// layer on at ABI 1, where a sandbox with namespaces would leave it out; see package
// landlock.
func WithLandlock(opts ...landlock.Option) Option {
	return namedOption(spec.WithLandlock, func(c *config) error {
		c.Landlock.MinABI = max(c.Landlock.MinABI, 1)
		return applyAll(&c.Landlock, opts)
	})
}

// WithSeccomp sets the system call filter. The default is seccomp.Default. A second WithSeccomp
// replaces the first entirely, including the calls that the first denied. To add to a profile,
// use [AllowSyscalls].
func WithSeccomp(profile seccomp.Profile) Option {
	return func(c *config) error {
		c.Seccomp, c.ownSeccomp = spec.Profile(profile), true
		return nil
	}
}

// WithOverlay makes an image the root file system. Commands write to a layer on top
// of it, which is discarded with the sandbox. The image's environment, user and
// working directory apply. By default the root consists of the host's system
// directories, read-only.
func WithOverlay(img rootfs.Image) Option {
	return func(c *config) error {
		c.image = new(image.Image(img))
		return nil
	}
}

// WithCgroup limits the memory, CPU and processes of each sandbox as a whole. By
// default the only limit is 4,096 processes and threads, where the host can enforce
// it. A second WithCgroup replaces every limit of the first. To change some and keep
// the rest, use [RaiseLimits].
func WithCgroup(limits cgroup.Limits) Option {
	return namedOption(spec.WithCgroup, func(c *config) error {
		c.Limits = limits
		return spec.CheckLimits(limits)
	})
}

// WithEgressPolicy lets commands reach the hosts that the policy allows, through a
// gateway in the caller's process. By default there is no network. A second
// WithEgressPolicy replaces the first entirely, including its Deny rules and
// secrets. To add to a policy, use [AllowEgress].
func WithEgressPolicy(policy egress.Policy) Option {
	return func(c *config) error {
		c.egress = &policy
		return nil
	}
}

// WithMicroVM runs each sandbox in a Firecracker virtual machine, with the other
// layers inside it. Granted paths are copied into the machine, and the workspace is
// copy-on-write. It needs root, KVM, Firecracker and a bundle; see package
// firecracker. By default a sandbox shares the host's kernel.
func WithMicroVM(vm firecracker.Config) Option {
	return func(c *config) error {
		c.vm = &vm
		return nil
	}
}
