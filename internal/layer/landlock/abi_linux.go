package landlock

import (
	"errors"
	"fmt"
	"sync"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/host"
)

// The first ABI, that is the first version of Landlock, with each feature.
const (
	ABIRefer    = 2
	ABITruncate = 3
	ABITCP      = 4
	ABIIoctl    = 5
	ABIScopes   = 6
	ABIUnix     = 9
	ABIUDP      = 10
)

// configs lists all that each ABI can restrict, by its number.
func configs() []landlock.Config {
	return []landlock.Config{
		{}, landlock.V1, landlock.V2, landlock.V3, landlock.V4, landlock.V5, landlock.V6,
		landlock.V7, landlock.V8, landlock.V9, landlock.V10, landlock.V11,
	}
}

// ABI returns the highest ABI that the kernel and go-landlock share.
var ABI = sync.OnceValues(func() (int, error) {
	abi, err := ll.LandlockGetABIVersion()
	if err == nil {
		err = checkCalls()
	}
	switch {
	case errors.Is(err, unix.EOPNOTSUPP):
		return 0, unsupported(errors.New("the kernel has Landlock, but it was not switched on at boot"),
			"add landlock to the lsm= list on the kernel's command line"+host.Observe().Outside())
	case err != nil:
		why, remedy := diagnose(host.Observe(), err)
		return 0, unsupported(fmt.Errorf("%s: %w", why, err), remedy)
	}
	// Without this fix, signal scoping breaks threads, and go-landlock counts the kernel as ABI 5.
	const signalErratum = 1 << 1
	errata, err := ll.LandlockGetErrata()
	if abi >= ABIScopes && (err != nil || errata&signalErratum == 0) {
		abi = ABIScopes - 1
	}
	return min(abi, len(configs())-1), nil
})

func unsupported(cause error, remedy string) error {
	return &spec.UnsupportedError{Layer: spec.Landlock, Cause: cause, Remedy: fmt.Sprintf("%s, or pass %s", remedy, spec.Optional(spec.Landlock))}
}

// Check returns the kernel's ABI, if that is enough for the settings.
func Check(s spec.LandlockSettings) (int, error) {
	abi, err := ABI()
	switch {
	case err != nil:
		return 0, err
	case abi < s.MinABI:
		return 0, unsupported(fmt.Errorf("this kernel has ABI %d, and %d was asked for", abi, s.MinABI), "use a newer kernel")
	case abi < ABITCP && len(s.Connect)+len(s.Bind) > 0:
		return 0, unsupported(fmt.Errorf("this kernel has ABI %d, and TCP port rules need %d", abi, ABITCP), "use Linux 6.7 or later")
	}
	return abi, nil
}

// InTheWay reports whether a sandbox with namespaces should leave Landlock out. The first ABI
// refuses every rename and link between directories, which ordinary builds need, and the mounts
// enforce the same view of the files. A policy that names the layer keeps it.
//
// Rules for files also forbid mounting. So where commands nest, only the scopes remain, and an
// ABI without those has nothing to enforce.
func InTheWay(abi int, s spec.LandlockSettings, nests bool) bool {
	return abi > 0 && (abi < ABIRefer && s.MinABI == 0 || nests && abi < ABIScopes)
}

// DescribeLeftOut fills in the row of a layer that was InTheWay.
func DescribeLeftOut(row *spec.LayerStatus, nests bool) {
	if nests {
		row.How = "left out, because it forbids mounting and the mounts enforce the same view"
		describeNesting(row)
		return
	}
	row.How = fmt.Sprintf("left out, because ABI 1 refuses renames between directories and the mounts enforce the same view; %s keeps it", spec.LandlockMinABI)
	row.AddGap("devices", "a device in a read-only grant can be written to")
}

func describeNesting(row *spec.LayerStatus) {
	row.AddGap("nesting", "under "+spec.Nesting+" only the mounts confine files: a device or a socket in a read-only grant can be used, "+
		"and a command can mount its cgroup and change what the caller's user owns there")
}

// Powers tells the other layers what Landlock restricts at an ABI, which is 0 if
// Landlock is not in force.
func Powers(abi int) spec.LandlockPowers {
	return spec.LandlockPowers{ABI: abi, Truncation: abi >= ABITruncate, Ports: abi >= ABITCP, Signals: abi >= ABIScopes}
}

// Describe fills in this layer's row of a report, with what the ABI is too old for.
func (p *Policy) Describe(row *spec.LayerStatus) {
	if p == nil {
		return
	}
	if p.config.HandledAccessFS == 0 {
		row.Enforce(fmt.Sprintf("ABI %d, for signals and abstract Unix sockets only", p.abi))
		describeNesting(row)
		return
	}
	row.Enforce(fmt.Sprintf("ABI %d", p.abi))
	for _, feature := range []struct {
		abi  int
		id   spec.GapID
		text string
	}{
		{ABIRefer, "reparenting", "renaming or linking between directories always fails with EXDEV, which breaks cargo and git mv"},
		{ABITruncate, "truncation", "truncating files is not restricted"},
		{ABITCP, "tcp", "TCP ports cannot be limited"},
		{ABIIoctl, "ioctl", "device ioctls are not restricted"},
		{ABIScopes, "scopes", "signals and abstract Unix sockets are not scoped"},
		{ABIUnix, "unix-sockets", "connecting to a visible Unix socket is not restricted"},
		{ABIUDP, "udp", "UDP is not restricted"},
	} {
		row.AddGapIf(p.abi < feature.abi, feature.id, fmt.Sprintf("%s (needs ABI %d)", feature.text, feature.abi))
	}
}
