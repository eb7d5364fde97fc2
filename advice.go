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

// amend makes an option that is applied after all the others and after [FromEnv],
// wherever it stands in the list. It therefore adds to the final settings, and a
// later option cannot replace it. [Denial.Option] advises such options.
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

// AllowSyscalls allows the named system calls, whatever their arguments. It also takes
// the other names of seccomp.Profile.Allow, such as "socket:inet:icmp". The rest of
// the seccomp profile stays in force, whether that is the default, the one given to
// [WithSeccomp] or the one that [FromEnv] finds. The position of this option among
// the others does not matter.
func AllowSyscalls(names ...string) Option {
	return amend(spec.AllowSyscalls, func(c *config) error {
		c.Seccomp = c.Seccomp.Allow(names...)
		return nil
	})
}

// RaiseLimits raises the limits of [WithCgroup]. Each non-zero field of limits takes effect
// unless a higher limit is already set, and the other limits stay as they are. A limit that
// WithCgroup has not set takes the given value, even if that is lower than its default. Only
// Memory, CPUs and PIDs may be set. The position of this option among the others does not matter.
func RaiseLimits(limits cgroup.Limits) Option {
	return amend(spec.RaiseLimits, func(c *config) error {
		if limits.Parent != "" {
			return fmt.Errorf("%s cannot be raised; set it with %s", spec.CgroupParent, spec.WithCgroup)
		}
		if limits.CPUSet != "" || limits.OOMKillOne {
			return fmt.Errorf("%s and %s cannot be raised; set them with %s", spec.CgroupCPUSet, spec.CgroupOOMKillOne, spec.WithCgroup)
		}
		c.Limits.Memory = max(c.Limits.Memory, limits.Memory)
		c.Limits.CPUs = max(c.Limits.CPUs, limits.CPUs)
		c.Limits.PIDs = max(c.Limits.PIDs, limits.PIDs)
		return spec.CheckLimits(limits)
	})
}

// AllowEgress adds more.Allow, more.AllowAddrs and more.HostPorts to the policy of
// [WithEgressPolicy], or to an empty policy if there is none. The Deny rules,
// request rules and secrets of that policy still apply. The other fields of more
// must be empty, except for Secrets that have only Env and Params, which add to that
// variable's secret. The position of this option among the others does not matter.
func AllowEgress(more egress.Policy) Option {
	return amend(spec.AllowEgress, func(c *config) error {
		others := more
		others.Allow, others.AllowAddrs, others.HostPorts = nil, nil, nil
		if !slices.ContainsFunc(more.Secrets, func(s egress.Secret) bool {
			return !reflect.DeepEqual(s, egress.Secret{Env: s.Env, Params: s.Params})
		}) {
			others.Secrets = nil
		}
		if !reflect.ValueOf(others).IsZero() {
			return fmt.Errorf("only Allow, AllowAddrs and HostPorts can be added; give the rest to %s", spec.WithEgressPolicy)
		}
		// The policy in force may serve other sandboxes, so this changes a copy.
		policy := *cmp.Or(c.egress, new(egress.Policy))
		policy.Allow = slices.Concat(policy.Allow, more.Allow)
		policy.AllowAddrs = slices.Concat(policy.AllowAddrs, more.AllowAddrs)
		policy.HostPorts = slices.Concat(policy.HostPorts, more.HostPorts)
		policy.Secrets = slices.Concat(policy.Secrets, more.Secrets)
		c.egress = &policy
		return nil
	})
}

// AllowCommits adds rootfs.Commits to the options of [WithWorkspace], unless .git is writable
// anyway. Without a workspace, [New] fails with [ErrConflict]. The position of this option among
// the others does not matter.
func AllowCommits() Option {
	return amend(spec.AllowCommits, func(c *config) error {
		if c.Workspace == nil {
			return spec.Conflict(fmt.Sprintf("there is no workspace; see %s", spec.WithWorkspace))
		}
		c.Workspace.Commits = !c.Workspace.WritableGit
		return nil
	})
}

// AllowWrites is like [WithReadWrite], but it overrides a [WithReadOnly] of the same
// path instead of conflicting with it. Given the workspace's .git, it acts as
// rootfs.WritableGit. The position of this option among the others does not matter.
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
		if g.Access == spec.ReadOnly && g.At == "" && resolved(g.Path) == target {
			c.Grants[i].Access = spec.ReadWrite
		}
	}
	w := c.Workspace
	if w != nil && !w.InImage && filepath.Base(path) == ".git" && resolved(filepath.Dir(path)) == resolved(w.Dir) {
		w.WritableGit, w.Commits = true, false
		return
	}
	c.Grants = append(c.Grants, spec.Grant{Path: path, Access: spec.ReadWrite})
}

// resolved returns path with its symlinks resolved, or unchanged if that fails.
func resolved(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}
