package disklimit

import (
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/state"
)

// gauge estimates how much the sandbox has grown since the last count.
type gauge struct {
	total   int64 // in bytes, since the watch began
	counted int64 // total, when the last count began
	misled  bool  // the last count found far less growth than the gauge showed
}

func (g *gauge) growth() int64 { return g.total - g.counted }

// reset restarts the gauge after a count. at is the gauge's total when the count began,
// found is the growth that the count measured, and room is the space that was left
// before it.
func (g *gauge) reset(at, found, room int64) {
	g.misled = at-g.counted-max(found, 0) > room/2
	g.counted = at
}

// suspect reports whether a count is needed: both gauges show more growth than there is
// room for, or one does that the last count did not prove wrong.
func suspect(a, b *gauge, room int64) bool {
	overA, overB := a.growth() > room, b.growth() > room
	return overA && overB || overA && !a.misled || overB && !b.misled
}

// volume follows the use of a file system.
type volume struct {
	dir            string
	known          bool
	blocks, inodes int64 // in use at the last sample, both as bytes
}

// read returns how many bytes of the file system have been filled and freed since the
// last call. The two are kept apart, so that a deletion cannot cancel out later growth.
func (v *volume) read() (filled, freed int64) {
	var fs unix.Statfs_t
	if unix.Statfs(v.dir, &fs) != nil {
		return 0, 0
	}
	last := *v
	v.known = true
	v.blocks = int64(fs.Blocks-fs.Bfree) * int64(fs.Frsize) //nolint:unconvert // its type depends on the architecture
	v.inodes = int64(fs.Files-fs.Ffree) * state.EntryCost
	if !last.known {
		return 0, 0
	}
	blocks, inodes := v.blocks-last.blocks, v.inodes-last.inodes
	return max(0, blocks) + max(0, inodes), max(0, -blocks) + max(0, -inodes)
}
