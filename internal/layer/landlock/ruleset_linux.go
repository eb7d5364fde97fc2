package landlock

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"unsafe"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/spec"
)

// The first ABI with each feature.
const (
	ABIRefer    = 2
	ABITruncate = 3
	ABITCP      = 4
	ABIScopes   = 6
	ABIUnix     = 9
	ABIUDP      = 10
)

// Rights is a set of file rights.
type Rights uint64

// The sets that rules use. Nothing may make a device.
const (
	Read    Rights = ll.AccessFSExecute | ll.AccessFSReadFile | ll.AccessFSReadDir
	List    Rights = ll.AccessFSReadDir
	Device  Rights = ll.AccessFSReadFile | ll.AccessFSWriteFile | ll.AccessFSTruncate | ll.AccessFSIoctlDev
	Connect Rights = ll.AccessFSResolveUnix
	Write   Rights = ^Rights(ll.AccessFSMakeChar | ll.AccessFSMakeBlock)

	fileRights = Device | Connect | ll.AccessFSExecute
)

// Rule gives rights beneath a path, as the command sees it.
type Rule struct {
	Path   string // free of links
	Rights Rights
	Dir    bool
	// Optional passes over a path that is not there.
	Optional bool
}

// Policy is the part of a ruleset that does not change between sandboxes.
type Policy struct {
	ABI    int
	config landlock.Config
	ports  []landlock.Rule
}

func configs() []landlock.Config {
	return []landlock.Config{
		{}, landlock.V1, landlock.V2, landlock.V3, landlock.V4, landlock.V5, landlock.V6,
		landlock.V7, landlock.V8, landlock.V9, landlock.V10, landlock.V11,
	}
}

// ABI returns the highest ABI that the kernel and go-landlock share.
var ABI = sync.OnceValues(func() (int, error) {
	abi, err := ll.LandlockGetABIVersion()
	switch {
	case errors.Is(err, unix.EOPNOTSUPP):
		return 0, unsupported(errors.New("the kernel has Landlock, but it was not switched on at boot"),
			"add landlock to the lsm= list on the kernel's command line")
	case err != nil:
		return 0, unsupported(fmt.Errorf("the kernel lacks Landlock, or a container's filter refuses it: %w", err),
			"use Linux 5.13 or later with CONFIG_SECURITY_LANDLOCK")
	}
	// Without this fix, signal scoping breaks threads, and go-landlock counts the kernel as ABI 5.
	const signalErratum = 1 << 1
	if errata, err := ll.LandlockGetErrata(); abi >= ABIScopes && (err != nil || errata&signalErratum == 0) {
		abi = ABIScopes - 1
	}
	return min(abi, len(configs())-1), nil
})

func unsupported(cause error, remedy string) error {
	return &spec.UnsupportedError{Layer: spec.Landlock, Cause: cause, Remedy: remedy + ", or pass sandbox.Optional(sandbox.Landlock)"}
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

// New compiles the settings at an ABI. With closed, every port that Enforce does
// not open is refused, as far as the ABI goes: the sandbox is on the host's
// network and must not use it.
func New(abi int, s spec.LandlockSettings, closed bool) *Policy {
	full := configs()[abi]
	p := &Policy{ABI: abi, config: landlock.Config{HandledAccessFS: full.HandledAccessFS, Scoped: full.Scoped}}
	if closed {
		p.config.HandledAccessNet = full.HandledAccessNet
		return p
	}
	for _, port := range s.Connect {
		p.config.HandledAccessNet |= ll.AccessNetConnectTCP
		p.ports = append(p.ports, landlock.ConnectTCP(port))
	}
	for _, port := range s.Bind {
		p.config.HandledAccessNet |= ll.AccessNetBindTCP
		p.ports = append(p.ports, landlock.BindTCP(port))
	}
	return p
}

// pathBeneath is the kernel's struct, which is packed: its last four bytes are ignored.
type pathBeneath struct {
	rights uint64
	parent int32
}

// Enforce adds the steps that confine the helper's main thread, and so every
// command. Landlock forbids mounting, so they have to follow the last mount.
func (p *Policy) Enforce(steps *plan.Plan, rules []Rule, connect []uint16) {
	ports := slices.Clone(p.ports)
	for _, port := range connect {
		ports = append(ports, landlock.ConnectTCP(port))
	}
	fd, flags, err := p.config.NewRulesetFD(ports...)
	if err == nil && fd < 0 {
		err = errors.New("there is nothing to enforce")
	}
	if err != nil {
		steps.Fail(fmt.Errorf("make a Landlock ruleset: %w", err))
		return
	}
	ruleset := steps.Give(os.NewFile(uintptr(fd), "landlock"))
	for _, r := range rules {
		rights := r.Rights & Rights(p.config.HandledAccessFS)
		if !r.Dir {
			rights &= fileRights
		}
		label := "add a Landlock rule for " + r.Path
		open := steps.Open(label, plan.A, plan.CWD, r.Path, unix.OpenHow{Flags: unix.O_PATH, Resolve: unix.RESOLVE_NO_SYMLINKS})
		attr := plan.Struct(steps, pathBeneath{rights: uint64(rights)})
		steps.Store(attr.Plus(unsafe.Offsetof(pathBeneath{}.parent)), plan.A.Arg())
		steps.Call(label, unix.SYS_LANDLOCK_ADD_RULE, ruleset, plan.Int(unix.LANDLOCK_RULE_PATH_BENEATH), attr)
		if r.Optional {
			open.Tolerate(unix.ENOENT, unix.ENOTDIR, unix.EACCES, unix.ELOOP).SkipToHere()
		}
	}
	steps.Call("enforce Landlock", unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, plan.Int(flags))
}

// Gaps lists what Landlock itself cannot enforce at an ABI.
func Gaps(abi int) []spec.Gap {
	var gaps []spec.Gap
	for _, f := range []struct {
		abi int
		gap string
	}{
		{ABIRefer, "renaming or linking between folders is always refused"},
		{ABITruncate, "truncating files is not restricted"},
		{ABITCP, "TCP ports cannot be limited"},
		{5, "device ioctls are not restricted"},
		{ABIScopes, "signals and abstract Unix sockets are not scoped"},
		{ABIUnix, "connecting to a visible Unix socket is not restricted"},
		{ABIUDP, "UDP is not restricted"},
	} {
		if abi < f.abi {
			gaps = append(gaps, spec.Gap{Text: fmt.Sprintf("%s (needs ABI %d)", f.gap, f.abi)})
		}
	}
	return gaps
}
