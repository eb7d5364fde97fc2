// Package plan builds plans: lists of system calls for a helper process to carry
// out. Each layer turns its settings into steps in the caller's process, where it
// can use any Go code. The helper then needs to know no policy, and an error can
// name the step that failed.
//
// This plan opens a file in the helper and sends the descriptor back:
//
//	var p plan.Plan
//	p.Call("open "+name, unix.SYS_OPENAT, plan.CWD, p.String(name), plan.Int(flags)).Opens(plan.A)
//	p.Return(plan.A)
//
// Nothing runs while a plan is being built, so an argument ([Arg]) describes a
// value that the helper will work out. It is one of:
//
//   - a number: [Int]
//   - an address in the plan's data, which is sent with the steps: [Plan.String],
//     [Plan.Bytes], [Struct]
//   - an earlier step's result, kept in a register: [Step.Into], [Step.Opens],
//     [Reg.Arg]
//   - a file that is sent with the plan: [Plan.File], [Plan.Give]
//
// Steps run in order, and the first failure ends the plan. The only control flow
// is [Step.Tolerate], which carries on after chosen errors, and [Step.SkipToHere],
// which then jumps forward.
//
// The methods that build a plan return no errors. The plan remembers the first
// one, and [Plan.Encode] returns it. Package client sends plans, and package wire
// defines their encoding.
package plan

import (
	"encoding/binary"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"github.com/sandbox/sandbox/internal/helper/wire"
)

// Reg is one of the helper's registers, which carry a step's result to later steps.
type Reg uint8

// Registers that keep their descriptors from one plan to the next.
const (
	HostRoot Reg = iota + 1 // the host's root, until the sandbox is sealed
	Root                    // the sandbox's root
	Scratch                 // the file system that holds the private directories
)

// Registers that last for one plan. Temp gives more.
const (
	A Reg = wire.Lasting + iota
	B
	C
	D
	firstTemp
)

// Temps is the number of registers that Temp offers.
const Temps = wire.Registers - int(firstTemp)

// Temp returns a further register that lasts for one plan.
func Temp(i int) Reg { return firstTemp + Reg(i) }

// Arg is an argument of a system call.
type Arg struct {
	kind  wire.ArgKind
	value uint64
}

// Int is an argument that is passed as it is.
func Int[T ~int | ~int32 | ~int64 | ~uint | ~uint32 | ~uint64 | ~uintptr](v T) Arg {
	return Arg{wire.Value, uint64(v)}
}

// Null is zero, or a nil pointer.
var Null Arg

// Arg is the register's value when the step runs.
func (r Reg) Arg() Arg { return Arg{wire.Register, uint64(r)} }

// Plus is the address n bytes after a.
func (a Arg) Plus(n uintptr) Arg { return Arg{a.kind, a.value + uint64(n)} }

// Plan is a list of steps with their data. The zero value is empty.
type Plan struct {
	head     wire.Program
	steps    []wire.Step
	names    []Name
	pointers []uint64 // offsets in data that hold addresses
	data     []byte
	files    []*os.File
	owned    []*os.File // the files that Discard closes
	returns  int        // how many Return steps there are
	err      error      // the first error in building the plan
}

// Name identifies a step when it fails.
type Name struct {
	// Label is for people. No code may depend on its wording.
	Label string
	// Tag is for code. It is empty unless some code acts on this step's failure.
	Tag Tag
}

// Tag marks a kind of step. The package that adds such steps declares the tag.
type Tag string

// Step refers to a step that has been added to a plan. Its methods adjust the step.
type Step struct {
	p *Plan
	i int
}

// Call adds a system call. The label names it in an error.
func (p *Plan) Call(label string, call uintptr, args ...Arg) Step {
	s := wire.Step{Call: uint32(call)}
	for i, a := range args {
		s.Kinds[i], s.Args[i] = a.kind, a.value
	}
	p.steps, p.names = append(p.steps, s), append(p.names, Name{Label: label})
	return Step{p, len(p.steps) - 1}
}

// Grow makes room for more steps, so that a long plan is not copied as it is built.
func (p *Plan) Grow(steps int) {
	p.steps, p.names = slices.Grow(p.steps, steps), slices.Grow(p.names, steps)
}

// Tagged gives the step a tag, which comes back in its error.
func (s Step) Tagged(tag Tag) Step {
	s.p.names[s.i].Tag = tag
	return s
}

// Into keeps the result in r. After a tolerated error that is the negated errno.
func (s Step) Into(r Reg) Step {
	s.p.steps[s.i].Out = uint8(r)
	return s
}

// Opens keeps the result, a descriptor, in r. It is closed when r is next
// written or when the plan ends.
func (s Step) Opens(r Reg) Step {
	s.p.steps[s.i].Opens = true
	return s.Into(r)
}

// Tolerate lets the plan go on after these errors.
func (s Step) Tolerate(errnos ...syscall.Errno) Step {
	for _, e := range errnos {
		s.p.steps[s.i].Tolerate[e/64] |= 1 << (e % 64)
	}
	return s
}

// SkipToHere makes the helper skip all the steps added since s, if s fails with a
// tolerated error.
func (s Step) SkipToHere() { s.p.steps[s.i].Skip = uint16(len(s.p.steps) - 1 - s.i) }

// Store writes the low 32 bits of value at address, which lies in the plan's data.
func (p *Plan) Store(address, value Arg) { p.Call("store", wire.Store, address, value) }

// Release closes the descriptor in r.
func (p *Plan) Release(r Reg) { p.Call("close", wire.Nop).Into(r) }

// Return hands the descriptor in r, if it holds one, to the caller. A plan may
// return up to wire.FilesPerSend.
func (p *Plan) Return(r Reg) {
	p.returns++
	if p.returns > wire.FilesPerSend {
		p.Fail(fmt.Errorf("a plan returns at most %d descriptors", wire.FilesPerSend))
	}
	p.Call("return", wire.Return, Int(int(r)))
}

// Bytes is the address of a copy of b.
func (p *Plan) Bytes(b []byte) Arg {
	at := p.reserve(len(b))
	copy(p.data[at.value:], b)
	return at
}

// String is the address of a NUL-terminated copy of s. If s itself contains a NUL
// the plan fails, because the kernel would read a shorter string.
func (p *Plan) String(s string) Arg {
	if strings.IndexByte(s, 0) >= 0 {
		p.Fail(fmt.Errorf("%q holds a NUL", s))
	}
	at := p.reserve(len(s) + 1)
	copy(p.data[at.value:], s)
	return at
}

// Strings is the address of a NULL-terminated array of strings, as execve takes.
func (p *Plan) Strings(list []string) Arg {
	array := p.reserve(8 * (len(list) + 1))
	for i, s := range list {
		p.Point(array.Plus(uintptr(8*i)), p.String(s))
	}
	return array
}

// Struct is the address of a copy of v, which must hold no Go pointer.
func Struct[T comparable](p *Plan, v T) Arg { return p.Bytes(bytesOf(&v)) }

// Point stores the address target in the 64 bits at field. Both lie in the plan's
// data. It is for structures that contain pointers.
func (p *Plan) Point(field, target Arg) {
	binary.NativeEndian.PutUint64(p.data[field.value:], target.value)
	p.pointers = append(p.pointers, field.value)
}

// Output is the address of n zero bytes that come back with the reply. A plan
// has one output.
func (p *Plan) Output(n int) Arg {
	at := p.reserve(n)
	p.head.OutStart, p.head.OutSize = uint32(at.value), uint32(n)
	return at
}

// reserve adds at least n zero bytes to the data, aligned to 8, and returns their
// address.
func (p *Plan) reserve(n int) Arg {
	at := len(p.data)
	p.data = append(p.data, make([]byte, max(8, (n+7)&^7))...)
	return Arg{wire.Address, uint64(at)}
}

// File is the helper's copy of f, which must stay open until the plan is sent.
func (p *Plan) File(f *os.File) Arg {
	p.files = append(p.files, f)
	return Arg{wire.File, uint64(len(p.files) - 1)}
}

// Give is like File, but the plan closes f once it is sent or discarded.
func (p *Plan) Give(f *os.File) Arg {
	p.owned = append(p.owned, f)
	return p.File(f)
}

// StartIn makes the child that runs the plan start in the cgroup v2 directory dir.
func (p *Plan) StartIn(dir *os.File) { p.head.Cgroup = uint32(p.File(dir).value) + 1 }

// Last marks the plan's command as the sandbox's last. When it ends, the helper
// kills every other process before it reports the exit.
func (p *Plan) Last() { p.head.Last = 1 }

// ReportReaped makes the helper report the CPU time of each child that ends from now on.
func (p *Plan) ReportReaped() { p.head.ReportReaped = 1 }

// Vital makes the helper exit if this plan fails, so that no later plan runs.
func (p *Plan) Vital() { p.head.Vital = 1 }

// Fail records an error in building the plan. Encode returns the first one, so the
// plan is never sent.
func (p *Plan) Fail(err error) {
	if p.err == nil {
		p.err = err
	}
}

// Names returns each step's name, in order.
func (p *Plan) Names() []Name { return p.names }

// Break makes step i fail with ENOSYS, so that tests can inject faults.
func (p *Plan) Break(i int) { p.steps[i] = wire.Step{Call: 1<<16 - 1} }

// Discard closes the files that the plan was given.
func (p *Plan) Discard() {
	for _, f := range p.owned {
		_ = f.Close()
	}
	p.owned = nil
	runtime.KeepAlive(p.files)
}

// Encode appends the plan's wire form to buf, and returns the files to send.
func (p *Plan) Encode(buf []byte) ([]byte, []*os.File, error) {
	if p.err != nil {
		return nil, nil, p.err
	}
	p.head.Steps, p.head.Pointers = uint32(len(p.steps)), uint32(len(p.pointers))
	buf = append(buf, bytesOf(&p.head)...)
	buf = append(buf, sliceBytes(p.steps)...)
	buf = append(buf, sliceBytes(p.pointers)...)
	// The helper takes the address of the data, so it is never empty.
	buf = append(append(buf, p.data...), make([]byte, 8)...)
	if len(buf) > wire.MaxBody {
		return nil, nil, fmt.Errorf("the request is over %d MiB: %w", wire.MaxBody>>20, syscall.E2BIG)
	}
	return buf, p.files, nil
}

func bytesOf[T comparable](v *T) []byte { return sliceBytes(unsafe.Slice(v, 1)) }

func sliceBytes[T comparable](s []T) []byte {
	if len(s) == 0 {
		return nil
	}
	return unsafe.Slice((*byte)(unsafe.Pointer(&s[0])), uintptr(len(s))*unsafe.Sizeof(s[0]))
}
