package native

import (
	"context"
	"fmt"
	"path"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// Changes scans the upper folder of a copy-on-write workspace.
func (s *session) Changes(ctx context.Context, skipIgnored bool) (*changes.Set, error) {
	if !s.copyOnWrite() {
		return nil, spec.Conflict("Changes needs a copy-on-write workspace: see rootfs.CopyOnWrite")
	}
	if err := s.enter(); err != nil {
		return nil, err
	}
	defer s.users.Done()
	w := s.view.Workspace
	source := changes.Source{
		Upper: s.tree.Uppers[w.Path], Lower: w.Source, Target: w.Source, Since: s.opened,
		Map: s.e.user.ids, Ledger: &s.ledger, Temp: s.e.Spec.StateDir, SkipIgnored: skipIgnored,
		Hidden: s.e.view.HiddenInWorkspace(s.view),
	}
	if w.FromImage {
		source.Lower, source.LowerIn, source.Target, source.Since = s.e.lease.Dir, w.Path, "", time.Time{}
	} else {
		source.Opened = s.workspace
	}
	for _, n := range s.view.Nodes {
		if upper := s.tree.Uppers[n.Path]; path.Base(upper) == state.GitUpper {
			source.Git = &changes.Source{Upper: upper, Lower: n.Source, Map: source.Map, Temp: source.Temp}
		}
	}
	return changes.Scan(ctx, source)
}

// Save writes the image with what the sandbox has changed in it.
func (s *session) Save(ctx context.Context, dir string) (image.Image, error) {
	if s.e.lease == nil {
		return image.Image{}, spec.Conflict("Save needs an image: see WithOverlay")
	}
	if err := s.enter(); err != nil {
		return image.Image{}, err
	}
	defer s.users.Done()
	uppers := []image.Upper{{Dir: s.tree.Uppers["/"], At: "/"}}
	if w := s.view.Workspace; w != nil && w.FromImage {
		uppers = append(uppers, image.Upper{Dir: s.tree.Uppers[w.Path], At: w.Path})
	}
	img, err := image.Save(ctx, dir, s.e.lease, uppers)
	if err != nil {
		return img, fmt.Errorf("save: %w", err)
	}
	return img, nil
}

// Keep makes the overlays' upper directories outlast the session.
func (s *session) Keep(context.Context) (dir string, release func(), err error) {
	if s.e.lease == nil && !s.copyOnWrite() {
		return "", nil, spec.Conflict("there is no writable copy-on-write workspace, and no image")
	}
	if err := s.enter(); err != nil {
		return "", nil, err
	}
	defer s.users.Done()
	return s.keeper.Keep(s.state)
}

func (s *session) copyOnWrite() bool {
	return s.view.Workspace != nil && s.view.Workspace.Kind == view.Overlay
}
