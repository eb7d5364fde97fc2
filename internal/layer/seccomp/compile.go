package seccomp

import (
	"cmp"
	"fmt"
	"runtime"

	"github.com/sandbox/sandbox/internal/spec"
)

// Sockets limits which sockets a command may create. It is for sandboxes that have no
// network namespace.
type Sockets uint8

const (
	// SocketsByProfile adds no limit to the profile's.
	SocketsByProfile Sockets = iota
	// SocketsNone allows only connected pairs of Unix sockets.
	SocketsNone
	// SocketsTCP also allows outgoing TCP, in the forms that Landlock's port
	// rules cover.
	SocketsTCP
	// SocketsInet allows the pairs, TCP, UDP and routing netlink.
	SocketsInet
)

// Options adapt a filter to the sandbox's other layers. The refusals that they add
// apply whatever the profile says.
type Options struct {
	// Arch is a GOARCH. The default is the running program's.
	Arch string
	// NoSetID refuses to make set-uid and set-gid files.
	NoSetID bool
	// NoFileCaps refuses to set extended attributes, among which are a file's capabilities.
	// With Notify, Sink.SetID may make the calls that this and NoSetID refuse.
	NoFileCaps bool
	// DockerCompat adds to Docker's profile and the default one what Docker's capabilities are for.
	DockerCompat bool
	// NoTruncate refuses to truncate a file that is not opened for writing.
	NoTruncate bool
	// KeepCoreLimit keeps RLIMIT_CORE as it is when the filter is loaded.
	KeepCoreLimit bool
	Sockets       Sockets
	// Broker, together with Notify, also allows the sockets that Sink.Socket can keep from
	// the host's, and hands it their calls.
	Broker spec.BrokerPowers
	// HostScratch lets a command with a broker list the host's addresses.
	HostScratch bool
	// HasEgressPolicy keeps denials from advising the host's network, which
	// would bypass that policy. It changes no verdict.
	HasEgressPolicy bool
	// NoHostIPC refuses System V IPC, POSIX message queues, and changes to
	// other processes' limits and scheduling. With Notify, a process may still
	// name its own threads and descendants; it has to be in the supervisor's
	// PID namespace.
	NoHostIPC bool
	// OwnNetwork says that commands share their network namespace with nothing of the host's.
	// The default profile then lets them list its sockets.
	OwnNetwork bool
	// Guest refuses AF_VSOCK.
	Guest bool
	// Reserve, together with Notify, lets Sink.Reserve decide on large calls of
	// fallocate.
	Reserve bool
	// Renames, together with Notify, shows the allowed calls of rename to Sink.Rename.
	Renames bool
	// Locks, together with Notify, shows Sink.Observe the calls that may create one of
	// git's lock files.
	Locks bool
	// Opens, together with Notify, shows some calls to Sink.Observe and Sink.Open.
	Opens Opens
	// IDs, together with Notify, shows Sink.Observe the calls that name other ids.
	IDs WatchedIDs
	// Habits, together with Notify, shows Sink.Observe the calls by which sudo and setcap find
	// that they lack rights.
	Habits bool
	// Obstacles keep denials from giving advice that would not help.
	Obstacles Obstacles
	// Notify sends refused calls to Supervise, which reports them.
	Notify bool
	// Observe implies Notify, and also sends allowed calls that take a path,
	// and the refusals that ordinary tools tolerate.
	Observe bool
	// ObserveExec extends Observe to execve. The execve that starts the command comes
	// before the caller has the listener, so that one call must carry FirstExec.
	ObserveExec bool
}

// FirstExec, passed as execve's unused sixth argument, hides the call from
// Options.ObserveExec. It allows nothing that the filter would refuse.
const FirstExec = 0x5a4d0e7c

// Program is a compiled filter. It is immutable.
type Program struct {
	code    []byte
	policy  *policy
	options Options
	changes []spec.SyscallChange
	role    [tableEnd]role
}

// role marks the calls that do not follow the usual rule for notifying the
// supervisor.
type role uint8

const (
	// roleUnsupervised calls never notify. A starting command makes them before the
	// caller has the listener, so they would wait for ever.
	roleUnsupervised role = iota + 1
	// roleObserved calls notify even when they are allowed.
	roleObserved
)

const (
	unsupervisedCalls = "execve execveat exit exit_group"
	renameCalls       = "rename renameat renameat2"
)

// ObservedCalls is the space-separated list of calls that Options.Observe reports.
const ObservedCalls = `
	access chdir chmod chown creat faccessat faccessat2 fchmodat fchmodat2 fchownat lchown link linkat lstat mkdir
	mkdirat mknod mknodat newfstatat open openat openat2 readlink readlinkat rename renameat renameat2 rmdir stat statx
	symlink symlinkat truncate unlink unlinkat utimensat`

// Bytes returns the array of struct sock_filter. The caller must not change it.
func (p *Program) Bytes() []byte { return p.code }

// Flags returns the SECCOMP_FILTER_FLAG_* bits that the profile asks for. The
// loader adds those for a listener.
func (p *Program) Flags() uint32 { return p.policy.flags }

// Compile builds the filter for p. Docker's conditions on the kernel's version
// are judged against the running kernel, and the command is taken to hold no
// capability, or with Options.DockerCompat Docker's own.
func Compile(p spec.Profile, o Options) (*Program, error) {
	a, err := archOf(cmp.Or(o.Arch, runtime.GOARCH))
	if err != nil {
		return nil, err
	}
	if o.Sockets > SocketsInet {
		return nil, fmt.Errorf("unknown socket mode %d", o.Sockets)
	}
	o.Notify = o.Notify || o.Observe
	pol, err := resolve(p.Data(), a, o)
	if err != nil {
		return nil, err
	}
	pol.selectOpens(o)
	pol.watchIDs(o)
	pol.watchHabits(o)
	if o.Locks && o.Notify && !p.Data().Libseccomp {
		pol.observeLocks()
	}
	pol.addGuards(o)
	pol.guardAllocation(o)

	prog := &Program{policy: pol, options: o, changes: p.Data().Changes}
	for nr := range a.numbers(unsupervisedCalls) {
		prog.role[nr] = roleUnsupervised
	}
	if o.Renames {
		for nr := range a.numbers(renameCalls) {
			prog.role[nr] = roleObserved
		}
	}
	if o.Observe {
		for nr := range a.numbers(ObservedCalls) {
			prog.role[nr] = roleObserved
		}
		nr, _ := a.number("execve")
		if o.ObserveExec && len(pol.calls[nr].rules) == 0 && pol.calls[nr].fallback == allowed() {
			prog.role[nr] = roleObserved
			pol.calls[nr].front = []rule{when(verdict{action: actAllow, visibility: silent}, is(5, FirstExec))}
		}
	}
	tail := new(delegated)
	if p.Data().Libseccomp {
		if tail, err = prog.libseccomp(); err != nil {
			return nil, err
		}
	}
	if prog.code, err = prog.build(tail); err != nil {
		return nil, err
	}
	return prog, nil
}

// kernelAction returns what the filter returns for a verdict: either the verdict's
// own action, or a notification of the supervisor.
func (p *Program) kernelAction(v verdict, r role) action {
	switch {
	case !p.options.Notify || r == roleUnsupervised:
	case v == allowed() && r == roleObserved, p.reports(v):
		return actNotify
	}
	return v.action
}

// reports reports whether a verdict is a refusal that the user should be told about.
func (p *Program) reports(v verdict) bool {
	return v.action.kind() == actErrno && (v.visibility == reported || v.visibility == routine && p.options.Observe)
}

// delegated is the part of a filter that libseccomp compiled. It goes at the end of
// the program, as its tail. The zero value covers no call.
type delegated struct {
	code   []byte
	covers [tableEnd]bool
}

// build compiles the guards, and the rules of every call that tail does not cover.
func (p *Program) build(tail *delegated) ([]byte, error) {
	g := newGraph()
	spans := make([]span, 0, 128)
	extend := func(first uint32, target ref) {
		if len(spans) == 0 || spans[len(spans)-1].target != target {
			spans = append(spans, span{first, target})
		}
	}
	for nr := range p.policy.calls {
		c := &p.policy.calls[nr]
		leaf := func(v verdict) action { return p.kernelAction(v, p.role[nr]) }
		var target ref
		if tail.covers[nr] {
			target = g.add(node{kind: nodeTail})
		} else {
			target = g.rules(c.rules, leaf, g.ret(leaf(c.fallback)))
		}
		extend(uint32(nr), g.rules(c.front, leaf, target))
	}
	extend(tableEnd, g.ret(p.kernelAction(p.policy.unlisted, 0)))
	extend(x32Bit, g.ret(absent().action))
	root := g.equal(archWord(), p.policy.arch.audit, g.dispatch(spans), g.ret(p.kernelAction(foreign(), 0)))
	return g.assemble(root, tail.code)
}
