package ids

import "testing"

func TestAroundMapsEveryIDOnce(t *testing.T) {
	const host, rest = 7, 100000
	for _, id := range []uint32{0, 1, 1000, Count - 2, Count - 1, Count, 1 << 30} {
		rs, seen := around(id, host, rest), map[uint32]bool{}
		if got, _ := rs.ToHost(id); got != host {
			t.Errorf("%d maps to %d", id, got)
		}
		for inside := range uint32(Count - 1) {
			out, ok := rs.ToHost(inside)
			back, _ := rs.ToInside(out)
			if !ok || seen[out] || back != inside || inside != id && out-rest >= Count-1 {
				t.Fatalf("around %d: %d maps to %d and back to %d", id, inside, out, back)
			}
			seen[out] = true
		}
	}
}
