package workcopy

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/sandbox/sandbox/internal/sys/state"
)

// A repository names its own directories by path: in a .git file or symlink, in a
// commondir file, and in core.worktree. See gitrepository-layout(5). Where the copy is not
// mounted in the original's place, those paths would lead git to the host's repository, so
// they are rewritten. The new ones are relative, which keeps them right in a fork.

const (
	gitFilePrefix = "gitdir: "
	maxPointer    = 1 << 20
	// nowhere replaces a path that leads out of the copy, if nothing else would stop a write.
	nowhere = "outside-the-sandbox"
)

var worktreeSetting = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?im)^([ \t]*worktree[ \t]*=[ \t]*)(.*?)[ \t\r]*$`)
})

// Everything returns the sources of a sandbox that withholds nothing.
func Everything(workspace string) ([]Source, error) {
	dir, err := filepath.EvalSymlinks(workspace)
	if err != nil {
		return nil, err
	}
	sources := []Source{{Name: state.WorkspaceUpper, Dir: dir}}
	gitDir := filepath.Join(dir, ".git")
	if info, err := os.Stat(gitDir); err == nil && info.Mode().IsRegular() && info.Size() <= maxPointer {
		pointer, _ := os.ReadFile(gitDir)
		gitDir = absolute(dir, strings.TrimPrefix(firstLine(pointer), gitFilePrefix))
	}
	gitDir, err = filepath.EvalSymlinks(gitDir)
	if err != nil {
		return sources, nil // there is no repository
	}
	if parent := filepath.Dir(gitDir); filepath.Base(parent) == "worktrees" {
		gitDir = filepath.Dir(parent)
	}
	_, inside := sources[0].relative(gitDir)
	if _, err := os.Stat(filepath.Join(gitDir, "HEAD")); err == nil && !inside {
		sources = append(sources, Source{Name: state.GitUpper, Dir: gitDir})
	}
	return sources, nil
}

func firstLine(data []byte) string {
	line, _, _ := bytes.Cut(data, []byte("\n"))
	return strings.TrimRight(string(line), "\r")
}

func absolute(dir, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(dir, name)
}

// mayPoint reports whether a path has the name of a file that repoint rewrites.
func (h *host) mayPoint(name string) bool {
	if h.config.Reach == Mounted {
		return false
	}
	switch path.Base(name) {
	case ".git":
		return true
	case "commondir", "config", "config.worktree":
		return h.Name == state.GitUpper || strings.Contains("/"+name, "/.git/")
	}
	return false
}

// repoint returns a file's content with git's paths rewritten, if any has to be. content
// is that of the file's mask, or nil.
func (h *host) repoint(name string, info fs.FileInfo, content []byte) (_ []byte, changed bool) {
	if !h.mayPoint(name) || info.IsDir() || info.Size() > maxPointer || !h.shows(info) {
		return nil, false
	}
	dir, base := path.Dir(name), path.Base(name)
	f, err := h.tree.Look(name)
	if err != nil {
		return nil, false
	}
	defer f.Close()
	switch {
	case f.Target != "" && base == ".git":
		target, changed := h.redirect(dir, f.Target)
		return []byte(target), changed
	case f.Open == nil:
		return nil, false
	case content == nil:
		content, _ = io.ReadAll(io.LimitReader(f.Open, maxPointer)) // the copier reports a failure
	}
	switch target, isGitFile := strings.CutPrefix(firstLine(content), gitFilePrefix); {
	case base == ".git" && isGitFile:
		target, changed = h.redirect(dir, target)
		return []byte(gitFilePrefix + target + "\n"), changed
	case base == "commondir":
		target, changed = h.redirect(dir, target)
		return []byte(target + "\n"), changed
	}
	content = worktreeSetting().ReplaceAllFunc(content, func(line []byte) []byte {
		match := worktreeSetting().FindSubmatch(line)
		target := strings.ReplaceAll(strings.Trim(string(match[2]), `"`), `\\`, `\`)
		target, moved := h.redirect(dir, target)
		if !moved {
			return line
		}
		changed = true
		return []byte(string(match[1]) + strconv.Quote(target))
	})
	return content, changed
}

// redirect returns the path that leads from dir's copy to where target leads from dir.
func (h *host) redirect(dir, target string) (_ string, changed bool) {
	real := absolute(filepath.Join(h.Dir, dir), target)
	if resolved, err := filepath.EvalSymlinks(real); err == nil {
		real = resolved
	}
	from := path.Join(h.Name, dir)
	for _, s := range h.config.Sources {
		rest, inside := s.relative(real)
		if !inside {
			continue
		}
		to := path.Join(s.Name, rest)
		if !filepath.IsAbs(target) && path.Join(from, target) == to {
			return target, false
		}
		relative, _ := filepath.Rel(from, to) // both are relative to the copy
		return filepath.ToSlash(relative), true
	}
	if h.config.Reach == Unconfined {
		return nowhere, true
	}
	return real, !filepath.IsAbs(target)
}
