package mounts

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/sandbox/sandbox/internal/helper/plan"
	"github.com/sandbox/sandbox/internal/helper/wire"
)

// step is one system call of a plan, as the helper receives it.
type step struct {
	wire.Step
	tag  plan.Tag
	data []byte // what the plan's address arguments point into
}

type steps []step

func decode(t *testing.T, p *plan.Plan) steps {
	t.Helper()
	encoded, _, err := p.Encode(nil)
	if err != nil {
		t.Fatal(err)
	}
	r := bytes.NewBuffer(encoded)
	var head wire.Program
	if err := binary.Read(r, binary.NativeEndian, &head); err != nil {
		t.Fatal(err)
	}
	raw := make([]wire.Step, head.Steps)
	if err := binary.Read(r, binary.NativeEndian, raw); err != nil {
		t.Fatal(err)
	}
	r.Next(8 * int(head.Pointers))
	all := make(steps, len(raw))
	for i := range raw {
		all[i] = step{raw[i], p.Names()[i].Tag, r.Bytes()}
	}
	return all
}

// text returns argument i as a string, or "" if it is not an address.
func (s step) text(i int) string {
	if s.Kinds[i] != wire.Address {
		return ""
	}
	text, _, _ := bytes.Cut(s.data[s.Args[i]:], []byte{0})
	return string(text)
}

// field returns the nth 64-bit field of the struct that argument i points to.
func (s step) field(i, n int) uint64 {
	return binary.NativeEndian.Uint64(s.data[s.Args[i]+8*uint64(n):])
}

// uses reports whether argument i is the register r.
func (s step) uses(i int, r plan.Reg) bool {
	return s.Kinds[i] == wire.Register && s.Args[i] == uint64(r)
}

// only returns the steps that make one of the system calls.
func (all steps) only(calls ...uint32) steps {
	return slices.DeleteFunc(slices.Clone(all), func(s step) bool { return !slices.Contains(calls, s.Call) })
}

// index returns the position of the first step that matches, which must exist.
func (all steps) index(t *testing.T, what string, match func(step) bool) int {
	t.Helper()
	i := slices.IndexFunc(all, match)
	if i < 0 {
		t.Fatalf("the plan has no step to %s", what)
	}
	return i
}

func calls(call uint32) func(step) bool { return func(s step) bool { return s.Call == call } }
