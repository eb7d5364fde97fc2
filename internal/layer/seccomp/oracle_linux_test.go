//go:build cgo && libseccomp

package seccomp

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	moby "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	lib "github.com/seccomp/libseccomp-golang"

	"github.com/sandbox/sandbox/internal/spec"
)

// oracle hands OCI rules to libseccomp as runc does, sharing none of the
// package's reading of them.
func oracle(t *testing.T, s *specs.LinuxSeccomp, a arch) machine {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	act := func(name specs.LinuxSeccompAction, errno *uint) lib.ScmpAction {
		code := int16(1)
		if errno != nil {
			code = int16(*errno)
		}
		return map[specs.LinuxSeccompAction]lib.ScmpAction{
			specs.ActAllow: lib.ActAllow, specs.ActErrno: lib.ActErrno, specs.ActKill: lib.ActKillThread,
			specs.ActKillProcess: lib.ActKillProcess, specs.ActTrap: lib.ActTrap, specs.ActLog: lib.ActLog, specs.ActTrace: lib.ActTrace,
		}[name].SetReturnCode(code)
	}
	ops := map[specs.LinuxSeccompOperator]lib.ScmpCompareOp{
		specs.OpEqualTo: lib.CompareEqual, specs.OpNotEqual: lib.CompareNotEqual, specs.OpLessThan: lib.CompareLess,
		specs.OpLessEqual: lib.CompareLessOrEqual, specs.OpGreaterThan: lib.CompareGreater,
		specs.OpGreaterEqual: lib.CompareGreaterEqual, specs.OpMaskedEqual: lib.CompareMaskedEqual,
	}
	fallback := act(s.DefaultAction, s.DefaultErrnoRet)
	f, err := newLibFilter(a, fallback)
	must(err)
	defer f.Release()
	for _, sc := range s.Syscalls {
		var conds []lib.ScmpCondition
		indexes := map[uint]bool{}
		for _, arg := range sc.Args {
			conds = append(conds, lib.ScmpCondition{Argument: arg.Index, Op: ops[arg.Op], Operand1: arg.Value, Operand2: arg.ValueTwo})
			indexes[arg.Index] = true
		}
		rules := [][]lib.ScmpCondition{conds}
		if len(indexes) < len(conds) {
			rules = slices.Collect(slices.Chunk(conds, 1))
		}
		for _, name := range sc.Names {
			if id, ok := libCall(a, name); ok && act(sc.Action, sc.ErrnoRet) != fallback {
				for _, conds := range rules {
					must(f.AddRuleConditional(id, act(sc.Action, sc.ErrnoRet), conds))
				}
			}
		}
	}
	code, err := export(f)
	must(err)
	return interpret(t, code)
}

// agree compares verdicts on every call that both compilers know. Where s is
// given, theirs lacks the ENOSYS for calls newer than s, which runc patches in.
func agree(t *testing.T, prog *Program, theirs machine, s *specs.LinuxSeccomp) {
	t.Helper()
	a, ours := prog.policy.arch, interpret(t, prog.Bytes())
	newest := tableEnd
	if s != nil && !slices.Contains([]specs.LinuxSeccompAction{specs.ActAllow, specs.ActLog, specs.ActTrace}, s.DefaultAction) {
		newest = 0
		for _, sc := range s.Syscalls {
			for _, name := range sc.Names {
				nr, _ := a.number(name)
				newest = max(newest, nr)
			}
		}
	}
	compared := 0
	for nr := range uint32(tableEnd) {
		name := a.callName(nr)
		if _, ok := libCall(a, name); !ok {
			continue
		}
		if id, _ := lib.GetSyscallFromNameByArch(name, libArch(a)); uint32(id) != nr {
			t.Fatalf("%s is %d here and %d in libseccomp", name, nr, id)
		}
		compared++
		for _, args := range boundaries(&prog.policy.calls[nr]) {
			want := theirs.run(a.audit, nr, args)
			if int(nr) > newest {
				want = actENOSYS
			}
			if got := ours.run(a.audit, nr, args); got != want {
				t.Errorf("%s%#x: %#x, but libseccomp says %#x; rules %+v", name, args, got, want, prog.policy.calls[nr])
				break
			}
		}
	}
	if compared < 280 {
		t.Errorf("compared only %d calls", compared)
	}
}

func TestOracleDocker(t *testing.T) {
	eachArch(t, func(t *testing.T, a arch) {
		// moby resolves for the running architecture. The entries that differ
		// name calls that only one of the two has, so give it them all.
		s, err := moby.GetDefaultProfile(&specs.Spec{Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{}}})
		if err != nil {
			t.Fatal(err)
		}
		if runtime.GOARCH != "amd64" {
			s.Syscalls = append(s.Syscalls, specs.LinuxSyscall{Names: []string{"arch_prctl", "modify_ldt"}, Action: specs.ActAllow})
		}
		agree(t, compile(t, Docker(), Options{Arch: a.name}), oracle(t, s, a), s)
	})
}

func TestOracleRandom(t *testing.T) {
	eachArch(t, func(t *testing.T, a arch) {
		for seed := range seeds() {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				s, p, err := randomProfile(seed, false)
				if err != nil {
					t.Fatal(err)
				}
				agree(t, compile(t, p, Options{Arch: a.name}), oracle(t, &s, a), &s)
			})
		}
	})
}

// The default has no form in Docker's format, so this is also its oracle.
func TestCompilersAgree(t *testing.T) {
	_, random, err := randomProfile(3, false)
	if err != nil {
		t.Fatal(err)
	}
	eachArch(t, func(t *testing.T, a arch) {
		for _, p := range []spec.Profile{{}, Docker(), spec.Profile{}.Allow("ptrace").Deny("mkdirat"), random} {
			for _, o := range optionSets() {
				o.Arch = a.name
				ours, theirs := compile(t, p, o), compile(t, p.WithLibseccomp(), o)
				agree(t, ours, interpret(t, theirs.Bytes()), nil)
				matchesPolicy(t, theirs)
				d, err := theirs.libseccomp()
				if err != nil {
					t.Fatal(err)
				}
				if n := len(slices.DeleteFunc(d.covers[:], func(c bool) bool { return !c })); n < 270 {
					t.Errorf("libseccomp compiled only %d calls", n)
				}
			}
		}
	})
}

func TestKernelTakesLibseccomp(t *testing.T) {
	got, denials := confined(t, spec.Profile{}.WithLibseccomp(), Options{Notify: true}, "ptrace", "tcp")
	if want := []string{"EPERM", "ok"}; !slices.Equal(got, want) || len(denials) != 1 {
		t.Errorf("got %v with denials %v, want %v with one", got, denials, want)
	}
}
