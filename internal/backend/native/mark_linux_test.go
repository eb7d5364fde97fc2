package native

import "testing"

func TestMarksNameTheirCommands(t *testing.T) {
	for _, m := range []marks{{}, newMarks()} {
		for n := uint64(1); n < 4; n++ {
			if mark := m.of(n); m.command(mark.min) != n || m.command(mark.max) != n {
				t.Errorf("%+v: command %d has the mark %v, which names %d to %d", m, n, mark, m.command(mark.max), m.command(mark.min))
			}
		}
		if n := m.command(inheritedMark()); n != 0 {
			t.Errorf("%+v: a process without a mark belongs to command %d", m, n)
		}
	}
}

func TestSessionsHaveDifferentMarks(t *testing.T) {
	_, width := markRange()
	one, other := newMarks(), newMarks()
	if nested := width == 1; one.of(1).holds(other.of(1).max) != nested {
		t.Errorf("nested: %t, and the first marks are %v and %v", nested, one.of(1), other.of(1))
	}
}
