package rootfs

import (
	"context"
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// MarkBaseline records the moment from which a change to the host's files counts as
// a conflict with the commands' changes, unless the session has one. Call it before the
// first command of a sandbox whose Changes may be read.
func (f *Files) MarkBaseline() error {
	f.current.Store(f)
	if !f.copyOnWrite() || f.View.Workspace.FromImage {
		return nil
	}
	if f.workspace == nil {
		// This lets Apply notice that the directory itself has been replaced.
		f.workspace, _ = os.Stat(f.View.Workspace.Source)
	}
	base := f.ledger.Baseline
	if !base.Since().IsZero() {
		return nil
	}
	base.SetSince(f.looked)
	changes.AwaitFileClock(f.looked)
	return base.Flush()
}

// source describes the copy-on-write workspace.
func (f *Files) source() changes.Source {
	c, w := &f.root.config, f.View.Workspace
	source := f.written(state.WorkspaceUpper)
	source.Lower, source.Ledger = w.Source, f.ledger
	if w.FromImage {
		source.Lower, source.LowerIn = c.Image.Lower.Workspace, w.Path
		return source
	}
	source.Target, source.Opened, source.Since = w.Source, f.workspace, f.ledger.Baseline.Since()
	source.Shields = checkpoint.Journals(f.parts(checkpoint.Shields))
	f.mu.Lock()
	defer f.mu.Unlock()
	source.Hidden = f.hidden
	return source
}

// linkedGit returns the overlay of a git directory that lies outside a copy-on-write
// workspace, or nil.
func (f *Files) linkedGit() *view.Node {
	for _, n := range f.View.Nodes {
		if n.Kind == view.Overlay && path.Base(f.tree.Uppers[n.Path]) == state.GitUpper {
			return n
		}
	}
	return nil
}

// gitSource is source for what linkedGit has returned.
func (f *Files) gitSource(git *view.Node) changes.Source {
	source := f.written(state.GitUpper)
	source.Lower, source.Since = git.Source, f.ledger.Baseline.Since()
	source.Ledger = &changes.Ledger{Baseline: f.ledger.Baseline.LinkedGit(), Applied: f.ledger.Applied}
	return source
}

// Changes compares a copy-on-write workspace with its baseline.
func (f *Files) Changes(ctx context.Context, skipIgnored bool) (*changes.Set, error) {
	if f.copy != nil {
		return f.copy.Changes(ctx, skipIgnored)
	}
	if !f.copyOnWrite() {
		return nil, spec.Conflict(fmt.Sprintf("Changes needs a copy-on-write workspace: see %s", spec.WorkspaceCopyOnWrite))
	}
	if err := f.CheckPresent(); err != nil {
		return nil, err
	}
	// A path that could not be recorded, as on a full disk, is judged by its timestamps.
	_ = f.Record(ctx)
	source := f.source()
	source.SkipIgnored = skipIgnored
	if git := f.linkedGit(); git != nil {
		source.Git = new(f.gitSource(git))
	}
	return changes.Scan(ctx, source)
}

// Save writes the image, with what the sandbox has changed in it.
func (f *Files) Save(ctx context.Context, to image.Destination) (image.Image, error) {
	lease := f.root.config.Image
	if lease == nil {
		return image.Image{}, spec.Conflict(fmt.Sprintf("Save needs an image: see %s", spec.WithOverlay))
	}
	var uppers []image.Upper
	add := func(name, at string) {
		for _, layer := range slices.Backward(f.stack(name)) {
			uppers = append(uppers, image.Upper{Dir: layer, At: at})
		}
	}
	add(state.RootUpper, "/")
	if w := f.View.Workspace; w != nil && w.FromImage {
		add(state.WorkspaceUpper, w.Path)
	}
	img, err := image.Save(ctx, to, lease, uppers)
	if err != nil {
		return img, fmt.Errorf("save: %w", err)
	}
	return img, nil
}

// Keep makes the overlays' upper directories outlast the sandbox.
func (f *Files) Keep(ctx context.Context) (dir string, release func(), err error) {
	if f.copy != nil && f.store.Lasting() {
		return f.copy.Dir(), func() {}, nil
	}
	if f.root.config.Image == nil && !f.copyOnWrite() && f.copy == nil {
		return "", nil, spec.Conflict("there is no writable copy-on-write workspace, and no image")
	}
	if f.store.Lasting() {
		return f.store.Dir(), func() {}, nil
	}
	held := f.keeper.Held()
	dir, release, err = f.keeper.Keep(f.State)
	if err == nil && !held {
		err = f.keepFrozen(ctx, f.parts(checkpoint.Layers))
	}
	return dir, release, err
}

// copyOnWrite reports whether the workspace is an overlay.
func (f *Files) copyOnWrite() bool {
	return f.copy == nil && f.View.Workspace != nil && f.View.Workspace.Kind == view.Overlay
}
