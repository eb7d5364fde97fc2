package seccomp

import (
	"slices"

	"golang.org/x/net/bpf"
)

// word is a 32-bit field of struct seccomp_data, with a mask to apply to it.
// Classic BPF loads only 32 bits at a time, so each 64-bit argument is two words.
type word struct{ offset, mask uint32 }

func nrWord() word   { return word{0, low32} }
func archWord() word { return word{4, low32} }

func argWords(arg int, mask uint64) (lo, hi word) {
	offset := uint32(16 + 8*arg)
	return word{offset, uint32(mask)}, word{offset + 4, uint32(mask >> 32)}
}

type nodeKind uint8

const (
	nodeTest nodeKind = iota
	nodeReturn
	nodeTail // continue in the program that libseccomp compiled
)

// ref is a node's index in its graph.
type ref int32

// node is a test, which compares word with k and continues at yes or no, or a
// return of the action k.
type node struct {
	kind    nodeKind
	test    bpf.JumpTest
	word    word
	k       uint32
	yes, no ref
}

// graph is a decision graph. Adding a node that already exists returns the existing
// one, so calls with the same rules share their code. In nodes, children come
// before their parents.
type graph struct {
	nodes []node
	index map[node]ref
}

func newGraph() *graph {
	const usual = 192
	return &graph{nodes: make([]node, 0, usual), index: make(map[node]ref, usual)}
}

func (g *graph) add(n node) ref {
	r, ok := g.index[n]
	if !ok {
		r = ref(len(g.nodes))
		g.nodes = append(g.nodes, n)
		g.index[n] = r
	}
	return r
}

func (g *graph) ret(a action) ref { return g.add(node{kind: nodeReturn, k: uint32(a)}) }

func (g *graph) branch(w word, test bpf.JumpTest, k uint32, yes, no ref) ref {
	if yes == no {
		return yes
	}
	return g.add(node{test: test, word: w, k: k, yes: yes, no: no})
}

func (g *graph) equal(w word, k uint32, yes, no ref) ref {
	switch {
	case w.mask == 0 && k == 0:
		return yes
	case w.mask != low32 && k == 0: // saves the AND
		return g.branch(word{w.offset, low32}, bpf.JumpBitsSet, w.mask, no, yes)
	}
	return g.branch(w, bpf.JumpEqual, k, yes, no)
}

// cond builds a 64-bit comparison out of 32-bit ones.
func (g *graph) cond(c cond, yes, no ref) ref {
	if c.not {
		yes, no = no, yes
	}
	if c.op != opIn {
		lo, hi := argWords(c.arg, all64)
		test, v := bpf.JumpGreaterThan, c.values[0]
		if c.op == opGE {
			test = bpf.JumpGreaterOrEqual
		}
		tie := g.branch(lo, test, uint32(v), yes, no)
		return g.branch(hi, bpf.JumpGreaterThan, uint32(v>>32), yes, g.equal(hi, uint32(v>>32), tie, no))
	}
	lo, hi := argWords(c.arg, c.mask)
	values := slices.Clone(c.values)
	slices.Sort(values)
	next, lower := no, no
	for i, v := range slices.Backward(values) {
		lower = g.equal(lo, uint32(v), yes, lower)
		if i == 0 || values[i-1]>>32 != v>>32 {
			next, lower = g.equal(hi, uint32(v>>32), lower, next), no
		}
	}
	return next
}

// rules builds a chain in which the first matching rule decides. If none matches, it
// continues at fallback.
func (g *graph) rules(rules []rule, leaf func(verdict) action, fallback ref) ref {
	for _, r := range slices.Backward(rules) {
		match := g.ret(leaf(r.verdict))
		for _, c := range slices.Backward(r.conds) {
			match = g.cond(c, match, fallback)
		}
		fallback = match
	}
	return fallback
}

// span is a range of call numbers that share a target. It ends where the next span
// starts.
type span struct {
	first  uint32
	target ref
}

// dispatch builds a binary search over the call number.
//
// Since Linux 5.11 the kernel works out, when it loads a filter, which calls are
// allowed whatever their arguments, and never runs the filter for those. Its
// analysis (seccomp_is_const_allow in kernel/seccomp.c) understands only a few
// instructions, and dispatch uses no others.
func (g *graph) dispatch(spans []span) ref {
	// A single number that interrupts a span costs one equality test, instead of
	// two bounds in the search. Those tests run one after another, so their number
	// is capped.
	const maxLone = 6
	merged := make([]span, 0, len(spans))
	for i := 0; i < len(spans); i++ {
		run, start := spans[i], i
		for i+2 < len(spans) && i-start < 2*maxLone &&
			spans[i+2].first == spans[i+1].first+1 && spans[i+2].target == run.target {
			i += 2
		}
		for j := i - 1; j > start; j -= 2 {
			run.target = g.equal(nrWord(), spans[j].first, spans[j].target, run.target)
		}
		merged = append(merged, run)
	}
	return g.search(merged)
}

func (g *graph) search(spans []span) ref {
	if len(spans) == 1 {
		return spans[0].target
	}
	mid := len(spans) / 2
	return g.branch(nrWord(), bpf.JumpGreaterOrEqual, spans[mid].first, g.search(spans[mid:]), g.search(spans[:mid]))
}
