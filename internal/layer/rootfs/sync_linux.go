package rootfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/baseline"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// A Sync of an overlay has two parts. At the paths that the session has not written, the
// host's own files show, and the overlay only has to forget what it has cached. At the others,
// package baseline copies the host's changes in, through the mount, as a command would.

// Syncs reports whether the sandbox has an overlay to Sync.
func (f *Files) Syncs() bool { return f.tree != nil && f.tree.Shield }

// masksOf sums up the mounts inside a view's overlays. If two views differ in that, a sandbox
// of the first cannot show the second. A mount also keeps the directories above it cached, so
// their identity counts too.
func masksOf(seen *view.View) string {
	var sum strings.Builder
	for _, overlay := range seen.Nodes {
		if overlay.Kind != view.Overlay || overlay.Optional {
			continue
		}
		for _, n := range seen.Nodes {
			rest, inside := pathname.Cut(n.Path, overlay.Path)
			if !inside {
				continue
			}
			fmt.Fprintf(&sum, "%q %d %t %q", n.Path, n.Kind, n.Mode.IsDir(), n.Content)
			if !n.Shows() {
				rest = path.Dir(rest)
			}
			for ; len(rest) > 1; rest = path.Dir(rest) {
				var st unix.Stat_t
				_ = unix.Lstat(overlay.Source+rest, &st) // what is gone counts as inode 0
				fmt.Fprint(&sum, " ", st.Ino)
			}
		}
	}
	return sum.String()
}

// Host is the host's workspace at the start of a Sync.
type Host struct {
	// Remount says that only a new sandbox can show all of it.
	Remount bool
	// Close lets Applies go on.
	Close func()

	now    time.Time
	view   *view.View
	hidden []string
}

// LookAgain starts a Sync. It waits for any Apply to the workspace, and keeps others from starting.
func (f *Files) LookAgain(ctx context.Context) (*Host, error) {
	dir := f.View.Workspace.Source
	if now, err := os.Stat(dir); err != nil || !os.SameFile(now, f.workspace) {
		return nil, fmt.Errorf("%s is no longer the directory that the sandbox saw", dir)
	}
	unlock, err := changes.HoldStill(ctx, dir)
	if err != nil {
		return nil, err
	}
	h := &Host{Close: unlock, now: time.Now()}
	if h.view, err = f.viewNow(); err != nil {
		unlock()
		return nil, err
	}
	h.hidden = f.latest.hidden
	h.Remount = f.HasShields() || f.shielded.Load() || f.latest.masks != f.masks
	return h, nil
}

// lookResult is a view of the host, with what is worked out from it.
type lookResult struct {
	view   *view.View
	trail  *view.Trail
	masks  string
	hidden []string // as in changes.Source
}

// viewNow returns what a new sandbox would see, and sets f.latest. It builds the view again only
// if a file that went into it has changed.
func (f *Files) viewNow() (*view.View, error) {
	if f.latest.trail.Holds() {
		return f.latest.view, nil
	}
	seen, trail, err := f.Policy.LookWithTrail()
	if err != nil {
		return nil, err
	}
	f.latest = lookResult{view: seen, trail: trail}
	if f.Syncs() {
		f.latest.masks, f.latest.hidden = masksOf(seen), f.Policy.HiddenInWorkspace(seen)
	}
	return seen, nil
}

// Sync makes the workspace show the host's changes. The caller has paused the sandbox's
// processes, and inUse lists the paths inside that they use.
func (f *Files) Sync(ctx context.Context, h *Host, open Opener, inUse []string) error {
	return f.recordThen(ctx, func() error {
		f.mu.Lock()
		f.hidden = slices.Concat(f.hidden, h.hidden)
		slices.Sort(f.hidden)
		f.hidden = slices.Compact(f.hidden)
		f.mu.Unlock()
		if err := f.liftShields(); err != nil {
			return err
		}
		changes.AwaitFileClock(h.now)
		if err := f.Refresh(); err != nil {
			return err
		}
		now := h.now
		var errs []error
		for _, overlay := range f.followed() {
			mount, err := f.openMount(ctx, open, overlay.node.Path)
			if err == nil {
				err = f.asCommandsOwner(func() error { return f.syncMount(ctx, overlay, fdPath(mount), now, h.view, inUse) })
				mount.Close()
			}
			if err != nil {
				errs, now = append(errs, err), overlay.source.Since
			}
		}
		if len(errs) > 0 {
			f.ledger.Baseline.SetSince(now) // the overlays share it
		}
		return errors.Join(append(errs, f.ledger.Baseline.Flush())...)
	})
}

// Synced ends a Sync, whether or not that has failed.
func (f *Files) Synced() error { return f.updateRecorder() }

func (f *Files) syncMount(ctx context.Context, overlay followed, mount string, now time.Time, seen *view.View, inUse []string) (err error) {
	w, source, base := overlay.node, overlay.source, overlay.source.Ledger.Baseline
	sides := baseline.Sides{Now: now, Skip: func(name string) bool {
		return source.Hides(name) || f.View.Cover(w.Path+"/"+name) != w
	}}
	if f.root.config.IDs.ByRoot() {
		sides.Readable = w.Readable
	}
	if sides.Host, err = os.OpenRoot(w.Source); err != nil {
		return err
	}
	defer sides.Host.Close()
	if sides.Session, err = os.OpenRoot(mount); err != nil {
		return err
	}
	defer sides.Session.Close()
	// Withdrawing a path changes the answer for its neighbours, so until that is over each
	// question opens the stack anew.
	sides.Shared = func(name string) bool {
		stack, done, err := f.openStack(w)
		if err != nil {
			return false
		}
		defer done()
		return stack.Transparent(name)
	}
	errMasks := f.hideNewMasks(overlay, seen, sides)
	pinned, errPins := f.unpin(overlay, sides, inUse)
	stack, done, err := f.openStack(w)
	if err := cmp.Or(errPins, err); err != nil {
		return errors.Join(errMasks, err)
	}
	defer done()
	sides.Shared = stack.Transparent
	stuck := slices.DeleteFunc(pinned, func(dir string) bool { return !base.Stuck(sides, dir) })
	var errStuck error
	if len(stuck) > 0 {
		errStuck = fmt.Errorf("the host has replaced the directory %s while a process was running, so commands still see the old one; "+
			"end the session's processes, and sync again", changes.Some(stuck))
	}
	// A directory that commands made, and that is in use, does not show the host's files in it.
	next := sides
	next.Shared = func(name string) bool { return stack.Transparent(name) && sides.Agree(name) }
	next.Skip = func(name string) bool { return sides.Skip(name) || slices.Contains(stuck, name) }
	if errStuck != nil {
		next.Now = source.Since // so that writing a file which commands could not see is a conflict
	}
	return errors.Join(errMasks, errStuck, base.Sync(ctx, next))
}

// unpin withdraws the stale paths that processes are using. It returns the directories that
// the overlay keeps cached: those on the way to such a path, or to a mount.
func (f *Files) unpin(overlay followed, sides baseline.Sides, inUse []string) (pinned []string, err error) {
	relative := func(inside string) (string, bool) {
		rest, ok := pathname.Cut(inside, overlay.node.Path)
		return strings.TrimPrefix(rest, "/"), ok && rest != ""
	}
	aboveMounts, dirs := map[string]bool{}, map[string]bool{}
	for _, n := range f.View.Nodes {
		name, ok := relative(n.Path)
		for name = path.Dir(name); ok && name != "."; name = path.Dir(name) {
			aboveMounts[name], dirs[name] = true, true
		}
	}
	for _, inside := range inUse {
		name, ok := relative(inside)
		if !ok {
			continue
		}
		if err := overlay.source.Ledger.Baseline.Unpin(sides, name, func(dir string) bool { return !aboveMounts[dir] }); err != nil {
			return nil, err
		}
		for ; name != "."; name = path.Dir(name) {
			dirs[name] = true
		}
	}
	return slices.Sorted(maps.Keys(dirs)), nil
}

// hideNewMasks takes out of the workspace the host's files that need a mask and have none.
// A running sandbox can gain no mount.
func (f *Files) hideNewMasks(overlay followed, seen *view.View, sides baseline.Sides) error {
	w := overlay.node
	var errs []error
	for _, mask := range seen.Masked {
		rest, inWorkspace := pathname.Cut(mask.Path, w.Source)
		if !inWorkspace || rest == "" || f.View.Cover(w.Path+rest) != w {
			continue
		}
		name := rest[1:]
		var err error
		if sides.Shared(name) {
			err = overlay.source.Ledger.Baseline.Withdraw(sides, name)
			if err == nil && mask.Kind == view.File {
				err = sides.Session.WriteFile(name, mask.Content, mask.Mode.Perm())
			}
		} else if info, _ := sides.Session.Lstat(name); info != nil && info.IsDir() && mask.Mode.IsDir() {
			err = errors.New("commands have written beneath it")
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s has to be hidden, which cannot be done while processes run (%w); end them, and sync again", mask.Path, err))
		}
	}
	return errors.Join(errs...)
}

// asCommandsOwner runs do on a thread whose new files belong to the commands. The host's root
// has no id in a sandbox, so an overlay there would refuse to make files for it.
func (w *Work) asCommandsOwner(do func() error) error {
	c := &w.root.config
	if !c.IDs.ByRoot() {
		return do()
	}
	commands := c.commandsOwner()
	return ids.AsFileOwner(commands.UID, commands.GID, do)
}
