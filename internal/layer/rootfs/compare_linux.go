package rootfs

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/layers"
	"github.com/sandbox/sandbox/internal/layer/rootfs/workcopy"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// Compare lists what differs between two checkpoints of the session. Where neither has written,
// both count as having the host's files as they are now.
func (f *Files) Compare(ctx context.Context, from, to *checkpoint.Checkpoint) ([]checkpoint.Difference, error) {
	list, err := workcopy.Compare(ctx, from, to)
	older, newer := from.Parts(checkpoint.Layers), to.Parts(checkpoint.Layers)
	if err != nil || slices.Equal(older, newer) {
		return list, err
	}
	type tree struct {
		area checkpoint.Area
		name string
		base []string
	}
	trees := []tree{
		{checkpoint.InHome, state.PrivateUpper + "/home", nil},
		{checkpoint.InTemp, state.PrivateUpper + "/tmp", nil},
		{checkpoint.InTemp, state.PrivateUpper + "/var-tmp", nil},
	}
	if f.copyOnWrite() {
		trees = append(trees, tree{checkpoint.InWorkspace, state.WorkspaceUpper, []string{f.View.Workspace.Source}})
	}
	if git := f.linkedGit(); git != nil {
		trees = append(trees, tree{checkpoint.InGit, state.GitUpper, []string{git.Source}})
	}
	if img := f.root.config.Image; img != nil {
		trees = append(trees, tree{checkpoint.InImage, state.RootUpper, img.Lower.Dirs})
	}
	for _, t := range trees {
		err := layers.Compare(ctx, f.root.config.IDs, t.base, layersOf(older, t.name), layersOf(newer, t.name), func(d layers.Difference) {
			list = append(list, checkpoint.Difference{
				Area: t.area, Name: d.Name, Dir: d.Dir, Removed: d.Removed, Overtaken: t.area == checkpoint.InWorkspace && overtaken(from, to, d),
			})
		})
		if err != nil {
			return nil, err
		}
	}
	return list, nil
}

// layersOf returns the directories of one overlay in some parts, top first. Some may not exist.
func layersOf(parts []*checkpoint.Part, name string) []string {
	dirs := topFirst(parts)
	for i := range dirs {
		dirs[i] = filepath.Join(dirs[i], name)
	}
	return dirs
}

func overtaken(from, to *checkpoint.Checkpoint, d layers.Difference) bool {
	then, recorded := from.Record(d.Name)
	now, _ := to.Record(d.Name)
	if d.Was == nil || !recorded || now.State == then.State {
		return false
	}
	own, err := d.Was()
	return err == nil && now.Overtakes(then, own)
}
