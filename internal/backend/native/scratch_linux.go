package native

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/sandbox/sandbox/internal/layer/rootfs"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
	"github.com/sandbox/sandbox/internal/sys/state"
)

// This file places the private directories of sandboxes without namespaces, and keeps them out
// of the directories that WithHostScratch shares.

const (
	gapNoExec      spec.GapID = "private-noexec"
	gapNoTerminals spec.GapID = "no-terminals"
)

// sharesScratch reports whether WithHostScratch has anything to open. Without Landlock, all of
// it is open already.
func (e *Engine) sharesScratch() bool {
	return e.Spec.HostScratch && !e.inForce.Namespaces && e.inForce.Landlock.On()
}

// supervisedOpens selects the opens that make terminals work, or that show the option is needed.
func (e *Engine) supervisedOpens() seccomp.Opens {
	switch {
	case e.sharesScratch():
		return seccomp.OpensTerminals
	case e.lacksScratch():
		return seccomp.OpensScratch
	}
	return seccomp.OpensNone
}

// chooseStateDir replaces the default base of state directories, which is chosen for overlays.
func (h *shared) chooseStateDir() (err error) {
	s := &h.e.Spec
	if s.StateDir == "" {
		if s.StateDir, err = state.PlainBase(h.granted); err != nil {
			return fmt.Errorf("state directory: %w", err)
		}
		if usual, err := state.At(""); err != nil || usual.Base() != s.StateDir {
			state.Sweep(s.StateDir)
		}
	}
	if !h.e.sharesScratch() {
		return nil
	}
	root, err := state.Open(s.StateDir)
	if err == nil && view.ScratchOver(root.Base()) != "" {
		return view.ScratchConflict("the state directory", root.Base(), fmt.Sprintf("name another with %s", spec.WithStateDir))
	}
	return err
}

// granted reports whether the policy has a path at or above dir.
func (h *shared) granted(dir string) bool {
	s := &h.e.Spec
	covers := func(g spec.Grant) bool {
		resolved, err := filepath.EvalSymlinks(g.Path)
		return err == nil && pathname.Within(dir, resolved)
	}
	return s.Workspace != nil && covers(spec.Grant{Path: s.Workspace.Dir}) || slices.ContainsFunc(slices.Concat(s.Grants, s.Landlock.Paths), covers)
}

// checkScratchState refuses to share a directory that holds the session's own state, or that of
// the sandboxes which this host puts there by default. It does so where /var/tmp does not suit them.
func checkScratchState(files *rootfs.Files) error {
	if dir, err := filepath.EvalSymlinks(files.PrivateDir()); err == nil && view.ScratchOver(dir) != "" {
		return view.ScratchConflict("the session's own", dir, fmt.Sprintf("point %s elsewhere", spec.SessionDir))
	}
	var bases []string
	if root, err := state.At(""); err == nil {
		bases = append(bases, root.Base())
	}
	if base, err := state.PlainBase(func(string) bool { return true }); err == nil {
		bases = append(bases, base)
	}
	for _, base := range slices.Compact(bases) {
		if view.ScratchOver(base) == "" {
			continue
		}
		if dir := state.InUse(base); dir != "" {
			return view.ScratchConflict("another sandbox's", dir, fmt.Sprintf("give that sandbox %s, or wait for its end", spec.WithStateDir))
		}
	}
	return nil
}

// describeScratch adds the gaps for what commands will expect of their scratch space and not get.
func (h *shared) describeScratch(row *spec.LayerStatus) {
	dir := h.e.Spec.StateDir
	row.AddGapIf(!state.Executable(dir), gapNoExec,
		fmt.Sprintf("HOME and TMPDIR are in %s, which is mounted noexec, so go test and the like fail; name another directory with %s", dir, spec.WithStateDir))
	row.AddGapIf(h.e.sharesScratch() && !h.e.filter.Listens(), gapNoTerminals,
		"commands cannot make terminals, because that needs the seccomp layer and its listener")
}
