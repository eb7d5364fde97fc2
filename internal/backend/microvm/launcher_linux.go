package microvm

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend/microvm/bundle"
	"github.com/sandbox/sandbox/internal/backend/microvm/cache"
	"github.com/sandbox/sandbox/internal/backend/microvm/jail"
	"github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/kernel"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// launcher starts machines. It is safe for concurrent use, and holds nothing open.
type launcher struct {
	config   machineConfig
	binaries jail.Binaries
	limits   cgroup.Limits
	cgroups  *cgroup.Parent
	state    *state.Root
	cache    *cache.Cache
	rootKey  string // of config.Root
	cmdline  string // of the guest's kernel

	current chan *template // holds one, which may be nil; taking it is the lock
}

// newLauncher checks the host and the bundle. Unless the cache shows that such a guest
// has run here before, it boots one: KVM can open and yet not work.
func newLauncher(ctx context.Context, c machineConfig) (*launcher, error) {
	l := &launcher{config: c, current: make(chan *template, 1)}
	l.current <- nil
	if err := l.init(ctx); err != nil {
		return nil, named(err)
	}
	return l, nil
}

// named puts this layer's name in front of an error.
func named(err error) error { return spec.InLayer(spec.MicroVM, err) }

func unsupported(cause error, remedy string) error {
	return &spec.UnsupportedError{Layer: spec.MicroVM, Cause: cause, Remedy: remedy}
}

func (l *launcher) init(ctx context.Context) (err error) {
	c := &l.config
	if err := c.applyDefaults(); err != nil {
		return err
	}
	if _, err := bundle.Open(c.Bundle); err != nil {
		return err
	}
	if c.Bundle, err = filepath.Abs(c.Bundle); err != nil {
		return err
	}
	l.cmdline = commandLine(c.Egress.Serves())
	if l.binaries, err = checkHost(ctx, c); err != nil {
		return err
	}
	// The VMM needs room of its own, and for the guest's page tables. The
	// disks' page cache is charged too, but the kernel reclaims it at the limit.
	l.limits = cgroup.Limits{
		Memory: c.Memory + c.Memory/64 + 128*mib, CPUs: float64(c.VCPUs) + 1, PIDs: c.VCPUs + 32, Parent: c.CgroupParent,
	}
	if l.cgroups, err = cgroup.Find(l.limits); err != nil {
		if why, ok := errors.AsType[*spec.UnsupportedError](err); ok {
			return unsupported(fmt.Errorf("cannot limit the VMM: %w", why.Cause), why.Remedy)
		}
		return err
	}
	if l.state, err = state.Open(c.StateDir); err != nil {
		return err
	}
	if l.cache, err = cache.Open(c.CacheDir); err != nil {
		return fmt.Errorf("open the cache: %w", err)
	}
	if c.Root != nil {
		if l.rootKey, err = c.Root.Key(ctx); err != nil {
			return err
		}
	}
	_, err = l.template(ctx)
	return err
}

func checkHost(ctx context.Context, c *machineConfig) (jail.Binaries, error) {
	if !ids.Root() {
		return jail.Binaries{}, unsupported(errors.New("the jailer needs root"), "run as root")
	}
	if err := checkStart(c.Start); err != nil {
		return jail.Binaries{}, err
	}
	late := unsupported(errors.New("firecracker or its jailer did not tell its version in time"), "install them again")
	ctx, cancel := context.WithTimeoutCause(ctx, c.Timeout, late)
	defer cancel()
	binaries, err := jail.Find(ctx, c.Firecracker, c.Jailer)
	if err != nil {
		return binaries, cmp.Or(context.Cause(ctx), err)
	}
	if err := checkKVM(); err != nil {
		return binaries, unsupported(err, "use a host with hardware virtualisation (in a VM, turn nested virtualisation on), and load kvm_intel or kvm_amd")
	}
	return binaries, nil
}

func checkKVM() error {
	const getAPIVersion, stable = 0xae00, 12
	f, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("KVM is unusable: %w", err)
	}
	defer f.Close()
	if version, err := unix.IoctlRetInt(int(f.Fd()), getAPIVersion); err != nil || version != stable {
		return errors.New("KVM is unusable: /dev/kvm does not answer as KVM does")
	}
	return nil
}

// hostKey describes what a snapshot needs of the machine that restores it.
func hostKey() string {
	name := kernel.Running()
	key := runtime.GOARCH + name.Release + name.Build
	f, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return key
	}
	defer f.Close()
	// The first processor is enough, and reading all is slow on a large host.
	for lines := bufio.NewScanner(f); lines.Scan() && lines.Text() != ""; {
		switch field, _, _ := strings.Cut(lines.Text(), ":"); strings.TrimSpace(field) {
		case "vendor_id", "cpu family", "model", "model name", "stepping", "microcode", "flags",
			"Features", "CPU implementer", "CPU variant", "CPU part", "CPU revision":
			key += "\n" + lines.Text()
		}
	}
	return key
}

// Prepare returns a running guest that has been reseeded and given nothing.
func (l *launcher) Prepare(ctx context.Context) (*Machine, error) {
	for tries := 1; ; tries++ {
		t, err := l.template(ctx)
		if err != nil {
			return nil, named(err)
		}
		m, err := l.launch(ctx, t, l.config.Start, nil)
		if err == nil {
			return m, nil
		}
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if !t.intact() && tries < 3 {
			continue // another process has replaced the cached files meanwhile
		}
		if errors.Is(err, errRestore) {
			t.machine.Discard()
			err = fmt.Errorf("%w\nthe snapshot may be corrupt, and has been discarded; the next sandbox makes a new one", err)
		}
		return nil, named(err)
	}
}

// String says how sandboxes run, for a report.
func (l *launcher) String() string {
	c := &l.config
	how := map[firecracker.Start]string{firecracker.RestoreFile: "restored from a mapped snapshot", firecracker.RestoreUFFD: "restored through userfaultfd", firecracker.Boot: "booted each time"}
	return fmt.Sprintf("Firecracker %s under its jailer, %d vCPUs, %d MiB, %s", l.binaries.Version, c.VCPUs, c.Memory/mib, how[c.Start])
}
