package changes

import (
	"context"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sandbox/sandbox/internal/layer/rootfs/gitdata"
)

// looseFile is content with the path to write it at.
type looseFile struct {
	path string
	version
	from    *spool
	oldSize int64
}

// LeftOut is what commands wrote that Apply and Diff leave out by default: files at
// hidden paths, and in git directories. Each keeps its path relative to the workspace.
//
// When they are written out, a git directory gets only history (objects, refs and logs),
// so git can safely fetch from it. Everything else, such as hooks and settings, goes
// beside it in a directory whose name ends in ".left-out".
type LeftOut struct {
	Hidden       []string
	Repositories []string // the git directories with new history
	files        []looseFile
}

// Len is the number of files.
func (l *LeftOut) Len() int { return len(l.files) }

// Write puts the files in an empty directory. The Set must still be open.
func (l *LeftOut) Write(ctx context.Context, dir string) error { return extract(ctx, dir, l.files) }

// LeftOut collects the files that were left out. It skips a git directory in which only
// bookkeeping, such as the index, has changed.
func (s *Set) LeftOut() *LeftOut {
	l := new(LeftOut)
	gitDirs := map[string][]looseFile{}
	for _, e := range s.entries {
		if e.unread || !e.new.isBlob() {
			continue
		}
		if dir := s.gitDirOf(e.path); dir != "" {
			gitDirs[dir] = append(gitDirs[dir], looseFile{e.path[len(dir):], e.new, s.content, e.old.size})
		} else if s.hidden(e.path) {
			l.Hidden, l.files = append(l.Hidden, e.path), append(l.files, looseFile{e.path, e.new, s.content, e.old.size})
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(gitDirs)) {
		l.addGitDir(dir, path.Join(s.source.Lower, s.source.LowerIn, dir), s.commits.leftOutOf(s, dir, gitDirs[dir]))
	}
	if s.git != nil {
		var files []looseFile
		for _, e := range s.git.entries {
			if e.new.isBlob() {
				files = append(files, looseFile{"/" + e.path, e.new, s.git.content, e.old.size})
			}
		}
		l.addGitDir("repository.git", s.git.source.Lower, s.commits.leftOutOf(s.git, ".", files))
	}
	return l
}

// pattern compiles a regular expression at first use, to keep that work out of program
// start-up.
func pattern(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}

// These match paths in a git directory, which start with a slash.
var (
	worthKeeping = pattern(`^$|/(refs|reftable|logs|hooks)/|/(HEAD|packed-refs|config)$`)
	// The first group is a submodule's own git directory. Beneath objects/ only git's
	// own names match. If any name did, a command could declare such a directory a
	// submodule and have its settings treated as history.
	history      = pattern(`^(/modules/.+?)??/(objects/(?:[0-9a-f]{2}/[0-9a-f]+|pack/pack-[0-9a-f]+\.(?:pack|idx))|lfs/objects/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{64}|(?:refs|logs)/.+|HEAD|packed-refs|shallow)$`)
	reflog       = pattern(`^(?:(/modules/.+?)|/worktrees/[^/]+)?/logs/(?:HEAD|refs/stash)$`)
	reflogLine   = pattern(`(?m)^([0-9a-f]{40,64}) ([0-9a-f]{40,64}) [^\t\n]*\t?(.*)`)
	sha256Object = pattern(`^/objects/.*[0-9a-f]{62}`)
)

// maxLogLines bounds the refs that a hostile reflog can ask for.
const maxLogLines = 10_000

// addGitDir adds the files of the git directory dir. lower is the host's original of
// that directory.
func (l *LeftOut) addGitDir(dir, lower string, files []looseFile) {
	if !slices.ContainsFunc(files, func(f looseFile) bool { return worthKeeping().MatchString(f.path) }) {
		return
	}
	repositories, extraRefs := map[string][]string{}, map[string][]ref{}
	for _, f := range files {
		if match := reflog().FindStringSubmatch(f.path); match != nil {
			extraRefs[match[1]] = append(extraRefs[match[1]], f.refsFromLog()...)
		}
		if match := history().FindStringSubmatch(f.path); match != nil && !f.isLink() && !slices.ContainsFunc(strings.Split(f.path, "/"), gitdata.MeansGit) {
			repositories[match[1]] = append(repositories[match[1]], "/"+match[2])
			f.path = dir + f.path
		} else {
			f.path = dir + ".left-out" + f.path
		}
		l.files = append(l.files, f)
	}
	for _, sub := range slices.Sorted(maps.Keys(repositories)) {
		l.completeRepository(dir+sub, lower+sub, repositories[sub], extraRefs[sub])
	}
}

type ref struct{ name, id string }

// refsFromLog makes up refs for the commits that were added to a reflog but may have no
// ref to fetch them by: earlier stashes, and commits on a detached HEAD.
func (f looseFile) refsFromLog() (refs []ref) {
	if f.size > maxText {
		return nil
	}
	log, _ := f.from.read(f.version)
	lastCommit := ""
	for _, line := range reflogLine().FindAllStringSubmatch(string(log[min(f.oldSize, f.size):]), maxLogLines) {
		from, to, message := line[1], line[2], line[3]
		switch {
		case path.Base(f.path) == "stash":
			refs = append(refs, ref{"/refs/stashes/" + to[:8], to})
		case strings.HasPrefix(message, "commit"):
			lastCommit = to
		case from == lastCommit && strings.HasPrefix(message, "checkout: moving from "+from):
			refs = append(refs, ref{"/refs/detached/" + from[:8], from})
		}
	}
	if lastCommit != "" {
		refs = append(refs, ref{"/refs/last-commit", lastCommit})
	}
	return refs
}

// completeRepository adds the files that git needs to treat dir as a repository. names
// lists the files that are already there.
func (l *LeftOut) completeRepository(dir, lower string, names []string, refs []ref) {
	generated := new(spool)
	add := func(name, text string) {
		// Little enough to stay in memory, where nothing can fail.
		v, _ := generated.add(context.Background(), typeFile|0o644, strings.NewReader(text), int64(len(text)))
		l.files = append(l.files, looseFile{path: dir + name, version: v, from: generated})
	}
	config := "[core]\n\tbare = true\n"
	if slices.ContainsFunc(names, sha256Object().MatchString) {
		config += "\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n"
	}
	add("/config", config)
	for _, r := range refs {
		if !slices.Contains(names, r.name) {
			names = append(names, r.name)
			add(r.name, r.id+"\n")
		}
	}
	if !slices.Contains(names, "/HEAD") {
		branch := "/refs/heads/main"
		if i := slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, "/refs/heads/") }); i >= 0 {
			branch = names[i]
		}
		add("/HEAD", "ref: "+branch[1:]+"\n")
	}
	// New commits build on the objects that the host's repository has.
	// A symlink there may have been planted, and lead to another repository.
	if real, _ := filepath.EvalSymlinks(lower + "/objects"); real == lower+"/objects" {
		add("/objects/info/alternates", quote(lower+"/objects")+"\n")
	}
	for _, name := range []string{"/objects", "/refs"} {
		l.files = append(l.files, looseFile{path: dir + name, version: version{identity: identity{mode: typeDir}}})
	}
	l.Repositories = append(l.Repositories, dir)
}
