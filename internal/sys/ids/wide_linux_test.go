package ids

import (
	"math"
	"testing"
)

func TestWidenMapsEachIDOnce(t *testing.T) {
	for _, own := range []uint32{0, Count, 3*Count + 5, 4*Count - 1, 9 * Count, math.MaxUint32 - 1} {
		before := shifted(own)
		rs := widen(before, []uint32{1, 3, Count - 1})
		for i, a := range rs {
			for _, b := range rs[:i] {
				if a.Inside < b.Inside+b.Count && b.Inside < a.Inside+a.Count || a.Host < b.Host+b.Count && b.Host < a.Host+a.Count {
					t.Errorf("for %d, %v overlaps %v", own, a, b)
				}
			}
		}
		for id, want := range map[uint32]bool{0: true, Count: true, 2 * Count: false, 197609: true, 4*Count - 1: true, math.MaxUint32 - 1: true, math.MaxUint32: false} {
			if _, mapped := rs.ToHost(id); mapped != want {
				t.Errorf("for %d, %d is mapped: %v", own, id, mapped)
			}
		}
		was, _ := before.ToHost(own)
		if is, _ := rs.ToHost(own); is != was {
			t.Errorf("%d moved from %d to %d", own, was, is)
		}
	}
}
