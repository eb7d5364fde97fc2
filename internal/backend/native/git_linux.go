package native

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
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

// gitRefusals counts a command's writes to the workspace's read-only repository.
type gitRefusals struct {
	history atomic.Int32 // rootfs.Commits would allow these
	others  atomic.Int32 // such as to hooks and configuration
}

// isHistory reports whether rootfs.Commits is for a path in a git directory, given with a leading slash.
func isHistory(name string) bool {
	first, _, _ := strings.Cut(strings.TrimPrefix(name, "/"), "/")
	first = strings.TrimSuffix(first, ".lock")
	return strings.HasSuffix(first, "HEAD") || slices.Contains([]string{"objects", "refs", "logs", "index", "packed-refs", "worktrees"}, first)
}

// noteGitLock records a call that takes a lock for the repository's history, and reports
// whether it is one.
func (p *process) noteGitLock(c seccomp.Call) bool {
	if !p.s.watchesGit() {
		return false
	}
	name, ok := c.LockFile()
	name, inside := pathname.Cut(path.Clean(name), p.s.files.View.Repository.Path)
	if !ok || !inside || strings.HasPrefix(name, "/modules/") {
		return false
	}
	if strings.HasPrefix(path.Base(name), "config") {
		if p.s.namesProtections() {
			p.git.others.Add(1)
		}
		return false
	}
	// These only try to refresh the index, and do as well without.
	args, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", c.PID))
	optional := slices.ContainsFunc(strings.Split(string(args), "\x00"), func(arg string) bool {
		return arg == "status" || arg == "diff" || arg == "describe"
	})
	if !optional || path.Base(name) != "index.lock" {
		p.git.history.Add(1)
	}
	return true
}

// explainGit adds the denials. The one for history needs a command that failed, or a caller who
// asked for every denial.
func (p *process) explainGit(failed bool) {
	if p.git.others.Load() > 0 {
		p.denials.Add(p.s.guardDenial(&view.Node{Path: p.s.files.View.Repository.Path}))
	}
	count := p.git.history.Load()
	if count == 0 || !failed && !p.s.e.Spec.Explain {
		return
	}
	advice := spec.Advice{Kind: spec.AllowCommitting}
	for _, d := range p.denials.List() {
		if d.Advice.Kind == spec.AllowGitWrite {
			advice = d.Advice // it covers the history too, and the two flags conflict
		}
	}
	p.denials.Add(spec.Denial{Kind: spec.DeniedPath, Name: p.s.files.View.Repository.Path, Count: int(count), Detail: "write by git", Advice: advice})
}
