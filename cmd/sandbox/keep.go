package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/state"
	"github.com/sandbox/sandbox/policy"
	"github.com/sandbox/sandbox/rootfs"
)

// maxPatched is the most content that a kept patch holds. Git takes no patch over 1 GiB.
const maxPatched = 768 << 20

// stateDir is the policy's, as package state wants it.
func stateDir(p *policy.Policy) string {
	if p.StateDir == "" {
		return ""
	}
	return hostPath(p.StateDir)
}

// inStateDir calls try with the state directory, and then with others until one
// works, since a full disk may be why the work has to be kept.
func (l *landing) inStateDir(try func(*state.Root) error) error {
	var errs []error
	for _, base := range slices.Compact([]string{stateDir(l.policy), "", os.TempDir()}) {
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

// publish has write make a file or a directory, which is never seen half written.
func (l *landing) publish(suffix string, write func(path string) error) (name string, err error) {
	err = l.inStateDir(func(root *state.Root) error {
		name = root.Name(suffix)
		return root.Publish(name, write)
	})
	return name, err
}

// writePatch returns at the end of ctx even if w blocks. Closing c then stops the rest.
func writePatch(ctx context.Context, c *rootfs.Changes, w io.Writer) error {
	done := make(chan error, 1)
	go func() {
		buffered := bufio.NewWriterSize(w, 64<<10)
		err := c.Diff(buffered)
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

// keepPatch keeps the changes as a patch, in place of an earlier one.
func (l *landing) keepPatch(ctx context.Context, c *rootfs.Changes) error {
	if len(l.out.Changes) == 0 {
		return nil
	}
	if l.net == "" && ctx.Err() != nil {
		// Only a patch carries all of a microVM's changes, so it takes another signal to stop it.
		var stop context.CancelFunc
		ctx, stop = interruptible(context.WithoutCancel(ctx))
		defer stop()
	}
	var size int64
	for _, change := range l.out.Changes {
		size += min(change.Size, maxPatched+1)
	}
	if size > maxPatched {
		say("the changes are too large for a patch")
		return l.keepFiles(ctx, state.WorkspaceUpper, nil)
	}
	write := func(path string) error {
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := writePatch(ctx, c, f); err != nil {
			return err
		}
		return f.Sync()
	}
	name := l.out.PatchFile
	var err error
	if name == "" {
		name, err = l.publish(".patch", write)
	} else {
		err = state.Beside(name).Publish(name, write)
	}
	if err == nil {
		if l.out.PatchFile == "" {
			say("the changes are kept: %s", shellWords(gitApply(l.policy, name)))
		}
		l.out.PatchFile = name
		return nil
	}
	err = l.keepFiles(ctx, state.WorkspaceUpper, fmt.Errorf("write the patch: %w", err))
	if _, kept := errors.AsType[*spec.Kept](err); kept || l.net != "" {
		return err
	}
	say("the changes could not be kept in a file, so here they are")
	return errors.Join(err, writePatch(context.WithoutCancel(ctx), c, reviewable(os.Stderr)))
}

// gitApply returns the command that applies a patch to the workspace. Git reads a
// patch's paths from the top of the repository, and silently skips those that are
// not beneath its working directory.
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

// keepLeftOut keeps what neither a patch nor --apply carries.
func (l *landing) keepLeftOut(ctx context.Context, c *rootfs.Changes) error {
	left := (*changes.Set)(c).LeftOut()
	if left.Len() <= l.leftOut {
		return nil
	}
	dir, err := l.publish(".left-out", func(path string) error {
		if err := os.Mkdir(path, 0o700); err != nil {
			return err
		}
		return left.Write(ctx, path)
	})
	if err != nil {
		// All parts, since a linked worktree's git directory is beside the workspace.
		return l.keepFiles(ctx, ".", fmt.Errorf("keep what was written in .git and at hidden paths: %w", err))
	}
	l.leftOut, l.out.Kept = left.Len(), append(l.out.Kept, dir)
	for _, repository := range left.Repositories {
		say("commits and branches made inside are left out, and kept: git fetch %s '+refs/*:refs/sandbox/*'", shellWord(filepath.Join(dir, repository)))
	}
	if len(left.Hidden) > 0 {
		say("files at hidden paths (%s) are left out, and kept in %s", changes.Some(left.Hidden), shellWord(dir))
	} else if len(left.Repositories) == 0 {
		say("what was written in .git is left out, and kept in %s", shellWord(dir))
	}
	return nil
}

// keepFiles is the last resort: part of the session's files stays as the command
// wrote it. cause is why, and may be nil. The result is cause with the place added.
func (l *landing) keepFiles(ctx context.Context, part string, cause error) error {
	if kept, ok := errors.AsType[*spec.Kept](cause); ok {
		l.release = func() {}
		l.noteKept(kept.Dir)
		return cause
	}
	dir := l.net
	var err error
	if dir == "" {
		// A signal may be the cause, so it takes another to stop the copy.
		ctx, stop := interruptible(context.WithoutCancel(ctx))
		defer stop()
		dir, _, err = l.session.Keep(ctx)
	}
	if dir == "" || !hasEntries(filepath.Join(dir, part)) {
		return errors.Join(cause, err)
	}
	dir, l.release = filepath.Join(dir, part), func() {}
	l.noteKept(dir)
	if cause == nil {
		say("what the commands wrote is kept in %s", shellWord(dir))
		return err
	}
	return errors.Join(&spec.Kept{Err: cause, Dir: dir}, err)
}

// hasEntries also says yes for a directory that cannot be read.
func hasEntries(dir string) bool {
	entries, err := os.ReadDir(dir)
	return len(entries) > 0 || err != nil && !errors.Is(err, os.ErrNotExist)
}

func (l *landing) noteKept(dir string) {
	if !slices.Contains(l.out.Kept, dir) {
		l.out.Kept = append(l.out.Kept, dir)
	}
}

// keepRoot keeps an image's changes that were not saved. cause is as in keepFiles.
func (l *landing) keepRoot(ctx context.Context, cause error) error {
	if l.net != "" {
		err := l.keepFiles(ctx, state.RootUpper, cause)
		if l.policy.Workspace.InImage {
			err = errors.Join(err, l.keepFiles(ctx, state.WorkspaceUpper, nil))
		}
		return err
	}
	// A microVM's root can be had only whole.
	ctx, stop := interruptible(context.WithoutCancel(ctx))
	defer stop()
	return errors.Join(cause, l.inStateDir(func(root *state.Root) error {
		img, err := l.session.Save(ctx, root.Name(".image"))
		if err == nil {
			l.noteKept(img.String())
			say("the image with its changes is kept in %s", shellWord(img.String()))
		}
		return err
	}))
}
