package native

import (
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/spec"
)

// Git exits with these when it needs a repository and finds none.
const (
	gitFatal = 128
	gitUsage = 129
)

// explainEnclosing adds a denial if the workspace is a subdirectory of a repository, and git may
// have missed that. Nothing refuses git's search, which only finds no file, so this goes by the
// command and its exit code.
func (p *process) explainEnclosing(code int) {
	if code != gitFatal && code != gitUsage && !readsRepository(p.Args) && (code == 0 || !p.s.e.Spec.Explain) {
		return
	}
	e := p.s.files.Policy.Enclosing(p.s.files.View)
	if e == nil {
		return
	}
	d := spec.Denial{Kind: spec.DeniedPath, Name: e.Top, Detail: "git's repository, which is above the workspace"}
	if e.Missing == nil {
		d.Detail += "; make it the workspace"
		p.denials.Add(d)
	} else if _, err := os.Lstat(e.Top + "/.env"); err == nil {
		d.Detail += "; a grant also shows its .env, which is masked only in a workspace"
	}
	for _, d.Name = range e.Missing {
		d.Advice = spec.Advice{Kind: spec.AllowRead, Name: d.Name}
		p.denials.Add(d)
	}
}

// readsRepository reports whether a command line or a script runs git in the repository that it
// starts in. A pipeline such as `git log | head` hides git's exit code.
func readsRepository(args []string) bool {
	words := strings.FieldsFunc(strings.Join(args, " "), func(r rune) bool { return strings.ContainsRune(" \t\n;|&()`", r) })
	reads := false
	for i := 1; i < len(words); i++ {
		if path.Base(words[i-1]) != "git" {
			continue
		}
		if words[i] == "init" || words[i] == "clone" {
			return false
		}
		reads = reads || slices.Contains([]string{
			"--no-pager", "add", "blame", "branch", "describe", "diff", "grep", "log", "ls-files", "rev-list", "rev-parse", "shortlog", "show", "status", "tag",
		}, words[i])
	}
	return reads
}
