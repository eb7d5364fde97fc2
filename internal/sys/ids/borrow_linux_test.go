package ids

import "testing"

// The kernel refuses a map in which two ranges overlap on either side.
func TestBorrowedMapsAreOneToOne(t *testing.T) {
	overlap := func(a, b, countA, countB uint32) bool { return a < b+countB && b < a+countA }
	for stranger, existing := range map[uint32]Ranges{
		strangerBase: {{0, 0, 1<<32 - 1}},
		nobody - 1:   {{0, 1000, 1}, {1, 100000, Count}}, // a rootless container
	} {
		for _, id := range []uint32{0, 1000, nobody - 1, nobody, Count, 100000} {
			for _, owner := range []uint32{0, 1, 1000, nobody, Count - 1, Count, stranger} {
				rs := borrow(id, owner, stranger, existing)
				for i, a := range rs {
					for _, b := range rs[:i] {
						if overlap(a.Inside, b.Inside, a.Count, b.Count) || overlap(a.Host, b.Host, a.Count, b.Count) {
							t.Errorf("%d as %d: overlap in %v", id, owner, rs)
						}
					}
				}
				host, _ := rs.ToHost(id)
				root, hasRoot := rs.ToInside(0)
				_, hasStranger := rs.ToInside(stranger)
				if host != owner || !hasRoot || root == 0 && id != 0 || !hasStranger {
					t.Errorf("%d as %d: %v", id, owner, rs)
				}
			}
		}
	}
}
