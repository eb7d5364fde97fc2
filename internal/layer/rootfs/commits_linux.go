package rootfs

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// LandCommits lands git's new history under rootfs.Commits, if commands write to the
// workspace directly. Otherwise it does nothing. An error says where the history is kept.
//
// It takes no context, because the commits of a command that was cancelled should land too.
func (f *Files) LandCommits(moment changes.Moment) error {
	overlay := f.gitOverlay()
	if overlay == nil {
		return nil
	}
	err := overlay.Land(context.Background(), moment)
	if err == nil {
		return nil
	}
	if _, kept := errors.AsType[*spec.Kept](err); !kept && moment != changes.BeforeCommand {
		err = f.keepGitOverlay(err)
	}
	return fmt.Errorf("land git's history: %w", err)
}

// keepGitOverlay is the last resort. It returns cause, with the place of the upper layer.
func (f *Files) keepGitOverlay(cause error) error {
	dir := f.liveDir()
	if !f.store.Lasting() {
		var err error
		if dir, _, err = f.keeper.Keep(f.State); err != nil {
			return errors.Join(cause, err)
		}
	}
	return &spec.Kept{Err: cause, Dir: filepath.Join(dir, state.GitUpper)}
}

// gitOverlay returns nil unless the git directory alone has an overlay.
func (f *Files) gitOverlay() *changes.GitOverlay {
	if f.View == nil || f.View.Repository == nil || !f.View.Repository.Overlaid || f.copyOnWrite() {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.git == nil {
		r, c := f.View.Repository, &f.root.config
		f.git = &changes.GitOverlay{GitDir: r.GitDir, Refresh: f.Refresh, Idle: f.Idle, Source: changes.Source{
			Upper: f.tree.Uppers[r.Path], Lower: r.Common, Since: f.looked, Map: c.IDs, Temp: c.Spec.StateDir,
		}}
		if f.Lasts {
			// A lasting session may have history from before a crash. The first Land sets
			// the real time if it has none.
			f.git.Source.Since = longAgo
		}
	}
	return f.git
}

// longAgo is a Since by which the host has changed every file.
var longAgo = time.Unix(1, 0)
