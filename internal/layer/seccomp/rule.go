package seccomp

import "slices"

// action is a filter's return value: SECCOMP_RET_*, with 16 bits of data.
type action uint32

const (
	actKillProcess action = 0x80000000
	actKillThread  action = 0x00000000
	actTrap        action = 0x00030000
	actErrno       action = 0x00050000
	actNotify      action = 0x7fc00000
	actTrace       action = 0x7ff00000
	actLog         action = 0x7ffc0000
	actAllow       action = 0x7fff0000

	actEPERM           = actErrno | 1
	actEBUSY           = actErrno | 16
	actENOSYS          = actErrno | 38
	actENOPROTOOPT     = actErrno | 92
	actEPROTONOSUPPORT = actErrno | 93
	actEOPNOTSUPP      = actErrno | 95
)

func (a action) kind() action { return a &^ 0xffff }

// rank orders actions as the kernel does: the lowest is the strictest.
func (a action) rank() int32 { return int32(a.kind()) }

// runs reports whether the call may go ahead. That includes actTrace, where a
// tracer decides.
func (a action) runs() bool { return a.rank() >= actTrace.rank() }

// reason says which part of the policy refused a call. denial.go gives the remedy
// for each.
type reason uint8

const (
	byProfile reason = iota
	byABI
	bySetID
	byFileCaps
	byTruncate
	byCoreLimit
	bySockets
	byHostIPC
	byOtherProcess
	byGuest
	byIOUring
	byAllocation
	byLockFile
	byOpen
	byBroker
	byID
	byAttribute
	byHabit
)

// visibility says when a refusal is reported to the user.
type visibility uint8

const (
	reported visibility = iota // always
	ifFailed                   // if the command fails, or in explain mode; only visibilityOf returns it
	routine                    // only in explain mode, since ordinary tools try the call and carry on
	silent                     // never
)

// verdict is what happens to a call, and why.
type verdict struct {
	action     action
	reason     reason
	visibility visibility
}

type operator uint8

const (
	opIn operator = iota // the masked argument is one of the values
	opGT
	opGE
)

// cond is a test of one argument.
type cond struct {
	arg    int
	op     operator
	not    bool
	mask   uint64 // for opIn
	values []uint64
}

const (
	// low32 is the mask for an argument of type int. The kernel ignores the upper
	// half of such a register, so a command could evade a rule that compared all 64
	// bits.
	low32 = 1<<32 - 1
	all64 = 1<<64 - 1
)

// masked holds when the argument, ANDed with mask, is one of the values.
func masked(arg int, mask uint64, values ...uint64) cond {
	return cond{arg: arg, mask: mask, values: values}
}

// is holds when an argument of type int is one of the values.
func is(arg int, values ...uint64) cond { return masked(arg, low32, values...) }

func anyBit(arg int, bits uint64) cond { return not(masked(arg, bits, 0)) }

func not(c cond) cond {
	c.not = !c.not
	return c
}

func (c cond) holds(args *[6]uint64) bool {
	switch v := args[c.arg]; c.op {
	case opGT:
		return v > c.values[0] != c.not
	case opGE:
		return v >= c.values[0] != c.not
	default:
		return slices.Contains(c.values, v&c.mask) != c.not
	}
}

// rule gives its verdict when all its conditions hold.
type rule struct {
	verdict
	conds []cond
}

func when(v verdict, conds ...cond) rule { return rule{v, conds} }

// call is the policy for one system call. The first matching rule in front decides,
// or else the first in rules, or else fallback.
type call struct {
	// front holds the rules that override a wider permission, such as guards.
	// libseccomp cannot express those, so this package always compiles them itself.
	front    []rule
	rules    []rule
	fallback verdict
}

func (c *call) decide(args *[6]uint64) verdict {
	for _, rules := range [][]rule{c.front, c.rules} {
		for _, r := range rules {
			if !slices.ContainsFunc(r.conds, func(c cond) bool { return !c.holds(args) }) {
				return r.verdict
			}
		}
	}
	return c.fallback
}

// policy is a profile resolved for one architecture.
type policy struct {
	arch  arch
	calls [tableEnd]call
	// fallback is for the calls that the profile does not mention.
	fallback verdict
	// unlisted is for numbers that are not in the table, such as a newer kernel's
	// calls.
	unlisted verdict
	flags    uint32
}

// newPolicy gives every call in the table the verdict fallback.
func newPolicy(a arch, fallback, unlisted verdict) *policy {
	p := &policy{arch: a, fallback: fallback, unlisted: unlisted}
	for nr := range p.calls {
		p.calls[nr].fallback = unlisted
	}
	for i := range table {
		if nr := table[i].nr[a.column]; nr >= 0 {
			p.calls[nr].fallback = fallback
		}
	}
	return p
}

// set replaces all that the policy says about the named calls.
func (p *policy) set(names string, c call) {
	for nr := range p.arch.numbers(names) {
		p.calls[nr] = c
	}
}

// guard puts refusals ahead of all that the policy says about the named calls.
func (p *policy) guard(names string, rules ...rule) {
	for nr := range p.arch.numbers(names) {
		c := &p.calls[nr]
		if len(c.rules) == 0 && c.fallback.action.rank() < actErrno.rank() {
			continue // the profile kills the caller, which is stricter
		}
		c.front = slices.Concat(rules, c.front)
	}
}

// foreign is the verdict on a call made through another ABI, such as i386 on amd64.
// The same numbers mean different calls there, so the rules cannot be applied.
func foreign() verdict { return verdict{action: actENOSYS, reason: byABI} }

func (p *policy) decide(audit, nr uint32, args *[6]uint64) verdict {
	switch {
	case audit != p.arch.audit:
		return foreign()
	case nr >= x32Bit:
		return absent()
	case nr >= tableEnd:
		return p.unlisted
	}
	return p.calls[nr].decide(args)
}

// decideWithout is the verdict on a call without the guards that have one reason. The
// supervisor uses it for a call that those guards only sent there.
func (p *policy) decideWithout(lifted reason, nr uint32, args *[6]uint64) verdict {
	c := p.calls[nr]
	c.front = slices.DeleteFunc(slices.Clone(c.front), func(r rule) bool { return r.reason == lifted })
	return c.decide(args)
}

func allowed() verdict { return verdict{action: actAllow} }
func refused() verdict { return verdict{action: actEPERM} }

// absent pretends that the kernel lacks a call, so that programs fall back.
func absent() verdict { return verdict{action: actENOSYS, visibility: silent} }
