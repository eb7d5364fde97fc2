package rootfs

import (
	"context"

	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
)

// followed is an overlay of a host directory that has a baseline.
type followed struct {
	node   *view.Node
	source changes.Source
}

// followed returns the workspace, and then its git directory if that lies outside it.
func (f *Files) followed() []followed {
	all := []followed{{f.View.Workspace, f.source()}}
	if git := f.linkedGit(); git != nil {
		all = append(all, followed{git, f.gitSource(git)})
	}
	return all
}

// Record brings the baseline up to date with what commands have written. The first call
// also starts to do that in the background.
func (f *Files) Record(ctx context.Context) error {
	return f.recordThen(ctx, func() error { return nil })
}

// recordThen is Record, and then calls do before anything more is recorded.
func (f *Files) recordThen(ctx context.Context, do func() error) error {
	if !f.Syncs() {
		return do()
	}
	recorders, err := f.startRecorders(ctx)
	if err != nil {
		return err
	}
	for _, r := range recorders {
		rest := do
		do = func() error { return r.Then(ctx, rest) }
	}
	return do()
}

func (f *Files) startRecorders(ctx context.Context) ([]*changes.Recorder, error) {
	f.recording.Lock()
	defer f.recording.Unlock()
	if f.recorders != nil || f.stopped.Load() {
		return f.recorders, nil
	}
	// OpenAt has done this for the workspace, but does not know where the git directory is.
	if git := f.linkedGit(); git != nil && f.reopened {
		if last := f.gitSource(git); len(last.Frozen) > 0 {
			last.Upper = last.Frozen[0]
			if err := changes.RecordOnce(ctx, last); err != nil {
				return nil, err
			}
		}
	}
	f.reopened = false
	for _, overlay := range f.followed() {
		r, err := changes.NewRecorder(overlay.source)
		if err != nil {
			f.closeRecorders()
			return nil, err
		}
		f.recorders = append(f.recorders, r)
	}
	return f.recorders, nil
}

// closeRecorders needs f.recording.
func (f *Files) closeRecorders() {
	for _, r := range f.recorders {
		r.Close()
	}
	f.recorders = nil
}

// updateRecorder tells the workspace's recorder of other shields or hidden paths.
func (f *Files) updateRecorder() error {
	f.recording.Lock()
	defer f.recording.Unlock()
	if f.recorders == nil {
		return nil
	}
	return f.recorders[0].Update(f.source())
}
