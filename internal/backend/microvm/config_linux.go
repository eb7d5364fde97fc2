package microvm

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/layer/egress"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
)

const (
	mib = 1 << 20

	minMemory = 128 * mib
	maxMemory = 1 << 40
	maxVCPUs  = 32

	// A guest's disk holds the copies of its grants, and what it writes.
	diskForGrants = 8 << 30
	diskForWrites = 8 << 30
)

// machineConfig is the caller's configuration, with what other options add to it.
type machineConfig struct {
	firecracker.Config

	Root         *image.Lease  // in place of the bundle's; the Engine holds the lease
	Egress       *egress.Layer // a guest has a network device only if this Serves
	DiskLimit    int64
	StateDir     string
	CgroupParent string
	Logger       *slog.Logger
}

// ErrConfig marks a configuration that no host could run.
var ErrConfig = errors.New("invalid configuration")

// applyDefaults fills in the fields that are unset, and checks the result.
func (c *machineConfig) applyDefaults() error {
	c.VCPUs = cmp.Or(c.VCPUs, 2)
	c.Memory = cmp.Or(c.Memory, 2<<30)
	c.Start = cmp.Or(c.Start, firecracker.RestoreFile)
	c.Timeout = cmp.Or(c.Timeout, 30*time.Second)
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	if c.CacheDir == "" {
		base, err := os.UserCacheDir()
		if err != nil { // a service often has no HOME
			base = "/var/cache"
		}
		c.CacheDir = filepath.Join(base, "sandbox", "vm")
	}
	if err := c.check(); err != nil {
		return fmt.Errorf("%w: %w", ErrConfig, err)
	}
	return nil
}

func (c *machineConfig) check() error {
	switch {
	case c.Bundle == "":
		return errors.New("no Bundle given; make one with `sandbox vm build`")
	case c.VCPUs < 1 || c.VCPUs > maxVCPUs:
		return fmt.Errorf("%d VCPUs: want 1 to %d", c.VCPUs, maxVCPUs)
	case c.Memory < minMemory || c.Memory > maxMemory || c.Memory%mib != 0:
		return fmt.Errorf("a Memory of %d bytes: want whole MiB, from 128 MiB (128 << 20) to 1 TiB", c.Memory)
	case c.Start != firecracker.RestoreFile && c.Start != firecracker.RestoreUFFD && c.Start != firecracker.Boot:
		return fmt.Errorf("unknown Start %q: want %q, %q or %q", c.Start, firecracker.RestoreFile, firecracker.RestoreUFFD, firecracker.Boot)
	case c.Timeout < time.Millisecond:
		return fmt.Errorf("a Timeout of %v: want at least a millisecond, or 0 for the default", c.Timeout)
	}
	return nil
}

// diskSize is a hard bound, even on a guest whose kernel has been taken over.
func (c *machineConfig) diskSize() int64 {
	const most = 1 << 40
	return (diskForGrants + min(cmp.Or(c.DiskLimit, diskForWrites), most)) &^ (mib - 1)
}
