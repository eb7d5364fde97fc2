package view

import (
	"fmt"
	"slices"
	"sync"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// ScratchDirs lists the host's directories that WithHostScratch shares, with symlinks resolved.
var ScratchDirs = sync.OnceValue(func() (dirs []string) {
	for _, dir := range []string{"/tmp", "/dev/shm"} {
		if f, err := resolve(dir); err == nil && f.info.IsDir() && !slices.Contains(dirs, f.path) {
			dirs = append(dirs, f.path)
		}
	}
	return dirs
})

// ScratchOver returns the one of ScratchDirs that p lies in, or "".
func ScratchOver(p string) string {
	for _, dir := range ScratchDirs() {
		if pathname.Within(p, dir) {
			return dir
		}
	}
	return ""
}

// ScratchConflict is the error for a path that commands must not write to, and that lies in
// ScratchDirs. Landlock cannot take a right away beneath a directory that has it.
func ScratchConflict(what, p, remedy string) error {
	return spec.Conflict(fmt.Sprintf("without namespaces, %s makes all of %s writable, and so also %s %s; %s",
		spec.WithHostScratch, ScratchOver(p), what, p, remedy))
}

// readsOwnProc reports whether a read-only grant of p is met by the sandbox's own /proc. A policy
// with optional namespaces needs such a grant for the hosts that lack them.
func (b *builder) readsOwnProc(p string) bool {
	return b.Mounts && !b.ForGuest && b.Spec.MayDrop(spec.Namespaces) && pathname.Within(p, "/proc")
}

// addScratch adds ScratchDirs as writable grants. So what lies in them is as untrusted as in any
// other, and a default protection there is reported as lost.
func (b *builder) addScratch() error {
	if !b.Scratch {
		return nil
	}
	for _, dir := range ScratchDirs() {
		if f, err := b.resolve(dir); err == nil && b.nodes[f.path] == nil {
			n := f.node(Bind)
			n.Writable, n.Optional, n.Scratch = true, true, true
			b.nodes[n.Path] = n
		}
	}
	return b.checkScratch()
}

// checkScratch refuses the grants whose promise the shared directories would break.
func (b *builder) checkScratch() error {
	if !b.Scratch {
		return nil
	}
	for _, n := range b.nodes.Sorted() {
		switch {
		case n.Implied || n.Optional || ScratchOver(n.Path) == "":
		case n.Kind == Overlay:
			return ScratchConflict("the original of the copy-on-write", n.Path, moveOut)
		case n.Kind == Bind && !n.Writable:
			return ScratchConflict("the read-only", n.Path, moveOut)
		}
	}
	return nil
}

const moveOut = "move that elsewhere, such as to /var/tmp, or do without that option"

// AdmitsScratch returns the error that the policy would have with Scratch.
func (p *Policy) AdmitsScratch() error {
	sharing := *p
	sharing.Scratch, sharing.Warn = true, nil
	_, err := sharing.Look()
	return err
}
