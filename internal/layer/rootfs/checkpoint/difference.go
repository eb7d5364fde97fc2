package checkpoint

import (
	"context"
	"slices"
)

// Area is one of the trees that a checkpoint holds.
type Area int

// The areas.
const (
	InWorkspace Area = iota
	InGit            // a git directory outside the workspace
	InHome
	InTemp
	InImage
)

// Difference is a path whose type, mode or content differs between two checkpoints. A removed
// directory stands for all that it held, and so may a new one with many files.
type Difference struct {
	Area Area
	// Name is relative to the area.
	Name string
	// Dir says that it is a directory, or was one if it is Removed.
	Dir, Removed bool
	// Overtaken says that the earlier checkpoint has the session's own change of a regular file,
	// and that the later one has since taken in an edit of the host's there.
	Overtaken bool
}

// Dirs returns the directories of parts.
func Dirs(parts []*Part) (dirs []string) {
	for _, p := range parts {
		dirs = append(dirs, p.Dir)
	}
	return dirs
}

// Measured returns what measure has returned for the part and the key, and calls it only if it
// has not succeeded yet. A part does not change, so neither do its sizes.
func (p *Part) Measured(key string, measure func() (int64, error)) (int64, error) {
	if size, ok := p.sizes.Load(key); ok {
		return size.(int64), nil
	}
	size, err := measure()
	if err == nil {
		p.sizes.Store(key, size)
	}
	return size, err
}

// SizeBeyond returns the disk space that some checkpoints take, and that base does not.
func SizeBeyond(ctx context.Context, base *Checkpoint, others []*Checkpoint) (bytes int64) {
	counted := map[*Part]bool{}
	for _, c := range slices.Concat([]*Checkpoint{base}, others) {
		for _, p := range slices.Concat(c.Parts(Layers), c.Parts(Copies)) {
			if !counted[p] && c != base {
				size, _ := p.Measured("", func() (int64, error) { return treeSize(ctx, p.Dir, c.Origin.IDs) }) // a lower bound serves
				bytes += size
			}
			counted[p] = true
		}
	}
	return bytes
}
