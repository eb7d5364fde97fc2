package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/policy"
	"github.com/sandbox/sandbox/rootfs/oci"
)

// inherit combines a run's policy with what its session remembers, and updates the
// record in memory. The policy must already have the default workspace if the session
// is a draft.
func (l *lasting) inherit(ctx context.Context, p *policy.Policy, flags *policyFlags) error {
	if err := l.checkLayers(p); err != nil {
		return err
	}
	r, w := &l.record, &p.Workspace
	if err := l.inheritWorkspace(p, flags); err != nil {
		return err
	}
	if err := l.inheritImage(ctx, p); err != nil {
		return err
	}

	w.Commits = w.Commits || r.Commits && !w.WritableGit && !flags.set.Changed("commits")
	w.Merge = w.Merge || r.Merge && !flags.set.Changed("merge")
	p.User, p.StateDir = cmp.Or(p.User, r.User), cmp.Or(stateDir(p), string(r.StateDir))
	r.Commits, r.Merge, r.User, r.StateDir = w.Commits, w.Merge, p.User, storedPath(p.StateDir)
	r.Without, r.Optional, r.Disabled, r.FromEnv = p.Without, p.Optional, p.Disabled, p.FromEnv

	l.inheritMasks(p, flags)
	return l.keepOutOfReach(p)
}

// checkLayers refuses the layers under which the session's files cannot be opened. They
// are laid out differently with and without namespaces.
func (l *lasting) checkLayers(p *policy.Policy) error {
	r := l.record
	wereOff := r.Disabled || slices.Contains(r.Without, sandbox.Namespaces)
	areOff := p.Disabled || slices.Contains(p.Without, sandbox.Namespaces)
	switch {
	case p.VM.Bundle != "" && !slices.Contains(p.Without, sandbox.MicroVM):
		// A guest reopens only with its first variables and grants, which no record holds.
		return errors.New("--session cannot go with --vm; use --diff or --apply to keep a microVM's work")
	case r.Draft || wereOff == areOff || r.FromEnv || p.FromEnv || slices.Contains(slices.Concat(r.Optional, p.Optional), sandbox.Namespaces):
		return nil // where it depends on the host, the library checks it
	case areOff:
		return fmt.Errorf("session %s was started with namespaces; use another name to go without", l.name)
	case r.Disabled:
		return fmt.Errorf("session %s was started with --disabled, which each run has to repeat", l.name)
	}
	return fmt.Errorf("session %s was started with --without namespaces, which each run has to repeat", l.name)
}

// fix settles something that only a session's first run may choose. given is empty
// if this run does not mention it.
func (l *lasting) fix(fixed *storedPath, given, what string) error {
	switch {
	case l.record.Draft:
		*fixed = storedPath(given)
	case given != "" && given != string(*fixed):
		return l.mismatch(what, string(*fixed), given)
	}
	return nil
}

func (l *lasting) mismatch(what, has, given string) error {
	if has == "" {
		return fmt.Errorf("session %s was started with no %s; use another name for %s", l.name, what, shellWord(given))
	}
	return fmt.Errorf("session %s has the %s %s; use another name for %s", l.name, what, shellWord(has), shellWord(given))
}

func (l *lasting) inheritWorkspace(p *policy.Policy, flags *policyFlags) error {
	w, has := &p.Workspace, &l.record.Workspace
	if w.None {
		*w = policy.Workspace{None: true}
	}
	path := w.Path
	if path != "" && !w.InImage {
		var err error
		path, err = filepath.EvalSymlinks(hostPath(path))
		if err != nil {
			return fmt.Errorf("workspace: %w", err)
		}
	}
	switch {
	case l.record.Draft:
		has.InImage, has.Copy = w.InImage, w.Copy
	case has.Path != "" && w.None, path != "" && w.InImage != has.InImage:
		return l.mismatch("workspace", string(has.Path), cmp.Or(path, "--no-workspace"))
	case w.Copy && !has.Copy:
		return fmt.Errorf("session %s was started without --copy; use another name for a copy", l.name)
	case has.Copy && !w.Copy && flags.set.Changed("copy"):
		return fmt.Errorf("session %s was started with --copy; use another name to go without", l.name)
	}
	if err := l.fix(&has.Path, path, "workspace"); err != nil {
		return err
	}
	if err := l.fix(&has.At, w.At, "workspace.at"); err != nil {
		return err
	}
	if err := l.useWorkspace(w); err != nil {
		return err
	}
	if here, _ := filepath.EvalSymlinks(hostPath(".")); path == "" && !w.None && !w.InImage && here != w.Path {
		flags.warnings = append(flags.warnings, fmt.Sprintf("session %s works in %s, not in the current directory", l.name, shellWord(w.Path)))
	}
	return nil
}

// useWorkspace makes w the session's workspace.
func (l *lasting) useWorkspace(w *policy.Workspace) error {
	has := l.record.Workspace
	w.Path, w.At, w.InImage, w.Copy = string(has.Path), string(has.At), has.InImage, has.Copy
	w.None, w.CopyOnWrite = w.Path == "", true
	if w.None || w.InImage {
		return nil
	}
	now, err := filepath.EvalSymlinks(w.Path)
	if err != nil {
		return l.failed(fmt.Errorf("its workspace is gone: %w", err))
	}
	if now != w.Path {
		return l.failed(fmt.Errorf("its workspace %s now leads through a symlink, to %s", shellWord(w.Path), shellWord(now)))
	}
	return nil
}

// inheritMasks hides whatever an earlier run of the session hid. A run that names
// such a path to show it sees it, with a warning, and the next run does not.
func (l *lasting) inheritMasks(p *policy.Policy, flags *policyFlags) {
	r, files := &l.record, &p.Files
	var own []storedPath
	for _, entry := range files.Hidden {
		own = append(own, anchored(entry)...)
	}
	shown := slices.Concat(files.Unmasked, files.ReadOnly, files.ReadWrite)
	for _, mask := range r.Hidden {
		switch {
		case slices.Contains(own, mask):
		case slices.ContainsFunc(shown, func(path string) bool { return hostPath(path) == string(mask) }):
			flags.warnings = append(flags.warnings, fmt.Sprintf("session %s hides %s, but this run shows it", l.name, shellWord(string(mask))))
		default:
			files.Hidden = append(files.Hidden, string(mask))
		}
	}
	r.Hidden = sortedSet(r.Hidden, own)

	r.Unmasked = slices.DeleteFunc(r.Unmasked, func(path storedPath) bool { return slices.Contains(own, path) })
	for _, path := range files.Unmasked {
		r.Unmasked = sortedSet(r.Unmasked, []storedPath{storedPath(hostPath(path))})
	}
}

func sortedSet(a, b []storedPath) []storedPath {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// anchored returns hidden paths that mean, from any working directory, what entry means
// from this one.
func anchored(entry string) (masks []storedPath) {
	floats := glob.Floats(entry)
	if !floats && !strings.HasPrefix(entry, "{") || exists(entry) {
		masks = append(masks, storedPath(hostPath(entry)))
	}
	if floats {
		return append(masks, storedPath(entry))
	}
	if !strings.HasPrefix(entry, "{") {
		return masks
	}
	// Each alternative of a leading group may be absolute, relative, or match at any
	// depth. The library rejects a pattern that does not parse.
	pattern, _ := glob.Parse(entry, func(string) bool { return true })
	for _, route := range pattern.Routes {
		if route.Dir == "" {
			masks = append(masks, storedPath("{"+route.Tail+"}"))
		} else {
			masks = append(masks, storedPath(filepath.Join(route.Dir, route.Tail)))
		}
	}
	if len(masks) == 0 {
		masks = append(masks, storedPath(hostPath(entry)))
	}
	return masks
}

// keepOutOfReach keeps the sessions' directory from the command, which could otherwise
// read other sessions, or take a mask out of a record.
func (l *lasting) keepOutOfReach(p *policy.Policy) error {
	base, err := filepath.EvalSymlinks(filepath.Dir(l.dir))
	if err != nil {
		return l.failed(err)
	}
	writable := slices.Concat(p.Files.ReadWrite, p.Landlock.ReadWrite, mounted(p, false))
	if w := p.Workspace; !w.None && !w.InImage {
		writable = append(writable, w.Path)
	}
	for _, grant := range writable {
		if dir, err := filepath.EvalSymlinks(hostPath(grant)); err == nil && (pathname.Within(base, dir) || pathname.Within(dir, base)) {
			return fmt.Errorf("sessions are kept in %s, which overlaps the writable %s; set XDG_STATE_HOME to a directory outside it", shellWord(base), shellWord(dir))
		}
	}
	for _, grant := range slices.Concat(p.Files.ReadOnly, p.Landlock.ReadOnly, mounted(p, true)) {
		if dir, err := filepath.EvalSymlinks(hostPath(grant)); err == nil && pathname.Within(base, dir) {
			p.Files.Hidden = append(p.Files.Hidden, base)
			break
		}
	}
	return nil
}

// inheritImage makes p name the very image that the session started with, even if its
// tag has moved. It opens an image that the record does not know, to identify it.
func (l *lasting) inheritImage(ctx context.Context, p *policy.Policy) error {
	has, given := &l.record.Image, p.Image
	ref := cmp.Or(given.Ref, string(has.Ref))
	if ref == "" {
		return nil
	}
	if _, inHome := pathname.CutHome(ref); inHome || image.IsPath(ref) {
		ref = hostPath(ref)
	}
	if l.record.Draft || ref != string(has.Ref) || given.Platform != "" && given.Platform != has.Platform {
		if !l.record.Draft && has.Ref == "" {
			return l.mismatch("image", "", ref)
		}
		found, err := identifyImage(ctx, ref, given)
		switch {
		case err != nil:
			return err
		case l.record.Draft:
			*has = found
		case found.Dir != has.Dir:
			return l.mismatch("image", string(has.Ref), ref)
		}
	}
	has.useIn(&p.Image)
	return nil
}

func identifyImage(ctx context.Context, ref string, i policy.Image) (imageRecord, error) {
	store := i.Store
	if store != "" {
		store = hostPath(store)
	}
	img, err := openImage(ctx, ref, oci.WithStore(store), oci.WithPlatform(i.Platform),
		oci.WithPull(cmp.Or(i.Pull, oci.PullMissing)), oci.WithLimits(int64(i.MaxSize), i.MaxEntries))
	if err != nil {
		return imageRecord{}, err
	}
	dir := img.String()
	found := imageRecord{Ref: storedPath(ref), Dir: storedPath(dir), Platform: i.Platform, Store: storedPath(store)}
	// A stored image's directory is named after its digest.
	if found.Built = image.Image(img).Built(); !found.Built && !image.IsPath(ref) && hostPath(ref) != dir {
		name, _, _ := strings.Cut(ref, "@")
		found.Pinned = name + "@sha256:" + filepath.Base(dir)
	}
	return found, nil
}

// useIn makes i name the recorded image.
func (r imageRecord) useIn(i *policy.Image) {
	i.Platform, i.Store = r.Platform, string(r.Store)
	switch {
	case r.Pinned != "":
		i.Ref = r.Pinned
	case r.Built, r.Dir != "" && exists(string(r.Dir)):
		i.Ref = string(r.Dir)
	default:
		i.Ref = string(r.Ref) // unpack it again; the library refuses it if it has changed
	}
}

// policy returns the policy under which the session commands open the session's
// files. They run no command, so it grants nothing.
func (l *lasting) policy() (*policy.Policy, error) {
	r := l.record
	p := &policy.Policy{
		User: r.User, StateDir: string(r.StateDir),
		Without: r.Without, Optional: r.Optional, Disabled: r.Disabled, FromEnv: r.FromEnv,
		Workspace: policy.Workspace{Commits: r.Commits, Merge: r.Merge},
	}
	r.Image.useIn(&p.Image)
	for _, path := range r.Unmasked {
		p.Files.Unmasked = append(p.Files.Unmasked, string(path))
	}
	for _, mask := range r.Hidden {
		if !slices.Contains(r.Unmasked, mask) {
			p.Files.Hidden = append(p.Files.Hidden, string(mask))
		}
	}
	return p, l.useWorkspace(&p.Workspace)
}
