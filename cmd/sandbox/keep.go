package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/state"
	"github.com/sandbox/sandbox/policy"
	"github.com/sandbox/sandbox/rootfs"
)

// maxPatchedBytes is the largest total file size that is kept as a patch. git apply
// refuses a patch over 1 GiB, and binary content grows when it is encoded.
const maxPatchedBytes = 768 << 20

// stateDir returns the policy's state directory as an absolute path, or "" for the
// default.
func stateDir(p *policy.Policy) string {
	if p.StateDir == "" {
		return ""
	}
	return hostPath(p.StateDir)
}

// inStateDir calls try with the state directory. If that fails, it tries the default
// one and then the temporary directory, because a full disk may be the very reason
// why the work has to be kept.
func (d *delivery) inStateDir(try func(*state.Root) error) error {
	var errs []error
	for _, base := range slices.Compact([]string{cmp.Or(stateDir(d.policy), state.Lasting()), state.Lasting(), "", os.TempDir()}) {
		root, err := state.Open(base)
		if err == nil {
			err = try(root)
		}
		if err == nil || errors.Is(err, context.Canceled) {
			return err
		}
		errs = append(errs, err)
	}
	return errs[0]
}

// publish calls write to create a file or directory under a temporary name, renames
// it into the state directory, and returns its final path.
func (d *delivery) publish(suffix string, write func(path string) error) (name string, err error) {
	err = d.inStateDir(func(root *state.Root) error {
		name = root.Name(suffix)
		return root.Publish(name, write)
	})
	return name, err
}

// writePatch writes c to w as a patch. It returns when ctx ends, even if w is
// blocked. The writing then continues in the background until c is closed.
func (d *delivery) writePatch(ctx context.Context, c *rootfs.Changes, w io.Writer, opts []rootfs.ChangeOption) error {
	done := make(chan error, 1)
	go func() {
		buffered := bufio.NewWriterSize(w, 64<<10)
		err := c.Diff(buffered, opts...)
		if err == nil {
			err = buffered.Flush()
		}
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// keepPatch saves the changes as a patch file, replacing one that it saved earlier.
// If it cannot, it falls back to keepFiles, and then to printing the patch.
func (d *delivery) keepPatch(ctx context.Context, c *rootfs.Changes) error {
	if len(d.out.Changes) == 0 {
		return nil
	}
	if d.lasting != nil {
		d.pointAtSession()
		return nil
	}
	if d.policy.Workspace.Commits && !(*changes.Set)(c).HasFiles(changes.Options{}) {
		return nil // keepLeftOut keeps the commits
	}
	if d.keptDir == "" && ctx.Err() != nil {
		// A microVM's changes survive in full only as a patch. So ignore the signal that
		// has already arrived, and stop only at a second one.
		var stop context.CancelFunc
		ctx, stop = interruptible(context.WithoutCancel(ctx))
		defer stop()
	}
	var size int64
	for _, change := range d.out.Changes {
		size += min(change.Size, maxPatchedBytes+1)
	}
	if size > maxPatchedBytes {
		say("the changes are too large for a patch")
		return d.keepFiles(ctx, state.WorkspaceUpper, nil)
	}
	// Nobody has reviewed this patch, so it spares the host's own edits wherever it can.
	opts := d.options()
	merged, undone := d.contested(c)
	if len(merged) > 0 {
		opts = append(opts, rootfs.Merge())
		if len(c.List(opts...)) == 0 {
			say("the workspace already has the changes")
			return nil
		}
	}
	write := func(path string) error {
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := d.writePatch(ctx, c, f, opts); err != nil {
			return err
		}
		return f.Sync()
	}
	name := d.out.PatchFile
	var err error
	if name == "" {
		name, err = d.publish(".patch", write)
	} else {
		err = state.Beside(name).Publish(name, write)
	}
	if err == nil {
		if d.out.PatchFile == "" {
			say("the changes are kept: %s", shellWords(gitApply(d.policy, name)))
		}
		d.out.PatchFile = name
		d.warnOfUndoing("the kept patch", undone)
		return nil
	}
	err = d.keepFiles(ctx, state.WorkspaceUpper, fmt.Errorf("write the patch: %w", err))
	if _, kept := errors.AsType[*spec.Kept](err); kept || d.keptDir != "" {
		return err
	}
	say("the changes could not be kept in a file, so here they are")
	defer d.warnOfUndoing("this patch", undone)
	return errors.Join(err, d.writePatch(context.WithoutCancel(ctx), c, reviewable(os.Stderr), opts))
}

// contested returns the paths that the host has changed too: those that merge, and the others.
// A patch starts from the host's present files, so git apply notices no conflict in either kind.
func (d *delivery) contested(c *rootfs.Changes) (merging, clashing []string) {
	var o changes.Options
	for _, opt := range d.options() {
		opt(&o)
	}
	for _, contest := range (*changes.Set)(c).Contested(o) {
		if contest.Merges {
			merging = append(merging, contest.Path)
		} else {
			clashing = append(clashing, contest.Path)
		}
	}
	return merging, clashing
}

// warnOfUndoing says that a patch takes back the host's edits at some paths, unless it has just said so.
func (d *delivery) warnOfUndoing(patch string, paths []string) {
	if text := undoing(patch, paths); len(paths) > 0 && text != d.warning {
		d.warning = text
		say("%s", text)
	}
}

func undoing(patch string, paths []string) string {
	return fmt.Sprintf("%s would undo your own changes to %s: read it first, or give git apply --exclude", patch, changes.Some(paths))
}

// warnOfPrinted is warnOfUndoing for the patch of --diff, which merges only under --merge.
func (d *delivery) warnOfPrinted(c *rootfs.Changes) {
	merging, clashing := d.contested(c)
	if d.policy.Workspace.Merge {
		merging = nil
	}
	d.warnOfUndoing("this patch", slices.Concat(merging, clashing))
	if len(merging) > 0 {
		say("with --merge it would keep those to %s", changes.Some(merging))
	}
}

// pointAtSession says, once, how to get at the changes in a named session.
func (d *delivery) pointAtSession() {
	if !d.pointed {
		say("the changes stay in session %s: see `sandbox session diff %[1]s`", d.lasting.name)
	}
	d.pointed = true
}

// gitApply returns the command that applies a patch to the workspace. git apply
// reads a patch's paths relative to the top of the repository, and silently skips
// those outside its working directory. So a workspace that is a subdirectory of a
// repository needs -C and --directory.
func gitApply(p *policy.Policy, patch string) []string {
	plain := []string{"git", "apply", patch}
	dir, err := filepath.EvalSymlinks(hostPath(p.Workspace.Path))
	if err != nil || p.Workspace.InImage {
		return plain
	}
	for top := dir; top != filepath.Dir(top); top = filepath.Dir(top) {
		if _, err := os.Lstat(filepath.Join(top, ".git")); err != nil {
			continue
		}
		if top != dir {
			return []string{"git", "-C", top, "apply", "--directory=" + dir[len(top)+1:], patch}
		}
		break
	}
	if here, _ := filepath.EvalSymlinks(hostPath(".")); here != dir {
		return []string{"git", "-C", dir, "apply", patch}
	}
	return plain
}

// keepLeftOut saves the writes that a patch and --apply both leave out: those in
// .git and at hidden paths.
func (d *delivery) keepLeftOut(ctx context.Context, c *rootfs.Changes) error {
	left := (*changes.Set)(c).LeftOut()
	if left.Len() <= d.leftOut {
		return nil
	}
	if d.lasting != nil {
		d.leftOut = left.Len()
		d.nameLeftOut(left)
		return nil
	}
	dir, err := d.publish(".left-out", func(path string) error {
		if err := os.Mkdir(path, 0o700); err != nil {
			return err
		}
		return left.Write(ctx, path)
	})
	if err != nil {
		// Keep every part of the session's files, because the git directory of a linked
		// worktree is outside the workspace.
		return d.keepFiles(ctx, ".", fmt.Errorf("keep what was written in .git and at hidden paths: %w", err))
	}
	d.leftOut, d.out.Kept = left.Len(), append(d.out.Kept, dir)
	for _, repository := range left.Repositories {
		say("commits and branches made inside are left out, and kept: git fetch %s '+refs/*:refs/sandbox/*'", shellWord(filepath.Join(dir, repository)))
		// git fetch brings only the pointers.
		if _, err := os.Stat(filepath.Join(dir, repository, "lfs", "objects")); err == nil {
			from := url.URL{Scheme: "file", Path: filepath.ToSlash(filepath.Join(dir, repository))}
			say("so are their files in Git LFS; after that, run: git lfs fetch --all %s", shellWord(from.String()))
		}
	}
	if len(left.Hidden) > 0 {
		say("files at hidden paths (%s) are left out, and kept in %s", changes.Some(left.Hidden), shellWord(dir))
	} else if len(left.Repositories) == 0 {
		say("what was written in .git is left out, and kept in %s", shellWord(dir))
	}
	return nil
}

// nameLeftOut is keepLeftOut for a named session, in which the files stay.
func (d *delivery) nameLeftOut(left *changes.LeftOut) {
	if len(left.Repositories) > 0 && !d.policy.Workspace.Commits {
		say("commits and branches made inside are left out; `sandbox session apply --commits %s` brings them back", d.lasting.name)
	}
	if len(left.Hidden) > 0 {
		say("files at hidden paths (%s) are left out, and stay in session %s", changes.Some(left.Hidden), d.lasting.name)
	}
}

// keepFiles is the last resort. It leaves the session's files on disk as the command
// wrote them, and tells the user where. part is the subdirectory of interest, such
// as state.WorkspaceUpper. cause is the failure that led here, or nil. The result is
// cause with the location added.
func (d *delivery) keepFiles(ctx context.Context, part string, cause error) error {
	if kept, ok := errors.AsType[*spec.Kept](cause); ok {
		d.release = func() {}
		d.noteKept(kept.Dir)
		return cause
	}
	if d.lasting != nil {
		if cause != nil {
			cause = fmt.Errorf("%w\nwhat the commands wrote stays in session %s", cause, d.lasting.name)
		}
		return cause
	}
	dir := d.keptDir
	var err error
	if dir == "" {
		// A signal may be what caused the failure, so only a second one stops the copy.
		ctx, stop := interruptible(context.WithoutCancel(ctx))
		defer stop()
		dir, _, err = d.session.Keep(ctx)
	}
	// Closing the session unites the two.
	if dir == "" || !hasEntries(filepath.Join(dir, part)) && !hasEntries(filepath.Join(dir, state.Checkpointed, part)) {
		return errors.Join(cause, err)
	}
	dir, d.release = state.Locate(dir, part), func() {}
	d.noteKept(dir)
	if cause == nil {
		say("what the commands wrote is kept in %s", shellWord(dir))
		return err
	}
	return errors.Join(&spec.Kept{Err: cause, Dir: dir}, err)
}

// hasEntries reports whether dir may hold anything. An unreadable directory counts
// as not empty.
func hasEntries(dir string) bool {
	entries, err := os.ReadDir(dir)
	return len(entries) > 0 || err != nil && !errors.Is(err, os.ErrNotExist)
}

func (d *delivery) noteKept(dir string) {
	if !slices.Contains(d.out.Kept, dir) {
		d.out.Kept = append(d.out.Kept, dir)
	}
}

// keepRoot keeps the changes to an image that --save did not save. cause is as in
// keepFiles.
func (d *delivery) keepRoot(ctx context.Context, cause error) error {
	if d.lasting != nil && cause == nil {
		say("the image's changes stay in session %s", d.lasting.name)
	}
	if d.keptDir != "" || d.lasting != nil {
		err := d.keepFiles(ctx, state.RootUpper, cause)
		if d.policy.Workspace.InImage {
			err = errors.Join(err, d.keepFiles(ctx, state.WorkspaceUpper, nil))
		}
		return err
	}
	// A microVM cannot hand over only the changed files of its root, so save the whole
	// image.
	ctx, stop := interruptible(context.WithoutCancel(ctx))
	defer stop()
	return errors.Join(cause, d.inStateDir(func(root *state.Root) error {
		img, err := d.session.Save(ctx, root.Name(".image"))
		if err == nil {
			d.noteKept(img.String())
			say("the image with its changes is kept in %s", shellWord(img.String()))
		}
		return err
	}))
}
