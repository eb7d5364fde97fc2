package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/image"
	"github.com/sandbox/sandbox/policy"
	"github.com/sandbox/sandbox/rootfs"
)

// review says what becomes of a sandbox's files at its end.
type review struct {
	diff, apply, skipIgnored bool
	save                     string
	// keep writes changes that are not applied to a patch file.
	keep bool
	set  *pflag.FlagSet
}

// reviewed is what did become of them.
type reviewed struct {
	Changes   []rootfs.Change `json:"changes,omitzero"`
	Applied   *bool           `json:"applied,omitempty"`
	PatchFile string          `json:"patch_file,omitempty"`
	Saved     string          `json:"saved,omitempty"`
}

func (r *review) declare(set *pflag.FlagSet) {
	r.set = set
	set.BoolVar(&r.diff, "diff", false, "print the workspace's changes as a patch; implies --cow")
	set.BoolVar(&r.apply, "apply", false, "make the changes in the workspace if the command succeeds; implies --cow")
	set.BoolVar(&r.skipIgnored, "skip-ignored", false, "leave files that git ignores out of --diff and --apply")
	set.StringVar(&r.save, "save", "", "write the image with its changes to `DIR` if the command succeeds")
}

// prepare refuses now what would otherwise fail after the command's work.
func (r *review) prepare(p *policy.Policy) error {
	w := &p.Workspace
	switch {
	case (r.diff || r.apply) && w.None:
		return errors.New("--diff and --apply need a workspace")
	case r.apply && w.InImage:
		return errors.New("--apply needs a workspace on the host, and this one is in the image; use --diff")
	case r.save == "" && r.set.Changed("save"):
		return errors.New("--save: the value is empty")
	}
	w.CopyOnWrite = w.CopyOnWrite || r.diff || r.apply
	if r.save == "" {
		return nil
	}
	if p.VM.Bundle == "" && (p.Image.Ref == "" || slices.Contains(p.Without, sandbox.Overlay)) {
		return errors.New("--save needs --image")
	}
	r.save = hostPath(r.save)
	if err := image.CheckSave(r.save); err != nil {
		return fmt.Errorf("--save: %w", err)
	}
	return nil
}

func (r *review) wanted() bool { return r.diff || r.apply || r.save != "" }

func (r *review) options() []rootfs.ChangeOption {
	if r.skipIgnored {
		return []rootfs.ChangeOption{rootfs.SkipIgnored()}
	}
	return nil
}

func (r *review) finish(ctx context.Context, s *sandbox.Session, p *policy.Policy, succeeded bool, patch io.Writer, out *reviewed) error {
	var err error
	if r.diff || r.apply || r.keep {
		err = r.finishWorkspace(ctx, s, p, succeeded, patch, out)
	}
	if r.save == "" {
		return err
	}
	if !succeeded {
		say("the command failed, so no image was saved")
		return err
	}
	img, errSave := s.Save(ctx, r.save)
	if errSave == nil {
		out.Saved = img.String()
	}
	return errors.Join(err, errSave)
}

func (r *review) finishWorkspace(ctx context.Context, s *sandbox.Session, p *policy.Policy, succeeded bool, patch io.Writer, out *reviewed) error {
	// An interrupt must not cost the work that is done.
	changes, err := s.Changes(context.WithoutCancel(ctx))
	if err != nil {
		return err
	}
	defer changes.Close()
	out.Changes = changes.List(r.options()...)
	if slices.ContainsFunc(changes.List(rootfs.IncludeGit()), func(c rootfs.Change) bool { return strings.HasPrefix(c.Path, ".git/refs/") }) {
		say("commits and branches made inside are left out; their files are not")
	}
	if r.diff {
		err = r.writePatch(changes, patch)
	}
	if r.apply {
		out.Applied = new(false)
	}
	switch {
	case r.apply && succeeded:
		errApply := changes.Apply(ctx, r.options()...)
		if *out.Applied = errApply == nil; errApply == nil {
			return err
		}
		if _, ok := errors.AsType[*rootfs.ConflictError](errApply); ok {
			// The patch starts from the files as they are now, so git would see no conflict.
			errApply = fmt.Errorf("%w\nthe kept patch would undo the host's own changes there: read it first, or give git apply --exclude", errApply)
		}
		err = errors.Join(err, errApply)
	case r.apply && len(out.Changes) > 0:
		say("the command failed, so its changes were not applied")
	case len(out.Changes) == 0 || !r.keep:
		return err
	}
	return errors.Join(err, r.keepPatch(changes, p, out))
}

func (r *review) writePatch(changes *rootfs.Changes, w io.Writer) error {
	buffered := bufio.NewWriterSize(w, 64<<10)
	if err := changes.Diff(buffered, r.options()...); err != nil {
		return err
	}
	return buffered.Flush()
}

// keepPatch tries more than one disk, since a full one may be why Apply failed.
func (r *review) keepPatch(changes *rootfs.Changes, p *policy.Policy, out *reviewed) error {
	var errs []error
	for _, dir := range []string{p.StateDir, "/var/tmp", os.TempDir()} {
		if dir == "" {
			continue
		}
		f, err := os.CreateTemp(hostPath(dir), "sandbox-*.patch")
		if err == nil {
			if err = errors.Join(r.writePatch(changes, f), f.Close()); err == nil {
				out.PatchFile = f.Name()
				say("the changes are kept: git apply %s", shellWord(f.Name()))
				return nil
			}
			_ = os.Remove(f.Name())
		}
		errs = append(errs, err)
	}
	say("the changes could not be kept in a file, so here they are")
	return errors.Join(append(errs, r.writePatch(changes, reviewable(os.Stderr)))...)
}
