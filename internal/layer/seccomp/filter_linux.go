package seccomp

import (
	"errors"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/spec"
)

const (
	gapTruncateRefused spec.GapID = "truncate-refused"
	gapNoListener      spec.GapID = "no-listener"
)

// Filter is a policy's compiled program, with the flags that load it. A nil Filter
// stands for a layer that is not in force, and adds no step.
type Filter struct {
	program *Program
	flags   uintptr
	listen  bool
	// variants compile the filters for With, which most policies never need.
	variants map[Extras]func() (*Filter, error)
}

// Extras are the Options that depend on a sandbox's files.
type Extras struct{ Renames, Locks bool }

// NewFilter compiles a policy's profile, with the rules that cover for the layers
// that are missing. o holds what other layers ask of the filter, and NewFilter
// fills in the rest. It returns nil if seccomp is not in force.
func NewFilter(s *spec.Spec, f spec.InForce, o Options) (*Filter, error) {
	if !f.Seccomp {
		return nil, nil
	}
	listenFlags := kernelSupport().listenFlags
	o.Notify = listenFlags != 0
	o.KeepCoreLimit = true
	o.NoTruncate = f.TruncationOpen()
	o.NoHostIPC = !f.Namespaces
	o.Broker, o.HostScratch = f.Broker, s.HostScratch
	o.Guest, o.DockerCompat = s.Guest, s.DockerCompat
	o.OwnNetwork = s.Guest || f.Namespaces && !s.HostNetwork
	o.Observe, o.ObserveExec = s.Explain, s.Explain
	if o.Observe && !o.Notify {
		return nil, &spec.UnsupportedError{
			Cause:  errors.New("explain mode: it needs a seccomp listener, and an outer sandbox holds the only one"),
			Remedy: "run without it",
		}
	}
	switch {
	case f.Namespaces:
	case s.HostNetwork:
		o.Sockets = SocketsInet
	case f.Egress:
		o.Sockets = SocketsTCP
	default:
		o.Sockets = SocketsNone
	}
	program, err := Compile(s.Seccomp, o)
	if err != nil {
		return nil, err
	}
	filter := &Filter{program: program, flags: uintptr(program.Flags()) | listenFlags, listen: o.Notify}
	filter.variants = map[Extras]func() (*Filter, error){}
	for _, x := range []Extras{{Renames: true}, {Locks: true}, {Renames: true, Locks: true}} {
		filter.variants[x] = sync.OnceValues(func() (*Filter, error) {
			o := o
			o.Renames, o.Locks = x.Renames, x.Locks
			program, err := Compile(s.Seccomp, o)
			variant := *filter
			variant.program = program
			return &variant, err
		})
	}
	return filter, nil
}

// Listens reports whether commands under the filter have a supervisor.
func (f *Filter) Listens() bool { return f != nil && f.listen }

// With returns the same filter with some Extras. f has to listen.
func (f *Filter) With(x Extras) (*Filter, error) {
	if x == (Extras{}) {
		return f, nil
	}
	return f.variants[x]()
}

// Load adds the step that puts the filter on a child of the helper. The plan then
// returns the filter's listener, if it has one, for Supervise. A profile may
// refuse any call, so only the steps of Exec may follow.
func (f *Filter) Load(p *plan.Plan) {
	if f == nil {
		return
	}
	code := f.program.Bytes()
	prog := plan.Struct(p, struct { // struct sock_fprog
		length uint16
		code   uint64
	}{length: uint16(len(code) / int(unsafe.Sizeof(unix.SockFilter{})))})
	p.Point(prog.Plus(8), p.Bytes(code))
	step := p.Call("load the seccomp filter", unix.SYS_SECCOMP, plan.Int(unix.SECCOMP_SET_MODE_FILTER), plan.Int(f.flags), prog)
	if f.listen {
		step.Opens(plan.C)
		p.Return(plan.C)
	}
}

// Exec adds an execve that the filter lets through, whatever the profile says
// about execve. It is for starting the command itself.
func Exec(p *plan.Plan, label string, file, argv, envp plan.Arg) plan.Step {
	return p.Call(label, unix.SYS_EXECVE, file, argv, envp, plan.Null, plan.Null, plan.Int(uint64(FirstExec)))
}

// Supervise takes over the listener that Load returned, and reports the command's
// calls to sink. It ends by itself with the last process under that command's filter.
func (f *Filter) Supervise(listener int, sink Sink) {
	// The supervisor would need a further descriptor to poll a blocking one.
	_ = unix.SetNonblock(listener, true)
	Supervise(os.NewFile(uintptr(listener), "seccomp listener"), f.program, sink)
}

// Describe fills in this layer's row of a report.
func (f *Filter) Describe(row *spec.LayerStatus, s *spec.Spec, inForce spec.InForce) {
	if f == nil {
		return
	}
	row.Enforce(s.Seccomp.String())
	row.AddGapIf(inForce.TruncationOpen(), gapTruncateRefused,
		"it stops truncation in Landlock's place and cannot see paths, so truncate(2) is refused in writable grants too; ftruncate works")
	row.AddGapIf(!f.listen, gapNoListener, "refused calls are not named in Denials, because an outer sandbox holds the only listener")
}
