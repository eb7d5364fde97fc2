package landlock

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"unsafe"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/spec"
)

// Rights is a set of file rights.
type Rights uint64

// The sets that rules use. None of them allows making a device file.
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
	Path   string // free of symlinks
	Rights Rights
	Dir    bool
	// Optional skips the rule if the path cannot be opened.
	Optional bool
}

// Policy is the part of a ruleset that does not change between sandboxes. A nil
// Policy stands for a layer that is not in force, and adds no step.
type Policy struct {
	abi    int
	paths  []spec.Grant // beyond those of the view
	config landlock.Config
	ports  []landlock.Rule
}

// New compiles a policy's Landlock settings. It returns nil if Landlock is not in force.
func New(policy *spec.Spec, f spec.InForce) *Policy {
	if !f.Landlock.On() {
		return nil
	}
	s, full := policy.Landlock, configs()[f.Landlock.ABI]
	p := &Policy{abi: f.Landlock.ABI, paths: s.Paths, config: landlock.Config{HandledAccessFS: full.HandledAccessFS, Scoped: full.Scoped}}
	if f.Namespaces && f.Seccomp && policy.Seccomp.Nests() {
		p.config.HandledAccessFS = 0 // see InTheWay
	}
	if !f.Namespaces && !policy.HostNetwork {
		// The sandbox is on the host's network and must not use it. So every port is
		// refused, as far as the ABI goes, except those that Enforce opens.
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

// pathBeneath is the kernel's struct landlock_path_beneath_attr. That one is packed,
// so the kernel ignores the four bytes of padding at the end of this one.
type pathBeneath struct {
	rights uint64
	parent int32
}

// Enforce adds the steps that confine the helper's main thread, and so every
// command that it starts. connect lists further TCP ports that commands may reach.
// Landlock forbids mounting, so these steps have to follow the last mount.
func (p *Policy) Enforce(steps *plan.Plan, files Files, connect []uint16) {
	if p == nil {
		return
	}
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
	for _, r := range files.rules(p.paths) {
		rights := r.Rights & Rights(p.config.HandledAccessFS)
		if !r.Dir {
			rights &= fileRights
		}
		if rights == 0 {
			continue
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
