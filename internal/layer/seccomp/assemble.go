package seccomp

import (
	"encoding/binary"
	"fmt"
	"slices"

	"golang.org/x/net/bpf"
)

const (
	maxInstructions = 4096 // BPF_MAXINSNS
	maxSkip         = 255  // a conditional jump's offsets have 8 bits
	instructionSize = 8    // of struct sock_filter
)

// assembler turns a graph into classic BPF instructions. BPF jumps only forwards, so
// the assembler emits the program from its end to its start: a jump's target is then
// always in place already. A position counts instructions from the program's end.
type assembler struct {
	nodes    []node
	reversed []bpf.Instruction
	// entries holds, for each node, the nearest positions that lead to it. BPF has
	// one accumulator. Index 0 is for a jump that arrives with some other word in
	// it, and index 1 for a jump that arrives with the word that the node tests.
	entries [][2]int
}

// assemble returns the sock_filter array for root. Tail nodes continue at
// tail, a whole program, which is placed last.
func (g *graph) assemble(root ref, tail []byte) ([]byte, error) {
	// Find the nodes that root can reach, and those among them that have to load
	// their word because some parent tests a different one.
	used := make([]bool, len(g.nodes))
	loads := make([]bool, len(g.nodes))
	used[root], loads[root] = true, true
	for r, n := range slices.Backward(g.nodes) {
		if used[r] && n.kind == nodeTest {
			for _, child := range []ref{n.yes, n.no} {
				used[child] = true
				loads[child] = loads[child] || g.nodes[child].word != n.word
			}
		}
	}

	a := assembler{nodes: g.nodes, entries: make([][2]int, len(g.nodes))}
	for r, n := range g.nodes {
		switch {
		case !used[r]:
		case n.kind == nodeTail:
			a.entries[r] = [2]int{-1, -1}
		case n.kind == nodeReturn:
			at := a.emit(bpf.RetConstant{Val: n.k})
			a.entries[r] = [2]int{at, at}
		default:
			a.entries[r] = a.test(n, loads[r])
		}
	}

	size := len(a.reversed) + len(tail)/instructionSize
	if size > maxInstructions {
		return nil, fmt.Errorf("the profile needs %d BPF instructions and the kernel takes %d: use fewer argument conditions", size, maxInstructions)
	}
	code := make([]byte, 0, size*instructionSize)
	for _, ins := range slices.Backward(a.reversed) {
		raw, err := ins.Assemble()
		if err != nil {
			return nil, err
		}
		code = binary.LittleEndian.AppendUint16(code, raw.Op)
		code = append(code, raw.Jt, raw.Jf)
		code = binary.LittleEndian.AppendUint32(code, raw.K)
	}
	return append(code, tail...), nil
}

func (a *assembler) emit(ins bpf.Instruction) int {
	a.reversed = append(a.reversed, ins)
	return len(a.reversed) - 1
}

// skip is the distance to a position from the next instruction to be emitted.
func (a *assembler) skip(to int) int { return len(a.reversed) - to - 1 }

// test emits a test node, after the load of its word if load is set, and returns the
// node's entries.
func (a *assembler) test(n node, load bool) (entry [2]int) {
	yes, no := a.reach(n.yes, n.word), a.reach(n.no, n.word)
	entry[1] = a.emit(bpf.JumpIf{Cond: n.test, Val: n.k, SkipTrue: uint8(a.skip(yes)), SkipFalse: uint8(a.skip(no))})
	if load {
		if n.word.mask != low32 {
			a.emit(bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: n.word.mask})
		}
		entry[0] = a.emit(bpf.LoadAbsolute{Off: n.word.offset, Size: 4})
	}
	return entry
}

// reach returns a position that leads to r and that a conditional jump can reach.
// If r is too far away, it emits a copy of the return instruction, or an
// unconditional jump, whose offset has 32 bits. It leaves room for one more such
// instruction, which the conditional jump's other branch may need.
func (a *assembler) reach(r ref, loaded word) int {
	n := a.nodes[r]
	at := &a.entries[r][0]
	if n.kind == nodeTest && n.word == loaded {
		at = &a.entries[r][1]
	}
	switch {
	case a.skip(*at) < maxSkip:
	case n.kind == nodeReturn:
		*at = a.emit(bpf.RetConstant{Val: n.k})
	default:
		*at = a.emit(bpf.Jump{Skip: uint32(a.skip(*at))})
	}
	return *at
}
