package seccomp

import (
	"encoding/binary"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/net/bpf"

	"github.com/sandbox/sandbox/internal/spec"
)

type args = [6]uint64

func eachArch(t *testing.T, test func(*testing.T, arch)) {
	for _, name := range []string{"amd64", "arm64"} {
		a, err := archOf(name)
		if err != nil {
			t.Fatal(err)
		}
		t.Run(name, func(t *testing.T) { test(t, a) })
	}
}

func compile(t testing.TB, p spec.Profile, o Options) *Program {
	t.Helper()
	prog, err := Compile(p, o)
	if err != nil {
		t.Fatal(err)
	}
	return prog
}

func mustParse(t testing.TB, text string) spec.Profile {
	t.Helper()
	p, err := Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

const allowAll = `{"defaultAction": "SCMP_ACT_ALLOW"}`

// machine runs a filter in x/net's interpreter.
type machine struct {
	t  testing.TB
	vm *bpf.VM
}

func interpret(t testing.TB, code []byte) machine {
	t.Helper()
	var program []bpf.Instruction
	for ins := range slices.Chunk(code, instructionSize) {
		raw := bpf.RawInstruction{Op: binary.LittleEndian.Uint16(ins), Jt: ins[2], Jf: ins[3], K: binary.LittleEndian.Uint32(ins[4:])}
		program = append(program, raw.Disassemble())
	}
	vm, err := bpf.NewVM(program)
	if err != nil {
		t.Fatal(err)
	}
	return machine{t, vm}
}

func (m machine) run(audit, nr uint32, a args) action {
	// The interpreter reads packets, whose words are big-endian.
	var data [64]byte
	binary.BigEndian.PutUint32(data[0:], nr)
	binary.BigEndian.PutUint32(data[4:], audit)
	for i, v := range a {
		binary.BigEndian.PutUint32(data[16+8*i:], uint32(v))
		binary.BigEndian.PutUint32(data[20+8*i:], uint32(v>>32))
	}
	ret, err := m.vm.Run(data[:])
	if err != nil {
		m.t.Fatal(err)
	}
	return action(ret)
}

// boundaries returns argument lists on both sides of every condition of a call,
// alone and with the other conditions of its rule met.
func boundaries(c *call) []args {
	list := []args{{}, {all64, all64, all64, all64, all64, all64}}
	near := func(c cond) (values []uint64) {
		for _, v := range c.values {
			values = append(values, v, v-1, v+1, v^1<<31, v^1<<32, v-1<<32, v+1<<32, v|^c.mask, v^c.mask, v&low32, v|low32)
		}
		return values
	}
	for _, r := range slices.Concat(c.front, c.rules) {
		var met args
		for _, c := range r.conds {
			for _, v := range near(c) {
				if met[c.arg] = v; c.holds(&met) {
					break
				}
			}
		}
		for _, c := range r.conds {
			for _, v := range near(c) {
				a, alone := met, args{}
				a[c.arg], alone[c.arg] = v, v
				list = append(list, a, alone)
			}
		}
	}
	return list
}

// randomProfile returns a profile in Docker's format. Unless overlap is set, no
// two conditional rules of a call can match the same arguments.
func randomProfile(seed uint64, overlap bool) (specs.LinuxSeccomp, spec.Profile, error) {
	r := rand.New(rand.NewPCG(seed, 1))
	act := func() (specs.LinuxSeccompAction, *uint) {
		a := pick(r, specs.ActAllow, specs.ActAllow, specs.ActErrno, specs.ActErrno, specs.ActKill,
			specs.ActKillProcess, specs.ActTrap, specs.ActLog, specs.ActTrace)
		if (a == specs.ActErrno || a == specs.ActTrace) && r.IntN(2) == 0 {
			return a, new(pick[uint](r, 0, 1, 13, 38, 1000))
		}
		return a, nil
	}
	value := func() uint64 {
		return pick(r, 0, 1, 2, 1<<31, low32, 1<<32, 1<<32+1, 1<<63, all64, r.Uint64N(64), r.Uint64(), r.Uint64())
	}
	arg := func(index int) specs.LinuxSeccompArg {
		a := specs.LinuxSeccompArg{Index: uint(index), Value: value(), Op: pick(r, specs.OpEqualTo, specs.OpNotEqual,
			specs.OpLessThan, specs.OpLessEqual, specs.OpGreaterThan, specs.OpGreaterEqual, specs.OpMaskedEqual)}
		if a.Op == specs.OpMaskedEqual {
			a.ValueTwo = value()
		}
		return a
	}

	var s specs.LinuxSeccomp
	s.DefaultAction, s.DefaultErrnoRet = act()
	s.Syscalls = []specs.LinuxSyscall{{Names: []string{"execve"}, Action: specs.ActAllow}}
	add := func(name string, args ...specs.LinuxSeccompArg) {
		sc := specs.LinuxSyscall{Names: []string{name}, Args: args}
		sc.Action, sc.ErrnoRet = act()
		s.Syscalls = append(s.Syscalls, sc)
	}
	some := func(indexes []int) (args []specs.LinuxSeccompArg) {
		for _, index := range indexes {
			args = append(args, arg(index))
		}
		return args
	}
	share := r.Float64()
	for _, e := range table {
		if r.Float64() > share || e.name == "execve" {
			continue
		}
		switch order := r.Perm(6); r.IntN(24) {
		case 0, 1:
			add(e.name, some(order[:1+r.IntN(4)])...)
		case 2: // rules told apart by one argument
			slices.Sort(order[:3])
			for i := range uint64(2 + r.IntN(3)) {
				key := specs.LinuxSeccompArg{Index: uint(order[0]), Op: specs.OpEqualTo, Value: i<<pick(r, 0, 8, 32) | i<<40}
				add(e.name, append(some(order[1:1+r.IntN(3)]), key)...)
			}
		case 3: // any of several values
			index := uint(order[0])
			add(e.name, specs.LinuxSeccompArg{Index: index, Op: specs.OpEqualTo, Value: value()},
				specs.LinuxSeccompArg{Index: index, Op: specs.OpEqualTo, Value: value()})
		case 4: // a rule without conditions after another
			add(e.name, some(order[:r.IntN(2)])...)
			add(e.name)
		case 5:
			for i := 0; overlap && i < 3; i++ {
				add(e.name, some([]int{r.IntN(2), r.IntN(3)})...)
			}
		default:
			add(e.name)
		}
	}
	text, err := json.Marshal(s)
	if err != nil {
		return s, spec.Profile{}, err
	}
	p, err := Parse(text)
	return s, p, err
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func seeds() uint64 {
	if testing.Short() {
		return 4
	}
	return 100
}
