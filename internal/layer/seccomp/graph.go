package seccomp

import (
	"slices"

	"golang.org/x/net/bpf"
)

// word is a masked 32-bit field of struct seccomp_data.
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
	nodeTail // go on with another compiler's program
)

// ref is a node's index in its graph.
type ref int32

type node struct {
	kind    nodeKind
	test    bpf.JumpTest
	word    word
	k       uint32
	yes, no ref
}

// graph is a decision graph in which equal nodes are one node, so that calls
// with the same rules share their code. Children come before their parents.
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

// rules builds "the first rule to match decides, or else rest".
func (g *graph) rules(rules []rule, leaf func(verdict) action, rest ref) ref {
	for _, r := range slices.Backward(rules) {
		match := g.ret(leaf(r.verdict))
		for _, c := range slices.Backward(r.conds) {
			match = g.cond(c, match, rest)
		}
		rest = match
	}
	return rest
}

// span is a run of call numbers with one target, up to the next span's first.
type span struct {
	first  uint32
	target ref
}

// dispatch builds a binary search over the call number. It sticks to the
// instructions that the kernel's verdict cache can follow, so that a call
// which is always allowed never runs the filter.
func (g *graph) dispatch(spans []span) ref {
	// A lone number inside a run costs one test instead of two bounds. The
	// cap keeps the longest path short.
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
