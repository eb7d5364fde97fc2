package ids

import (
	"math"
	"slices"
)

// MaxBlocks is how many blocks Widen maps. The kernel takes at most a page of ranges.
const MaxBlocks = 100

// wideBase is the first host id for those blocks.
const wideBase = strangerBase + 2*Count

// Widen adds ids to a Shifted map, since the kernel refuses to change a file whose owner is not
// mapped. Block n is the Count ids from n×Count. Other kinds have no host ids to spare.
func (m Map) Widen(blocks []uint32) Map {
	blocks = slices.DeleteFunc(slices.Clone(blocks), func(block uint32) bool { return block == 0 || block >= Count })
	slices.Sort(blocks)
	blocks = slices.Compact(blocks)
	blocks = blocks[:min(len(blocks), MaxBlocks)]
	last := wideBase + uint32(len(blocks))*Count
	if m.Kind != Shifted || len(blocks) == 0 || !(Owner{last, last}).Exists() {
		return m
	}
	return Map{Shifted, widen(m.UIDs, blocks), widen(m.GIDs, blocks)}
}

func widen(rs Ranges, blocks []uint32) Ranges {
	// The last range is the command's own id, if that is wide. It keeps its host id.
	own, wide := rs[len(rs)-1].Inside, slices.Clone(rs)
	for i, block := range blocks {
		first, host := block*Count, wideBase+uint32(i)*Count
		add := func(from, to uint32) {
			if from < to {
				wide = append(wide, Range{first + from, host + from, to - from})
			}
		}
		size := min(Count, math.MaxUint32-first) // the last number is no id
		if own/Count == block {
			add(0, own-first)
			add(own-first+1, size)
		} else {
			add(0, size)
		}
	}
	return wide
}
