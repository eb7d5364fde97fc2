package sandbox

import (
	"cmp"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// amend makes an option that takes effect after the others and after [FromEnv],
// wherever it stands, so that nothing replaces it and it replaces nothing.
func amend(name spec.Option, apply func(*config) error) Option {
	return func(c *config) error {
		c.amendments = append(c.amendments, namedOption(name, apply))
		return nil
	}
}

func (c *config) applyAmendments() error {
	for _, apply := range c.amendments {
		if err := apply(c); err != nil {
			return err
		}
	}
	return nil
}

// AllowSyscalls allows the named system calls, whatever their arguments, and
// keeps the rest of the profile in force: the default, the one of [WithSeccomp]
// or the one that [FromEnv] finds. Its place among the options does not matter.
func AllowSyscalls(names ...string) Option {
	return amend(spec.AllowSyscalls, func(c *config) error {
		c.Seccomp = c.Seccomp.Allow(names...)
		return nil
	})
}

// RaiseLimits sets each limit that is not zero in limits, unless a higher one is
// set, and keeps the others of [WithCgroup]. Parent must be empty. Its place
// among the options does not matter.
func RaiseLimits(limits cgroup.Limits) Option {
	return amend(spec.RaiseLimits, func(c *config) error {
		if limits.Parent != "" {
			return fmt.Errorf("%s cannot be raised; set it with %s", spec.CgroupParent, spec.WithCgroup)
		}
		c.Limits.Memory = max(c.Limits.Memory, limits.Memory)
		c.Limits.CPUs = max(c.Limits.CPUs, limits.CPUs)
		c.Limits.PIDs = max(c.Limits.PIDs, limits.PIDs)
		return spec.CheckLimits(limits)
	})
}

// AllowEgress adds the Allow, AllowAddrs and HostPorts of more to the policy of
// [WithEgressPolicy], or to an empty one. That policy's Deny rules, request rules
// and secrets still hold. The other fields of more must be empty. Its place among
// the options does not matter.
func AllowEgress(more egress.Policy) Option {
	return amend(spec.AllowEgress, func(c *config) error {
		others := more
		others.Allow, others.AllowAddrs, others.HostPorts = nil, nil, nil
		if !reflect.ValueOf(others).IsZero() {
			return fmt.Errorf("only Allow, AllowAddrs and HostPorts can be added; give the rest to %s", spec.WithEgressPolicy)
		}
		// The policy in force may serve other sandboxes, so this changes a copy.
		policy := *cmp.Or(c.egress, new(egress.Policy))
		policy.Allow = slices.Concat(policy.Allow, more.Allow)
		policy.AllowAddrs = slices.Concat(policy.AllowAddrs, more.AllowAddrs)
		policy.HostPorts = slices.Concat(policy.HostPorts, more.HostPorts)
		c.egress = &policy
		return nil
	})
}

// AllowWrites is [WithReadWrite] that overrides a [WithReadOnly] of the same path
// instead of conflicting with it. For the workspace's .git it acts as
// rootfs.WritableGit. Its place among the options does not matter.
func AllowWrites(paths ...string) Option {
	return amend(spec.AllowWrites, func(c *config) error {
		for _, path := range paths {
			path, err := pathname.OnHost(path)
			if err != nil {
				return err
			}
			c.allowWrites(path)
		}
		return nil
	})
}

func (c *config) allowWrites(path string) {
	target := resolved(path)
	for i, g := range c.Grants {
		if g.Access == spec.ReadOnly && resolved(g.Path) == target {
			c.Grants[i].Access = spec.ReadWrite
		}
	}
	w := c.Workspace
	if w != nil && !w.InImage && filepath.Base(path) == ".git" && resolved(filepath.Dir(path)) == resolved(w.Dir) {
		w.WritableGit = true
		return
	}
	c.Grants = append(c.Grants, spec.Grant{Path: path, Access: spec.ReadWrite})
}

// resolved follows the symlinks in path, if it exists.
func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}
