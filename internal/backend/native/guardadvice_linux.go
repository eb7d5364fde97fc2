package native

import (
	"io/fs"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// This file tells a command that it tried to change a path which the sandbox keeps read-only
// inside a writable grant, such as .git.
//
// A read-only mount tells nobody what it refuses, and showing every write to the supervisor would
// slow every build. But a program that is refused prints the path beside the C library's words
// for the error. git_linux.go has firmer evidence for git itself.

// guarded lists those paths.
func (s *session) guarded() (nodes []*view.Node) {
	if !s.namesProtections() {
		return nil
	}
	for _, n := range s.files.View.Nodes {
		if isMask(n) || n.Kind == view.Guard && !n.Writable && n.Mode&fs.ModeSymlink == 0 || s.isRepository(n.Path) {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// isRepository reports whether dir is the workspace's git directory, and is read-only.
func (s *session) isRepository(dir string) bool {
	return s.watchesGit() && dir == s.files.View.Repository.Path
}

// complaints returns the lines of a text that have the words for one of the errors, as Go, the C
// library or Node spells them.
func complaints(text string, errnos ...syscall.Errno) (lines []string) {
	for line := range strings.Lines(text) {
		lower := strings.ToLower(line)
		if slices.ContainsFunc(errnos, func(e syscall.Errno) bool { return strings.Contains(lower, errorWords[e]) }) {
			lines = append(lines, line)
		}
	}
	return lines
}

var errorWords = map[syscall.Errno]string{
	syscall.EROFS: "read-only file system", syscall.EBUSY: "resource busy", syscall.ENOSPC: "no space left on device",
}

// explainGuards adds a denial for each guarded path that a command's messages complain of.
func (p *process) explainGuards(messages string) {
	nodes := p.s.guarded()
	if len(nodes) == 0 {
		return
	}
	// A mount point cannot be renamed or removed, which gives EBUSY.
	text := strings.Join(complaints(messages, syscall.EROFS, syscall.EBUSY), "\n")
	if text == "" {
		return
	}
	for _, n := range nodes {
		beneath := p.mentions(text, n.Path)
		switch {
		case len(beneath) == 0:
		case isMask(n):
			p.denials.Add(maskDenial(n, "write"))
		case !p.s.isRepository(n.Path):
			p.denials.Add(p.s.guardDenial(n))
		case slices.ContainsFunc(beneath, func(rest string) bool { return !isHistory(rest) }):
			p.git.others.Add(1)
		case p.git.history.Load() == 0:
			p.git.history.Add(1)
		}
	}
}

// mentions finds a path in a text, whole or relative to a working directory. It returns what
// follows it each time, which is empty or begins with a slash.
func (p *process) mentions(text, name string) (beneath []string) {
	if !strings.Contains(text, path.Base(name)) {
		return nil
	}
	spellings := []string{regexp.QuoteMeta(name)}
	dir := p.Dir
	if !path.IsAbs(dir) {
		dir = path.Join(p.s.workdir, dir)
	}
	for _, from := range []string{p.s.workdir, dir} {
		if relative, err := filepath.Rel(from, name); err == nil {
			spellings = append(spellings, `(?:\.\.?/)*`+regexp.QuoteMeta(relative))
		}
	}
	pattern, err := regexp.Compile(`(?:^|[^\w./-])(?:` + strings.Join(spellings, "|") + `)(/[\w./-]*)?(?:$|[^\w./-])`)
	if err != nil {
		return nil // the path is not UTF-8
	}
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		beneath = append(beneath, match[1])
	}
	return beneath
}

// guardDenial is for a write to what git on the host would obey.
func (s *session) guardDenial(n *view.Node) spec.Denial {
	name := n.Path
	d := spec.Denial{Kind: spec.DeniedPath, Name: name, Detail: "read-only, because git on the host runs the hooks and commands set there"}
	switch w := s.files.Policy.Spec.Workspace; {
	case n.InMount && (s.files.View.Workspace == nil || !pathname.Within(n.Source, s.files.View.Workspace.Source)):
		d.Advice = spec.Advice{Kind: spec.AllowWrite, Name: n.Source}
	case n.InMount && w.CopyOnWrite: // nothing but a grant that writes through would open it
	case !n.InMount && !s.inWorkspace(name) && !s.isRepository(name):
		d.Advice = spec.Advice{Kind: spec.AllowWrite, Name: name}
	case !w.Commits: // the two conflict
		d.Advice = spec.Advice{Kind: spec.AllowGitWrite, Name: w.Dir}
	}
	return d
}
