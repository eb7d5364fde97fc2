//go:build cgo && libseccomp

package seccomp

import (
	"fmt"
	"io"
	"os"

	lib "github.com/seccomp/libseccomp-golang"
	"golang.org/x/sys/unix"
)

// libseccomp compiles the profile's rules with the installed library. Calls
// that are newer than the library are left to the built-in compiler.
func (p *Program) libseccomp() (*delegated, error) {
	pol := p.policy
	fallback := p.kernelAction(pol.fallback, 0)
	f, err := newLibFilter(pol.arch, libAction(fallback))
	if err != nil {
		return nil, fmt.Errorf("libseccomp: %w", err)
	}
	defer f.Release()

	var d delegated
	for nr := range pol.calls {
		c, name := &pol.calls[nr], pol.arch.callName(uint32(nr))
		id, ok := libCall(pol.arch, name)
		if !ok {
			continue
		}
		rules := c.rules
		if len(rules) == 0 {
			rules = []rule{when(c.fallback)}
		} else if p.kernelAction(c.fallback, p.role[nr]) != fallback {
			continue // libseccomp has one default action for all calls
		}
		for _, r := range rules {
			a := p.kernelAction(r.verdict, p.role[nr])
			if a == fallback {
				continue
			}
			for _, conds := range libConds(r.conds) {
				if err := f.AddRuleConditional(id, libAction(a), conds); err != nil {
					return nil, fmt.Errorf("libseccomp: rule for %s: %w", name, err)
				}
			}
		}
		d.covers[nr] = true
	}
	if d.code, err = export(f); err != nil {
		return nil, fmt.Errorf("libseccomp: %w", err)
	}
	return &d, nil
}

func libArch(a arch) lib.ScmpArch {
	if a.name == "arm64" {
		return lib.ArchARM64
	}
	return lib.ArchAMD64
}

// libCall returns the library's id for a call, if it knows the call on a.
func libCall(a arch, name string) (lib.ScmpSyscall, bool) {
	if nr, err := lib.GetSyscallFromNameByArch(name, libArch(a)); err != nil || nr < 0 {
		return 0, false
	}
	id, err := lib.GetSyscallFromName(name)
	return id, err == nil
}

// newLibFilter returns a filter for a alone.
func newLibFilter(a arch, fallback lib.ScmpAction) (*lib.ScmpFilter, error) {
	native, err := lib.GetNativeArch()
	if err != nil {
		return nil, err
	}
	f, err := lib.NewFilter(fallback)
	if err != nil || native == libArch(a) {
		return f, err
	}
	err = f.AddArch(libArch(a))
	if err == nil {
		err = f.RemoveArch(native)
	}
	if err != nil {
		f.Release()
		return nil, err
	}
	return f, nil
}

func libAction(a action) lib.ScmpAction {
	switch data := int16(a); a.kind() {
	case actAllow:
		return lib.ActAllow
	case actLog:
		return lib.ActLog
	case actTrace:
		return lib.ActTrace.SetReturnCode(data)
	case actNotify:
		return lib.ActNotify
	case actErrno:
		return lib.ActErrno.SetReturnCode(data)
	case actTrap:
		return lib.ActTrap
	case actKillThread:
		return lib.ActKillThread
	}
	return lib.ActKillProcess
}

// libConds converts conditions for libseccomp, which has no sets of values. It
// returns one list of conditions for each combination of values. A negated set
// would need more, but those occur only in call.front, which libseccomp never gets.
func libConds(conds []cond) [][]lib.ScmpCondition {
	if len(conds) == 0 {
		return [][]lib.ScmpCondition{nil}
	}
	var all [][]lib.ScmpCondition
	c := conds[0]
	for _, v := range c.values {
		first := lib.ScmpCondition{Argument: uint(c.arg), Operand1: v}
		switch {
		case c.op == opGT && c.not:
			first.Op = lib.CompareLessOrEqual
		case c.op == opGT:
			first.Op = lib.CompareGreater
		case c.op == opGE && c.not:
			first.Op = lib.CompareLess
		case c.op == opGE:
			first.Op = lib.CompareGreaterEqual
		case c.not:
			first.Op = lib.CompareNotEqual
		case c.mask == all64:
			first.Op = lib.CompareEqual
		default:
			first.Op, first.Operand1, first.Operand2 = lib.CompareMaskedEqual, c.mask, v
		}
		for _, others := range libConds(conds[1:]) {
			all = append(all, append([]lib.ScmpCondition{first}, others...))
		}
	}
	return all
}

// export goes through a file, since exporting to memory needs libseccomp 2.6.
func export(f *lib.ScmpFilter) ([]byte, error) {
	fd, err := unix.MemfdCreate("seccomp", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "seccomp")
	defer file.Close()
	if err := f.ExportBPF(file); err != nil {
		return nil, err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	return io.ReadAll(file)
}
