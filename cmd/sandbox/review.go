package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/policy"
	"github.com/sandbox/sandbox/rootfs"
)

// review holds the flags that say what to do with a sandbox's files when it ends.
type review struct {
	diff, apply, skipIgnored bool
	save                     string
	// keep makes the MCP server save changes that it does not apply as a patch file.
	keep bool
	// only limits the changes to these paths, if there are any.
	only []string
	// lasting is the named session that holds the files, or nil.
	lasting *lasting
	set     *pflag.FlagSet
}

// reviewOutcome records what was done with the files, for --json.
type reviewOutcome struct {
	Session   string          `json:"session,omitempty"`
	Changes   []rootfs.Change `json:"changes,omitzero"`
	Applied   *bool           `json:"applied,omitempty"`
	PatchFile string          `json:"patch_file,omitempty"`
	Saved     string          `json:"saved,omitempty"`
	Kept      []string        `json:"kept,omitempty"` // directories with work that was neither applied nor saved
}

func (r *review) declare(set *pflag.FlagSet) {
	r.set = set
	set.BoolVar(&r.diff, "diff", false, "print the workspace's changes as a patch; implies --cow")
	set.BoolVar(&r.apply, "apply", false, "apply the changes to the workspace if the command succeeds; implies --cow")
	set.BoolVar(&r.skipIgnored, "skip-ignored", false, "leave files that git ignores out of --diff and --apply")
	set.StringVar(&r.save, "save", "", "write the image with its changes to `DIR` if the command succeeds")
}

// prepare checks the flags against the policy, and turns on copy-on-write if they
// need it. It rejects now what would otherwise fail only after the command has run.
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
	if err := image.CheckSave(r.save, hostPath(p.Image.Ref)); err != nil {
		return fmt.Errorf("--save: %w", err)
	}
	return nil
}

func (r *review) wanted() bool { return r.diff || r.apply || r.keep || r.save != "" }
