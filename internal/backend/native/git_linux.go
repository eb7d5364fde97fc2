package native

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// showHostCommits lets the next command see the host's latest history. If that fails, the
// command's end tries again and reports it.
func (s *session) showHostCommits() {
	if !s.once {
		_ = s.files.LandCommits(changes.BeforeCommand)
	}
}

// landCommits lands git's history at the end of a command. exited is false if the whole
// sandbox has ended, and Close then does it.
func (p *process) landCommits(exited bool) error {
	switch {
	case !exited:
		return nil
	case p.s.once: // nothing may be left for Close, whose error Sandbox.Run does not return
		return p.s.files.LandCommits(changes.AtEnd)
	}
	return p.s.files.LandCommits(changes.AfterCommand)
}

// landLastCommits lands what background processes wrote. They have to be dead.
func (s *session) landLastCommits() error {
	if s.commands == 0 {
		return nil
	}
	return s.files.LandCommits(changes.AtEnd)
}

// watchesGit reports whether commands get a denial when git fails to write to the
// workspace's repository. A read-only mount tells nobody what it refuses. But git takes a
// lock before it writes, in a call that seccomp can pick out.
func (s *session) watchesGit() bool {
	r := s.files.View.Repository
	return r != nil && r.Refuses
}

// noteGitLock records a call that takes a lock for the repository's history, and reports
// whether it is one.
func (p *process) noteGitLock(c seccomp.Call) bool {
	if !p.s.watchesGit() {
		return false
	}
	name, ok := c.LockFile()
	name, inside := pathname.Cut(path.Clean(name), p.s.files.View.Repository.Path)
	if !ok || !inside || strings.HasPrefix(path.Base(name), "config") || strings.HasPrefix(name, "/modules/") {
		return false
	}
	// These only try to refresh the index, and do as well without.
	args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", c.PID))
	optional := slices.ContainsFunc(strings.Split(string(args), "\x00"), func(arg string) bool {
		return arg == "status" || arg == "diff" || arg == "describe"
	})
	if !optional || path.Base(name) != "index.lock" {
		p.gitRefusals.Add(1)
	}
	return true
}

// explainGit adds the denial, if the command failed or the caller asked for every denial.
func (p *process) explainGit(failed bool) {
	if count := p.gitRefusals.Load(); count > 0 && (failed || p.s.e.Spec.Explain) {
		p.denials.Add(spec.Denial{
			Kind: spec.DeniedPath, Name: p.s.files.View.Repository.Path, Count: int(count),
			Detail: "write by git", Advice: spec.Advice{Kind: spec.AllowCommitting},
		})
	}
}
