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
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
)

// Option is a setting for [New] and [Probe]. Naming one never switches a layer off.
type Option func(*config) error

// config is the spec, with what cannot be plain data or concerns only the caller.
type config struct {
	spec.Spec

	image  *image.Image
	egress *egress.Policy
	vm     *firecracker.Config
	logger *slog.Logger

	hidden   []string // as they were given
	local    view.Local
	warnings warnings

	pool        int
	timeout     time.Duration
	outputLimit int
	fromEnv     bool
	ownSeccomp  bool
	amendments  []Option
}

// option names the option in its errors.
func option(name string, apply func(*config) error) Option {
	return func(c *config) error {
		if err := apply(c); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}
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
	if err := c.checkDisabled(); err != nil {
		return nil, err
	}
	c.dropSettings()
	c.local.Warn = c.warn
	for _, step := range []func() error{c.checkGrants, c.checkUnmasked, c.readPatterns} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return c, c.checkConflicts()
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
	// The program's own profile outranks a file that merely lies in a known
	// place, but not one that the operator names.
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

func (c *config) checkDisabled() error {
	switch {
	case !c.Disabled:
		return nil
	case c.image != nil:
		return spec.Conflict("a disabled sandbox cannot run in an image")
	case c.CopyOnWrite():
		return spec.Conflict("a disabled sandbox would write to a copy-on-write workspace for real")
	case c.vm != nil && c.Workspace != nil:
		return spec.Conflict("a disabled sandbox would write for real to a workspace that a microVM keeps copy-on-write")
	case c.egress != nil && len(c.egress.Secrets) > 0:
		return spec.Conflict("a disabled sandbox cannot keep secrets from the command")
	}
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

// dropMicroVM must not turn a dry run into real writes.
func (c *config) dropMicroVM() {
	if c.vm != nil && c.Workspace != nil {
		c.Workspace.CopyOnWrite = true
	}
	c.vm = nil
}

func (c *config) checkGrants() error {
	if len(c.Grants) > spec.MaxPaths {
		return fmt.Errorf("%d paths are granted or hidden: the limit is %d", len(c.Grants), spec.MaxPaths)
	}
	access := map[string]spec.Access{}
	if w := c.Workspace; w != nil && !w.InImage {
		info, err := os.Stat(w.Dir)
		if err != nil {
			return fmt.Errorf("workspace: %w", err)
		}
		if !info.IsDir() {
			return fmt.Errorf("workspace: %s is not a folder", w.Dir)
		}
	}
	for _, g := range c.Grants {
		if earlier, ok := access[g.Path]; ok && earlier != g.Access {
			return spec.Conflict(fmt.Sprintf("%s is both %s and %s", g.Path, earlier, g.Access))
		}
		access[g.Path] = g.Access
		if g.Access == spec.Hidden {
			continue
		}
		if _, err := os.Stat(g.Path); err != nil {
			return fmt.Errorf("%s path: %w", g.Access, err)
		}
	}
	if w := c.Workspace; w != nil && !w.InImage {
		if a := access[w.Dir]; a == spec.Hidden || a == spec.ReadWrite && w.CopyOnWrite {
			return spec.Conflict(fmt.Sprintf("%s is both the workspace and %s", w.Dir, a))
		}
	}
	return nil
}

func (c *config) checkConflicts() error {
	switch {
	case c.MayDrop(spec.Overlay):
		return spec.Conflict("the overlay layer cannot be optional, because a dry run must never write for real")
	case c.CopyOnWrite() && !c.On(spec.Overlay):
		return spec.Conflict("a copy-on-write workspace needs the overlay layer")
	case c.Workspace != nil && c.Workspace.InImage && c.image == nil && c.vm == nil:
		return spec.Conflict("rootfs.InImage needs an image from WithOverlay")
	case c.HostNetwork && c.egress != nil:
		return spec.Conflict("the host's network would bypass the egress policy")
	}
	return nil
}
