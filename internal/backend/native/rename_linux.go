package native

import (
	"fmt"
	"syscall"

	"github.com/sandbox/sandbox/internal/layer/rootfs/rename"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
)

const gapNoRenames spec.GapID = "no-directory-renames"

// assistRenames lets commands rename the directories of the sandbox's overlays, if it has
// any. Other sandboxes keep the policy's own filter, under which a rename costs nothing.
// Call it once the sandbox is sealed.
func (s *session) assistRenames() (err error) {
	s.filter = s.e.filter
	if !s.filter.Listens() {
		return nil
	}
	s.filter, err = s.filter.With(seccomp.Extras{Renames: s.files.HasOverlay(), Locks: s.watchesGit()})
	if err != nil {
		return fmt.Errorf("seccomp: %w", err)
	}
	if !s.files.HasOverlay() {
		return nil
	}
	s.renames = rename.New(rename.Sandbox{Helper: s.helper, Become: s.e.user.BecomeMover, FromHost: s.files.FromHost})
	return nil
}

// renameSink returns the command's seccomp.Sink.Rename.
func (p *process) renameSink() func(seccomp.Call) syscall.Errno {
	renames := p.s.renames
	if renames == nil {
		return nil
	}
	return func(c seccomp.Call) syscall.Errno { return renames.Prepare(c, &p.denials) }
}

// describeRenames adds a gap to the overlay's row if commands will have no supervisor.
func (e *Engine) describeRenames(row *spec.LayerStatus) {
	row.AddGapIf(row.Enforced && !e.filter.Listens(), gapNoRenames,
		"renaming a directory that came from the host or the image fails with EXDEV, because that needs the seccomp layer and its listener")
}
