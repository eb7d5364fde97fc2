package sandbox

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"time"

	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/layer/network"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
)

// Option is a setting for [New] and [Probe]. Options add up: turning one layer on
// never turns another off.
type Option func(*config) error

// config is what the options fill in: the spec, the settings that cannot be plain data,
// and those that the root package enforces by itself.
type config struct {
	spec.Spec

	image  *image.Image
	egress *egress.Policy
	vm     *firecracker.Config
	logger *slog.Logger

	networks []network.Membership

	observers []func(Event)
	eventLog  string
	secrets   []egress.Secret // for events to mask, even if the egress layer is off

	hidden   []string // as they were given
	local    view.Local
	warnings warnings

	pool          int
	timeout       time.Duration
	outputLimit   int
	commandLimits Limits
	fromEnv       bool
	ownSeccomp    bool
	amendments    []Option
}

// configure applies the options and their defaults, and rejects the conflicts
// that hold on every host.
func configure(opts []Option) (*config, error) {
	c := &config{logger: slog.New(slog.DiscardHandler), outputLimit: 1 << 20}
	for _, opt := range opts {
		if opt == nil {
			return nil, errors.New("an option is nil")
		}
		if err := opt(c); err != nil {
			return nil, err
		}
	}
	if c.fromEnv {
		if err := c.readEnv(); err != nil {
			return nil, err
		}
	}
	if err := c.applyAmendments(); err != nil {
		return nil, err
	}
	if err := c.CheckDisabled(c.extras()); err != nil {
		return nil, err
	}
	if c.egress != nil {
		c.secrets = c.egress.Secrets
	}
	c.dropSettings()
	c.local.Warn = c.warn
	if err := c.checkPathsExist(); err != nil {
		return nil, err
	}
	if err := c.Check(c.extras()); err != nil {
		return nil, err
	}
	if err := c.checkNetworks(); err != nil {
		return nil, err
	}
	return c, c.readPatterns()
}

// forBackend returns the part of the policy that a backend enforces.
func (c *config) forBackend() backend.Config {
	local := c.local
	if p := c.egress; p != nil {
		local.HostPorts = p.HostPorts
		local.OwnTrust = len(p.Secrets)+len(p.Requests)+len(p.UpstreamCA) > 0
		for _, secret := range p.Secrets {
			local.SecretVariables = append(local.SecretVariables, secret.Env)
		}
	}
	return backend.Config{Spec: c.Spec, Local: local, Image: c.image, Egress: c.egress, Logger: c.logger, Pool: c.pool, Networks: c.networks}
}

// extras describes the settings outside the spec for its conflict rules.
func (c *config) extras() spec.Extras {
	policy := c.forBackend()
	x := policy.Extras()
	x.MicroVM = c.vm != nil
	return x
}

func (c *config) readEnv() error {
	if value := os.Getenv("SANDBOX_DISABLE"); value != "" {
		disabled, err := strconv.ParseBool(value)
		if err != nil {
			return fmt.Errorf("SANDBOX_DISABLE is %q: want 1 or 0", value)
		}
		c.Disabled = c.Disabled || disabled
	}
	if !c.On(spec.Seccomp) {
		return nil
	}
	// The program's own profile wins over a file that is found in a default location,
	// but not over one that the operator names.
	if _, named := os.LookupEnv("SANDBOX_SECCOMP_PROFILE"); c.ownSeccomp && !named {
		return nil
	}
	profile, _, err := seccomp.FromEnv()
	if err != nil {
		return fmt.Errorf("seccomp: %w", err)
	}
	c.Seccomp = profile
	return nil
}

// dropSettings forgets the settings of the layers that are off.
func (c *config) dropSettings() {
	if !c.On(spec.Overlay) {
		c.image = nil
	}
	if !c.On(spec.Cgroup) {
		c.Limits = cgroup.Limits{}
	}
	if !c.On(spec.Egress) {
		c.egress = nil
	}
	if !c.On(spec.MicroVM) {
		c.dropMicroVM()
	}
}

// dropMicroVM keeps the workspace copy-on-write, as it would have been in the microVM.
// Otherwise a dry run would write for real.
func (c *config) dropMicroVM() {
	if c.vm != nil && c.Workspace != nil {
		c.Workspace.CopyOnWrite = true
	}
	c.vm = nil
}

// checkPathsExist checks the workspace and the grants. A hidden path may be missing.
func (c *config) checkPathsExist() error {
	if len(c.Grants) > spec.MaxPaths {
		return fmt.Errorf("%d paths are granted or hidden: the limit is %d", len(c.Grants), spec.MaxPaths)
	}
	if n := len(c.Targets()); n > spec.MaxMounts {
		return fmt.Errorf("%s: there are %d mounts: the limit is %d", spec.WithMount, n, spec.MaxMounts)
	}
	if w := c.Workspace; w != nil && !w.InImage {
		info, err := os.Stat(w.Dir)
		if err != nil {
			return fmt.Errorf("workspace: %w", err)
		}
		if !info.IsDir() {
			return fmt.Errorf("workspace: %s is not a directory", w.Dir)
		}
	}
	for _, g := range c.Grants {
		if g.Access == spec.Hidden {
			continue
		}
		if _, err := os.Stat(g.Path); err != nil && g.At != "" {
			return fmt.Errorf("%s: the source of %s: %w", spec.WithMount, g.At, err)
		} else if err != nil {
			return fmt.Errorf("%s path: %w", g.Access, err)
		}
	}
	return nil
}
