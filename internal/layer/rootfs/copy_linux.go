package rootfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/checkpoint"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/layer/rootfs/workcopy"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/nofollow"
	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// This file puts a private copy of the workspace, from package workcopy, in the place of
// its overlay. With mounts, the image, the home and the temporary directories are layers as
// in any other session, and a checkpoint has parts of both kinds.

// copies reports whether a session with the paths of s has a copy of its workspace.
func (r *Root) copies(s *spec.Spec) bool {
	return s.Copies() || s.CopyOnWrite() && (!r.config.Mounts || r.config.NoUppers)
}

// Copied reports whether the session's workspace is a copy. Call it after Look.
func (w *Work) Copied() bool { return w.copy != nil }

// canLayer refuses checkpoints to a session whose home would need an overlay, and cannot have one.
func (w *Work) canLayer() error {
	if c := &w.root.config; c.NoUppers && c.Spec.On(spec.Overlay) && !w.store.Lasting() {
		return NoUppers("a checkpoint", c.Spec)
	}
	return w.root.mayLayer()
}

// mayLayer is the part of canLayer that does not depend on where the layers go.
func (r *Root) mayLayer() error {
	if c := &r.config; c.Mounts && !c.Spec.On(spec.Overlay) {
		return spec.Conflict(fmt.Sprintf("with namespaces, a checkpoint needs the overlay layer for the home and /tmp; turn that on, or pass %s", spec.Without(spec.Namespaces)))
	}
	return nil
}

// useCopy makes the copy, unless an earlier sandbox of the session has, and points the view at it.
func (f *Files) useCopy(ctx context.Context, s *spec.Spec) error {
	if f.copy == nil {
		if err := f.openCopy(ctx, s); err != nil {
			return err
		}
	}
	if f.tree == nil {
		f.View.Workspace.Path = f.copy.Workdir()
		return nil
	}
	t, err := nofollow.Open(f.copy.Dir(), nofollow.Read)
	if err != nil {
		return err
	}
	defer t.Close()
	for _, n := range f.View.Copies {
		n.Copy = filepath.Join(f.copy.Dir(), copyName(n))
		f.View.Nodes = mountable(f.View.Nodes, n, t)
	}
	return nil
}

// mountable drops the masks and grants whose stand-in in a copy is gone, because commands
// have moved its directory. Nothing could be mounted there, and no secret is left to mask.
// What lies in a grant is the host's own, so its masks stay for as long as the grant does.
func mountable(nodes []*view.Node, copied *view.Node, t *nofollow.Tree) []*view.Node {
	grants, dropped := view.Nodes{}, map[*view.Node]bool{}
	for _, n := range nodes { // parents first
		rest, beneath := pathname.Cut(n.Path, copied.Path)
		if !beneath || rest == "" {
			continue
		}
		if grant := grants.Cover(n.Path); grant != nil {
			dropped[n] = dropped[grant]
			continue
		}
		if n.Shows() {
			grants[n.Path] = n
		}
		if n.Kind == view.Empty || n.Kind == view.File || n.Kind == view.Bind {
			info, err := t.Lstat(copyName(copied) + rest)
			dropped[n] = nofollow.Gone(err) || err == nil && info.IsDir() != n.Mode.IsDir()
		}
	}
	return slices.DeleteFunc(nodes, func(n *view.Node) bool { return dropped[n] })
}

func copyName(n *view.Node) string {
	if n.Workspace {
		return state.WorkspaceUpper
	}
	return state.GitUpper
}

func (f *Files) openCopy(ctx context.Context, s *spec.Spec) (err error) {
	c := &f.root.config
	config := workcopy.Config{Reach: f.root.reach(), Dir: f.State, IDs: c.IDs, StateDir: c.Spec.StateDir, Warn: c.Local.Warn}
	if config.Sources, err = f.sourcesOf(s, f.View); err != nil {
		return err
	}
	if head := f.head; head != nil {
		if err := f.needStore(); err != nil {
			return err
		}
		config.Store = f.store
		config.Shield = func(save func(dir string) error) error { return f.root.shield(head, save) }
	}
	if f.copy, err = workcopy.Open(ctx, config, f.head); err != nil {
		return err
	}
	if c.Spec.DiskLimit > 0 {
		f.copySize = f.measureCopy(ctx)
	}
	if f.head == nil {
		return nil
	}
	return errors.Join(f.commitCopy(f.copy.Stacks()), dropCopies(f.head))
}

// dropCopies makes a session's head let go of the parts that its copy holds by itself.
func dropCopies(head *checkpoint.Checkpoint) error {
	return errors.Join(head.Set(checkpoint.Copies, nil, nil), head.Set(checkpoint.LiveCopy, nil, nil))
}

func (r *Root) reach() workcopy.Reach {
	switch c := &r.config; {
	case c.Mounts:
		return workcopy.Mounted
	case c.Landlock:
		return workcopy.Confined
	}
	return workcopy.Unconfined
}

// sourcesOf describes the directories to copy, as a view has them.
func (f *Files) sourcesOf(s *spec.Spec, seen *view.View) (sources []workcopy.Source, err error) {
	if s.Disabled {
		return workcopy.Everything(s.Workspace.Dir)
	}
	for _, n := range seen.Copies {
		source := workcopy.Source{Name: copyName(n), Dir: n.Source, Masks: masksIn(seen, n)}
		if f.root.config.IDs.ByRoot() {
			source.Reader = &workcopy.Account{UID: n.UID, GID: n.GID}
		} else if os.Geteuid() == 0 {
			source.Reader = &workcopy.Account{GID: uint32(os.Getegid())} // root without capabilities
		}
		if !n.Workspace {
			sources = append(sources, source)
			continue
		}
		source.Hidden = f.Policy.HiddenInWorkspace(seen)
		// A directory named .env is usually a Python environment, which has no mask.
		if info, err := os.Stat(n.Source + "/.env"); err == nil && info.IsDir() {
			source.Hidden = slices.DeleteFunc(source.Hidden, func(pattern string) bool { return pattern == ".env" })
		}
		sources = slices.Insert(sources, 0, source)
	}
	return sources, nil
}

// masksIn returns the outermost masks and grants in a copied directory. A grant is mounted
// over the copy, which needs only its mount point.
func masksIn(seen *view.View, copied *view.Node) map[string][]byte {
	masks := map[string][]byte{}
	for _, n := range seen.Masked {
		if rest, ok := pathname.Cut(n.Path, copied.Source); ok && rest != "" {
			masks[rest[1:]] = n.Content
		}
	}
	for _, n := range seen.Nodes {
		if rest, ok := pathname.Cut(n.Path, copied.Path); ok && rest != "" && n.Kind == view.Bind {
			masks[rest[1:]] = nil
		}
	}
	for name := range masks {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			if _, masked := masks[dir]; masked {
				delete(masks, name)
			}
		}
	}
	return masks
}

// sourcesNow looks at the host again, for the masks that its files need by now.
func (f *Files) sourcesNow() ([]workcopy.Source, error) {
	if f.root.config.Spec.Disabled {
		return nil, nil
	}
	seen, err := f.viewNow()
	if err != nil {
		return nil, err
	}
	return f.sourcesOf(f.Policy.Spec, seen)
}

// SyncCopy is Sync for a session that is Copied. The caller has paused its processes.
func (f *Files) SyncCopy(ctx context.Context) error {
	sources, err := f.sourcesNow()
	if err != nil {
		return err
	}
	return f.copy.Sync(ctx, sources)
}

// commitCopy is commit for a change of the copy's parts alone.
func (w *Work) commitCopy(copies checkpoint.Stacks) error {
	return w.commitWith(w.parts(checkpoint.Layers), w.live, copies)
}

// addCopy adds the copy's present state to a checkpoint of the layers.
func (w *Work) addCopy(ctx context.Context, c *checkpoint.Checkpoint) error {
	if w.copy == nil {
		return nil
	}
	if err := w.canLayer(); err != nil {
		return err
	}
	parts, err := w.copy.Checkpoint(ctx, w.commitCopy)
	return cmp.Or(err, c.Set(checkpoint.Copies, parts, nil), checkpoint.Release(parts...))
}

// restoreCopy returns the Switch of a Restore to head. The copy can change only once no
// command runs, so one commit for it and for the layers waits until then. finish is the
// layers' own Switch, and live the part that they will write to.
func (w *Work) restoreCopy(head *checkpoint.Checkpoint, live *checkpoint.Part, finish Switch) (Switch, error) {
	abandon := func(err error) error { return errors.Join(err, head.Close(), checkpoint.Release(live)) }
	sources, err := w.current.Load().sourcesNow()
	if err := cmp.Or(err, w.canLayer()); err != nil {
		return nil, abandon(err)
	}
	return func(ctx context.Context) error {
		committed := false
		err := w.copy.Restore(ctx, head, sources, func(copies checkpoint.Stacks) error {
			err := w.commitWith(head.Parts(checkpoint.Layers), live, copies)
			committed = err == nil
			return err
		})
		if !committed {
			return abandon(err)
		}
		return errors.Join(err, dropCopies(head), finish(ctx))
	}, nil
}

// copyDirs returns the copies of the workspace and of its git directory.
func (f *Files) copyDirs() (dirs []string) {
	for _, n := range f.View.Copies {
		dirs = append(dirs, filepath.Join(f.copy.Dir(), copyName(n)))
	}
	return dirs
}

// measureCopy returns the disk space that the copies take before any command has written to them.
func (f *Files) measureCopy(ctx context.Context) (bytes int64) {
	for _, dir := range f.copyDirs() {
		usage, _ := f.meter().Measure(ctx, dir) // what is missed counts against the limit
		bytes += usage.Bytes
	}
	return bytes
}
