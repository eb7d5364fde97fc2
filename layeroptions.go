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

// WithLandlock adjusts the Landlock layer, which is on by default.
func WithLandlock(opts ...landlock.Option) Option {
	return namedOption(spec.WithLandlock, func(c *config) error { return applyAll(&c.Landlock, opts) })
}

// WithSeccomp sets the system call filter. The default is [seccomp.Default].
// A second WithSeccomp replaces the first, the calls that it denies included;
// [AllowSyscalls] adds to it.
func WithSeccomp(profile seccomp.Profile) Option {
	return func(c *config) error {
		c.Seccomp, c.ownSeccomp = spec.Profile(profile), true
		return nil
	}
}

// WithOverlay makes an image the root, beneath a writable layer that is thrown
// away. The image's variables, user and working directory apply. By default the
// root is made of the host's system folders, read-only.
func WithOverlay(img rootfs.Image) Option {
	return func(c *config) error {
		c.image = new(image.Image(img))
		return nil
	}
}

// WithCgroup limits the memory, CPU and processes of each sandbox as a whole.
// By default there is only a ceiling of 4,096 processes and threads, where the
// host can enforce one. A second WithCgroup replaces every limit of the first;
// [RaiseLimits] changes some and keeps the rest.
func WithCgroup(limits cgroup.Limits) Option {
	return namedOption(spec.WithCgroup, func(c *config) error {
		c.Limits = limits
		return spec.CheckLimits(limits)
	})
}

// WithEgressPolicy lets commands reach the hosts that the policy allows,
// through a gateway in the caller's process. By default there is no network.
// A second WithEgressPolicy replaces the first, its Deny rules and secrets
// included; [AllowEgress] adds to it.
func WithEgressPolicy(policy egress.Policy) Option {
	return func(c *config) error {
		c.egress = &policy
		return nil
	}
}

// WithMicroVM runs each sandbox in a Firecracker virtual machine, with the other
// layers inside it. Grants are copied in, and the workspace is copy-on-write.
// It needs root, KVM, Firecracker and a bundle. By default the kernel is shared.
func WithMicroVM(vm firecracker.Config) Option {
	return func(c *config) error {
		c.vm = &vm
		return nil
	}
}
