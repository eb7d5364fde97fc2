package seccomp

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	moby "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
)

const (
	maxErrno = 4095
	// maxConditions bounds the compiler's work. It is four times as many conditions
	// as would fit in a filter if none shared its code with another.
	maxConditions = 4 * maxInstructions
)

// check finds the errors in a profile that do not depend on the host.
func check(s *moby.Seccomp) error {
	if s.DefaultAction == "" {
		return errors.New(`"defaultAction" is missing`)
	}
	fallback, err := actionOf(s.DefaultAction, s.DefaultErrnoRet)
	if err != nil {
		return fmt.Errorf("defaultAction: %w", err)
	}
	if len(s.Architectures) > 0 && len(s.ArchMap) > 0 {
		return errors.New(`give "architectures" or "archMap", not both`)
	}
	if s.ListenerPath != "" || s.ListenerMetadata != "" {
		return errors.New("a seccomp agent (listenerPath) is not supported")
	}
	if _, err := flagsOf(s.Flags); err != nil {
		return err
	}
	conditions := 0
	for i, sc := range s.Syscalls {
		if err := checkEntry(sc, fallback); err != nil {
			return fmt.Errorf("syscalls[%d]: %w", i, err)
		}
		conditions += len(sc.Args) * len(namesOf(sc))
		if conditions > maxConditions {
			return fmt.Errorf("more than %d argument conditions", maxConditions)
		}
	}
	return nil
}

func checkEntry(sc *moby.Syscall, fallback action) error {
	switch {
	case sc == nil || len(namesOf(sc)) == 0:
		return errors.New(`"names" is missing`)
	case oldName(sc) != "" && len(sc.Names) > 0:
		return errors.New(`give "name" or "names", not both`)
	}
	rules, err := rulesOf(sc)
	if err != nil {
		return err
	}
	// An unknown name may be a call that is newer than our table. Ignoring it is
	// safe, unless this rule refuses the call and the default action would allow
	// it.
	if fallback.runs() && !rules[0].action.runs() {
		for _, name := range namesOf(sc) {
			if !known(name) {
				return fmt.Errorf("cannot refuse unknown system call %q", name)
			}
		}
	}
	// A misspelt condition would silently drop the rule, or keep it.
	const arches = "x86 x32 amd64 arm arm64 loongarch64 loong64 mips mips64 mips64n32 mipsel mipsel64 mipsel64n32 mips3l64n32 ppc ppc64 ppc64le riscv64 s390 s390x"
	for _, f := range []*moby.Filter{sc.Includes, sc.Excludes} {
		if f == nil {
			continue
		}
		for _, name := range f.Arches {
			if !slices.Contains(strings.Fields(arches), name) {
				return fmt.Errorf("unknown architecture %q: want a name such as amd64 or arm64", name)
			}
		}
		for _, name := range f.Caps {
			if !strings.HasPrefix(name, "CAP_") {
				return fmt.Errorf("unknown capability %q: want a name such as CAP_SYS_ADMIN", name)
			}
		}
	}
	return nil
}

func namesOf(sc *moby.Syscall) []string {
	if name := oldName(sc); name != "" {
		return []string{name}
	}
	return sc.Names
}

func oldName(sc *moby.Syscall) string {
	return sc.Name //nolint:staticcheck // Older profiles use it.
}

func actionOf(name specs.LinuxSeccompAction, errno *uint) (action, error) {
	data := action(1) // EPERM
	if errno != nil {
		if *errno > maxErrno {
			return 0, fmt.Errorf("errno %d is above %d", *errno, maxErrno)
		}
		data = action(*errno)
	}
	switch name {
	case specs.ActAllow:
		return actAllow, nil
	case specs.ActErrno:
		return actErrno | data, nil
	case specs.ActKill, specs.ActKillThread:
		return actKillThread, nil
	case specs.ActKillProcess:
		return actKillProcess, nil
	case specs.ActTrap:
		return actTrap, nil
	case specs.ActTrace:
		return actTrace | data, nil
	case specs.ActLog:
		return actLog, nil
	case specs.ActNotify:
		return 0, fmt.Errorf("%s needs a seccomp agent, which is not supported", name)
	}
	return 0, fmt.Errorf("unknown action %q", name)
}

func flagsOf(names []specs.LinuxSeccompFlag) (flags uint32, err error) {
	for _, name := range names {
		switch name {
		case specs.LinuxSeccompFlagLog:
			flags |= flagLog
		case specs.LinuxSeccompFlagSpecAllow:
			flags |= flagSpecAllow
		case "SECCOMP_FILTER_FLAG_TSYNC", specs.LinuxSeccompFlagWaitKillableRecv:
			// Neither applies: a command starts with one thread, and this package,
			// not the profile, sets up the listener.
		default:
			return 0, fmt.Errorf("unknown flag %q", name)
		}
	}
	return flags, nil
}

func condOf(arg specs.LinuxSeccompArg) (cond, error) {
	if arg.Index > 5 {
		return cond{}, fmt.Errorf("argument index %d is above 5", arg.Index)
	}
	c := masked(int(arg.Index), all64, arg.Value)
	switch arg.Op {
	case specs.OpEqualTo:
	case specs.OpNotEqual:
		c.not = true
	case specs.OpGreaterThan, specs.OpLessEqual:
		c.op, c.not = opGT, arg.Op == specs.OpLessEqual
	case specs.OpGreaterEqual, specs.OpLessThan:
		c.op, c.not = opGE, arg.Op == specs.OpLessThan
	case specs.OpMaskedEqual:
		c = masked(c.arg, arg.Value, arg.ValueTwo&arg.Value)
	default:
		return cond{}, fmt.Errorf("unknown operator %q", arg.Op)
	}
	return c, nil
}

// rulesOf converts an entry of a profile into at least one rule. As in runc, all of
// the entry's conditions must hold, unless two of them test the same argument. In
// that case any one condition is enough.
func rulesOf(sc *moby.Syscall) ([]rule, error) {
	a, err := actionOf(sc.Action, sc.ErrnoRet)
	if err != nil {
		return nil, err
	}
	var conds []cond
	var seen [6]bool
	either := false
	for _, arg := range sc.Args {
		c, err := condOf(arg)
		if err != nil {
			return nil, err
		}
		either = either || seen[c.arg]
		seen[c.arg] = true
		conds = append(conds, c)
	}
	if !either {
		return []rule{when(verdict{action: a}, conds...)}, nil
	}
	rules := make([]rule, len(conds))
	for i, c := range conds {
		rules[i] = when(verdict{action: a}, c)
	}
	return rules, nil
}

// applies evaluates an entry's "includes" and "excludes" for a command that holds
// caps. moby's own function cannot be given an architecture.
func applies(sc *moby.Syscall, a arch, kernel moby.KernelVersion, caps []string) bool {
	held := func(name string) bool { return slices.Contains(caps, name) }
	lacked := func(name string) bool { return !held(name) }
	reached := func(v *moby.KernelVersion) bool {
		return cmp.Or(cmp.Compare(kernel.Kernel, v.Kernel), cmp.Compare(kernel.Major, v.Major)) >= 0
	}
	if f := sc.Excludes; f != nil && (slices.Contains(f.Arches, a.name) || slices.ContainsFunc(f.Caps, held) || f.MinKernel != nil && reached(f.MinKernel)) {
		return false
	}
	f := sc.Includes
	return f == nil || !slices.ContainsFunc(f.Caps, lacked) &&
		(len(f.Arches) == 0 || slices.Contains(f.Arches, a.name)) &&
		(f.MinKernel == nil || reached(f.MinKernel))
}

// dockerPolicy resolves a profile as runc and libseccomp do.
func dockerPolicy(s *moby.Seccomp, a arch, caps []string) (*policy, error) {
	kernel, err := kernelVersion()
	if err != nil {
		return nil, err
	}
	fallback, err := actionOf(s.DefaultAction, s.DefaultErrnoRet)
	if err != nil {
		return nil, err
	}
	unlisted := absent()
	if fallback.runs() {
		unlisted = verdict{action: fallback}
	}
	p := newPolicy(a, verdict{action: fallback}, unlisted)
	if p.flags, err = flagsOf(s.Flags); err != nil {
		return nil, err
	}

	newest := -1
	for _, sc := range s.Syscalls {
		if !applies(sc, a, kernel, caps) {
			continue
		}
		rules, err := rulesOf(sc)
		if err != nil {
			return nil, err
		}
		for _, name := range namesOf(sc) {
			if nr, ok := a.number(name); ok {
				newest = max(newest, nr)
				if rules[0].action != fallback {
					p.calls[nr].rules = append(p.calls[nr].rules, rules...)
				}
			}
		}
	}
	for nr := range p.calls {
		p.calls[nr].orderRules()
		if newest >= 0 && nr > newest {
			// The call is newer than any that the profile names, so its author may
			// not have known it. ENOSYS makes programs fall back to an older call.
			if c := &p.calls[nr]; c.fallback != unlisted {
				c.fallback = verdict{action: actENOSYS, visibility: routine}
			}
		}
	}
	// glibc tries clone3 for each new thread, and Node tries io_uring_setup when it
	// starts. Both carry on when refused, so reporting them would be noise.
	if nr, _ := a.number("clone3"); p.calls[nr].fallback.action == actENOSYS {
		p.calls[nr].fallback = absent()
	}
	if nr, _ := a.number("io_uring_setup"); p.calls[nr].fallback.action.kind() == actErrno {
		p.calls[nr].fallback.visibility = routine
	}
	return p, nil
}

// orderRules arranges a call's rules so that taking the first match gives Docker's
// result. There, the first rule without conditions overrides all the others, and
// among rules with conditions the strictest match wins.
func (c *call) orderRules() {
	always := func(r rule) bool {
		return !slices.ContainsFunc(r.conds, func(c cond) bool { return c.op != opIn || c.mask != 0 })
	}
	if i := slices.IndexFunc(c.rules, always); i >= 0 {
		*c = call{fallback: c.rules[i].verdict}
		return
	}
	slices.SortStableFunc(c.rules, func(a, b rule) int { return cmp.Compare(a.action.rank(), b.action.rank()) })

	// Docker's profile has one rule for each socket family. Merged into one rule
	// with a set of values, they need a quarter of the code.
	isSet := func(r rule) bool { return len(r.conds) == 1 && r.conds[0].op == opIn && !r.conds[0].not }
	var merged []rule
	for _, r := range c.rules {
		if n := len(merged) - 1; n >= 0 && isSet(r) && isSet(merged[n]) && merged[n].verdict == r.verdict {
			if last, next := merged[n].conds[0], r.conds[0]; last.arg == next.arg && last.mask == next.mask {
				merged[n] = when(r.verdict, masked(last.arg, last.mask, append(last.values, next.values...)...))
				continue
			}
		}
		merged = append(merged, r)
	}
	c.rules = merged
}
