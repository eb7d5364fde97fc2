package plan

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/sandbox/sandbox/internal/helper/wire"
)

// program is an encoded plan, taken apart as package wire describes it.
type program struct {
	head     wire.Program
	steps    []wire.Step
	pointers []uint64
	data     []byte
	files    []*os.File
}

func decode(t *testing.T, p *Plan) program {
	t.Helper()
	body, files, err := p.Encode(nil)
	if err != nil {
		t.Fatal(err)
	}
	if len(body)%8 != 0 {
		t.Errorf("the body has %d bytes, which is not a multiple of 8", len(body))
	}
	got := program{files: files}
	body = body[copy(bytesOf(&got.head), body):]
	got.steps, got.pointers = make([]wire.Step, got.head.Steps), make([]uint64, got.head.Pointers)
	body = body[copy(sliceBytes(got.steps), body):]
	got.data = body[copy(sliceBytes(got.pointers), body):]
	return got
}

func (p program) stringAt(offset uint64) string {
	s, _, _ := bytes.Cut(p.data[offset:], []byte{0})
	return string(s)
}

func newFile(t *testing.T) *os.File {
	t.Helper()
	f, err := os.Create(filepath.Join(t.TempDir(), "file"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func TestEncodesEachKindOfArgument(t *testing.T) {
	var p Plan
	first, second := newFile(t), newFile(t)
	p.File(first)
	p.Bytes([]byte{1, 2, 3})
	p.Call("call", 42, Int(-1), p.String("12345678"), B.Arg(), p.File(second), Struct(&p, uint32(7))).Opens(C)

	got := decode(t, &p)
	want := wire.Step{
		Call: 42, Out: uint8(C), Opens: true,
		Kinds: [8]wire.ArgKind{wire.Value, wire.Address, wire.Register, wire.File, wire.Address},
		// The string is aligned to 8, and its NUL needs a second word.
		Args: [6]uint64{1<<64 - 1, 8, uint64(B), 1, 24},
	}
	if !slices.Equal(got.steps, []wire.Step{want}) {
		t.Errorf("steps %+v, want %+v", got.steps, want)
	}
	if got.stringAt(8) != "12345678" || binary.NativeEndian.Uint32(got.data[24:]) != 7 {
		t.Errorf("data %q", got.data)
	}
	if !slices.Equal(got.files, []*os.File{first, second}) {
		t.Errorf("files %v", got.files)
	}
}

func TestEncodesTheHeader(t *testing.T) {
	var p Plan
	if got := decode(t, &p); got.head != (wire.Program{}) || len(got.data) == 0 {
		t.Errorf("an empty plan gave %+v, want a zero header and some data", got)
	}
	p.String("x")
	p.Output(12)
	p.StartIn(newFile(t))
	p.Last()
	p.Vital()
	want := wire.Program{OutStart: 8, OutSize: 12, Cgroup: 1, Last: 1, Vital: 1}
	if got := decode(t, &p).head; got != want {
		t.Errorf("header %+v, want %+v", got, want)
	}
}

func TestEncodeAppends(t *testing.T) {
	var p Plan
	p.Call("call", 1)
	alone, _, _ := p.Encode(nil)
	got, _, err := p.Encode([]byte("header"))
	if err != nil || string(got) != "header"+string(alone) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestStringsListsItsPointers(t *testing.T) {
	var p Plan
	want := []string{"sh", "", "a longer argument"}
	p.String("before")
	array := p.Strings(want).value

	got := decode(t, &p)
	if !slices.Equal(got.pointers, []uint64{array, array + 8, array + 16}) {
		t.Fatalf("pointers at %v for an array at %d", got.pointers, array)
	}
	for i, at := range got.pointers {
		if s := got.stringAt(binary.NativeEndian.Uint64(got.data[at:])); s != want[i] {
			t.Errorf("element %d is %q, want %q", i, s, want[i])
		}
	}
	if end := binary.NativeEndian.Uint64(got.data[array+24:]); end != 0 {
		t.Errorf("the array ends with %d, want NULL", end)
	}
}

func TestTolerateAndSkipToHere(t *testing.T) {
	var p Plan
	p.Call("before", 1)
	outer := p.Call("outer", 2).Tolerate(2, 63).Tolerate(64, 95)
	inner := p.Call("inner", 3)
	p.Call("skipped by both", 4)
	inner.SkipToHere()
	p.Call("skipped by outer", 5).SkipToHere()
	outer.SkipToHere()
	p.Call("after", 6)

	want := []wire.Step{
		{Call: 1}, {Call: 2, Skip: 3, Tolerate: [2]uint64{1<<2 | 1<<63, 1<<0 | 1<<31}},
		{Call: 3, Skip: 1}, {Call: 4}, {Call: 5}, {Call: 6},
	}
	if got := decode(t, &p).steps; !slices.Equal(got, want) {
		t.Errorf("steps %+v, want %+v", got, want)
	}
}

func TestNamesFollowTheSteps(t *testing.T) {
	var p Plan
	first := p.Call("first", 1)
	p.Release(A) // a step that the helper carries out itself also takes an index
	p.Call("third", 3).Tagged("late")
	first.Tagged("early")

	names := p.Names()
	if len(names) != len(decode(t, &p).steps) {
		t.Fatalf("names %v do not match the steps", names)
	}
	if names[0] != (Name{"first", "early"}) || names[1].Tag != "" || names[2] != (Name{"third", "late"}) {
		t.Errorf("names %v", names)
	}
}

func TestLimits(t *testing.T) {
	returning := func(n int) func(*Plan) {
		return func(p *Plan) {
			for range n {
				p.Return(A)
			}
		}
	}
	for name, c := range map[string]struct {
		build func(*Plan)
		ok    bool
	}{
		"NUL in a string":      {func(p *Plan) { p.String("a\x00b") }, false},
		"NUL in a list":        {func(p *Plan) { p.Strings([]string{"a", "b\x00"}) }, false},
		"NUL in bytes":         {func(p *Plan) { p.Bytes([]byte("a\x00b")) }, true},
		"most descriptors":     {returning(wire.FilesPerSend), true},
		"too many descriptors": {returning(wire.FilesPerSend + 1), false},
	} {
		var p Plan
		c.build(&p)
		if _, _, err := p.Encode(nil); (err == nil) != c.ok {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestSizeLimit(t *testing.T) {
	var p Plan
	empty, _, _ := p.Encode(nil)
	buf := make([]byte, wire.MaxBody-len(empty), wire.MaxBody+8)
	if _, _, err := p.Encode(buf); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	p.String("")
	if _, _, err := p.Encode(buf); !errors.Is(err, syscall.E2BIG) {
		t.Errorf("over the limit: got %v, want E2BIG", err)
	}
}

func TestFailKeepsTheFirstError(t *testing.T) {
	var p Plan
	first := errors.New("first")
	p.File(newFile(t))
	p.Fail(first)
	p.Fail(errors.New("second"))
	if body, files, err := p.Encode(nil); !errors.Is(err, first) || body != nil || files != nil {
		t.Errorf("got %q, %v, %v", body, files, err)
	}
}

func TestDiscardClosesOnlyGivenFiles(t *testing.T) {
	var p Plan
	lent, given := newFile(t), newFile(t)
	p.File(lent)
	p.Give(given)
	p.Discard()
	if err := lent.Close(); err != nil {
		t.Errorf("the file from File: %v", err)
	}
	if err := given.Close(); !errors.Is(err, os.ErrClosed) {
		t.Errorf("the file from Give: got %v, want it closed already", err)
	}
}
