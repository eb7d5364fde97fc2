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
	actEPROTONOSUPPORT = actErrno | 93
	actEOPNOTSUPP      = actErrno | 95
)

func (a action) kind() action { return a &^ 0xffff }

// rank orders actions as the kernel does: the lowest is the strictest.
func (a action) rank() int32 { return int32(a.kind()) }

// runs reports whether the call may go ahead, at a tracer's word if need be.
func (a action) runs() bool { return a.rank() >= actTrace.rank() }

// reason tells which part of the policy refused a call, and so its remedy.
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
	byOpaque
	byAllocation
)

// volume says when a refusal is reported.
type volume uint8

const (
	named   volume = iota
	routine        // ordinary tools try it and carry on: only in explain mode
	silent
)

// verdict is what happens to a call, and why.
type verdict struct {
	action action
	reason reason
	volume volume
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
	// The kernel ignores the upper half of an int argument, so a rule that
	// looked at it could be dodged.
	low32 = 1<<32 - 1
	all64 = 1<<64 - 1
)

func masked(arg int, mask uint64, values ...uint64) cond {
	return cond{arg: arg, mask: mask, values: values}
}

// is tests an int argument.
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

// call is the policy for one system call: the first rule to match decides,
// looking at front, then at rules.
type call struct {
	// front is what libseccomp cannot express, and is compiled here whichever
	// compiler is chosen: refusals that override a wider permission.
	front []rule
	rules []rule
	rest  verdict
}

func (c *call) decide(args *[6]uint64) verdict {
	for _, rules := range [][]rule{c.front, c.rules} {
		for _, r := range rules {
			if !slices.ContainsFunc(r.conds, func(c cond) bool { return !c.holds(args) }) {
				return r.verdict
			}
		}
	}
	return c.rest
}

// policy is a profile resolved for one architecture.
type policy struct {
	arch  arch
	calls [tableEnd]call
	// rest is for the calls that the profile does not mention.
	rest verdict
	// newer is for numbers that have no name in the table.
	newer verdict
	flags uint32
}

// newPolicy gives every call the verdict rest.
func newPolicy(a arch, rest, newer verdict) *policy {
	p := &policy{arch: a, rest: rest, newer: newer}
	for nr := range p.calls {
		p.calls[nr].rest = newer
	}
	for i := range table {
		if nr := table[i].nr[a.column]; nr >= 0 {
			p.calls[nr].rest = rest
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
		if len(c.rules) == 0 && c.rest.action.rank() < actErrno.rank() {
			continue // the profile kills the caller, which is stricter
		}
		c.front = slices.Concat(rules, c.front)
	}
}

// foreign is the verdict on another ABI, whose numbers mean other calls.
func foreign() verdict { return verdict{action: actENOSYS, reason: byABI} }

func (p *policy) decide(audit, nr uint32, args *[6]uint64) verdict {
	switch {
	case audit != p.arch.audit:
		return foreign()
	case nr >= x32Bit:
		return absent()
	case nr >= tableEnd:
		return p.newer
	}
	return p.calls[nr].decide(args)
}

func allowed() verdict { return verdict{action: actAllow} }
func refused() verdict { return verdict{action: actEPERM} }

// absent pretends that the kernel lacks a call, so that programs fall back.
func absent() verdict { return verdict{action: actENOSYS, volume: silent} }
