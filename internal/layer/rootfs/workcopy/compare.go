package workcopy

import (
	"context"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/snapshot"
	"github.com/sandbox/sandbox/internal/sys/state"
)

var areas = map[string]checkpoint.Area{
	state.WorkspaceUpper: checkpoint.InWorkspace, state.GitUpper: checkpoint.InGit, Home: checkpoint.InHome, Temp: checkpoint.InTemp,
}

// Compare lists what differs between the copies of two checkpoints.
func Compare(ctx context.Context, from, to *checkpoint.Checkpoint) (list []checkpoint.Difference, err error) {
	older, newer := from.Parts(checkpoint.Copies), to.Parts(checkpoint.Copies)
	found, err := snapshot.Compare(ctx, checkpoint.Dirs(older), checkpoint.Dirs(newer))
	if err != nil || len(found) == 0 {
		return nil, err
	}
	moved, err := baseline.Load(journals(slices.DeleteFunc(newer, func(p *checkpoint.Part) bool { return slices.Contains(older, p) }), state.WorkspaceUpper))
	if err != nil {
		return nil, err
	}
	var base *baseline.Baseline // which is long, and seldom needed
	for _, f := range found {
		top, name, nested := strings.Cut(f.Name, "/")
		if !nested {
			continue
		}
		d := checkpoint.Difference{Area: areas[top], Name: name, Removed: !f.Is.Exists(), Dir: f.Is.IsDir() || !f.Is.Exists() && f.Was.IsDir()}
		if now, ok := moved.Own(name); ok && d.Area == checkpoint.InWorkspace {
			if base == nil {
				if base, err = baseline.Load(journals(older, state.WorkspaceUpper)); err != nil {
					return nil, err
				}
			}
			then, _ := base.Own(name)
			d.Overtaken = now.Overtakes(then, f.Was.State)
		}
		list = append(list, d)
	}
	return list, nil
}
