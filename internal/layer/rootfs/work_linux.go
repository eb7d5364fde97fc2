package rootfs

import (
	"context"
	"fmt"
	"os"
	"path"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// MarkBaseline records the moment from which a change to the host's files counts as
// a conflict with the commands' changes. Call it before the first command of a
// sandbox whose Changes may be read.
func (f *Files) MarkBaseline() {
	if !f.Policy.Spec.CopyOnWrite() {
		return
	}
	changes.AwaitFileClock(f.looked)
	// This lets Apply notice that the directory itself has been replaced.
	f.workspace, _ = os.Stat(f.View.Workspace.Source)
}

// Changes scans the upper directory of a copy-on-write workspace.
func (f *Files) Changes(ctx context.Context, skipIgnored bool) (*changes.Set, error) {
	if !f.copyOnWrite() {
		return nil, spec.Conflict(fmt.Sprintf("Changes needs a copy-on-write workspace: see %s", spec.WorkspaceCopyOnWrite))
	}
	c, w := &f.root.config, f.View.Workspace
	source := changes.Source{
		Upper: f.tree.Uppers[w.Path], Lower: w.Source, Target: w.Source, Since: f.looked,
		Map: c.IDs, Ledger: &f.ledger, Temp: c.Spec.StateDir, SkipIgnored: skipIgnored,
		Hidden: f.Policy.HiddenInWorkspace(f.View),
	}
	if w.FromImage {
		source.Lower, source.LowerIn, source.Target, source.Since = c.Image.Dir, w.Path, "", time.Time{}
	} else {
		source.Opened = f.workspace
	}
	for _, n := range f.View.Nodes {
		if upper := f.tree.Uppers[n.Path]; path.Base(upper) == state.GitUpper {
			source.Git = &changes.Source{Upper: upper, Lower: n.Source, Map: source.Map, Temp: source.Temp}
		}
	}
	return changes.Scan(ctx, source)
}

// Save writes the image to dir, with what the sandbox has changed in it.
func (f *Files) Save(ctx context.Context, dir string) (image.Image, error) {
	lease := f.root.config.Image
	if lease == nil {
		return image.Image{}, spec.Conflict(fmt.Sprintf("Save needs an image: see %s", spec.WithOverlay))
	}
	uppers := []image.Upper{{Dir: f.tree.Uppers["/"], At: "/"}}
	if w := f.View.Workspace; w != nil && w.FromImage {
		uppers = append(uppers, image.Upper{Dir: f.tree.Uppers[w.Path], At: w.Path})
	}
	img, err := image.Save(ctx, dir, lease, uppers)
	if err != nil {
		return img, fmt.Errorf("save: %w", err)
	}
	return img, nil
}

// Keep makes the overlays' upper directories outlast the sandbox.
func (f *Files) Keep() (dir string, release func(), err error) {
	if f.root.config.Image == nil && !f.copyOnWrite() {
		return "", nil, spec.Conflict("there is no writable copy-on-write workspace, and no image")
	}
	return f.keeper.Keep(f.State)
}

func (f *Files) copyOnWrite() bool {
	return f.View.Workspace != nil && f.View.Workspace.Kind == view.Overlay
}
