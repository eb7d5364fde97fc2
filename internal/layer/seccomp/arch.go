package seccomp

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/spec"
)

//go:generate go run ./gen ztable.go

// entry is a system call. nr holds its number on each architecture, indexed by
// arch.column, or -1 where the architecture lacks the call.
type entry struct {
	name string
	nr   [2]int16
}

// arch is an architecture that filters can be compiled for. Both are
// little-endian and share the constants that this package compares.
type arch struct {
	name   string // GOARCH, which Docker's conditions use too
	audit  uint32 // the AUDIT_ARCH_* value in seccomp_data.arch
	column int    // index into entry.nr
}

// x32Bit marks calls of the x32 ABI, which share amd64's audit value.
const x32Bit = 0x40000000

func archOf(goarch string) (arch, error) {
	switch goarch {
	case "amd64":
		return arch{goarch, 0xc000003e, 0}, nil
	case "arm64":
		return arch{goarch, 0xc00000b7, 1}, nil
	}
	return arch{}, &spec.UnsupportedError{
		Layer:  spec.Seccomp,
		Cause:  fmt.Errorf("no system call table for %s", goarch),
		Remedy: fmt.Sprintf("run on amd64 or arm64, or pass %s", spec.Optional(spec.Seccomp)),
	}
}

func find(name string) (int, bool) {
	return slices.BinarySearchFunc(table[:], name, func(e entry, name string) int {
		return strings.Compare(e.name, name)
	})
}

// known reports whether any architecture has a call of this name.
func known(name string) bool {
	_, ok := find(name)
	return ok
}

// number returns the call's number, if this architecture has the call.
func (a arch) number(name string) (int, bool) {
	i, ok := find(name)
	if !ok {
		return 0, false
	}
	nr := int(table[i].nr[a.column])
	return nr, nr >= 0
}

// numbers yields the number of each call in names, a space-separated list. It skips
// the calls that this architecture lacks.
func (a arch) numbers(names string) func(func(int) bool) {
	return func(yield func(int) bool) {
		for name := range strings.FieldsSeq(names) {
			if nr, ok := a.number(name); ok && !yield(nr) {
				return
			}
		}
	}
}

// callName returns the name of a call, or "" for an unassigned number.
func (a arch) callName(nr uint32) string {
	for i := range table {
		if int64(table[i].nr[a.column]) == int64(nr) {
			return table[i].name
		}
	}
	return ""
}
