package view

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
	"github.com/sandbox/sandbox/internal/layer/rootfs/lower"
	"github.com/sandbox/sandbox/internal/spec"
)

// These bound the search for all of a sandbox's patterns.
const (
	maxListed   = 2_000_000
	maxCompared = 100_000_000
)

var (
	errSearchTooLong  = errors.New(`the search passes the limit of 2,000,000 files or 100,000,000 comparisons; start the pattern with a directory, as in "./config/**/*.key"`)
	errTooManyMatches = fmt.Errorf("more than %d paths match; hide their directories instead", spec.MaxPaths)
)

// search finds what patterns match in the host's files, or in an image's.
type search struct {
	root *lower.Stack // nil for the host's files
	// shows reports whether a command can see a directory, or anything beneath it.
	shows func(dir string) bool
	// holds reports whether a grant lies at or beneath a path. Such a grant stays
	// visible under a mask, so the search has to go on inside it.
	holds func(p string) bool
	// unreadable is called with the error from each path that cannot be read, or with
	// nil.
	unreadable func(error)

	listings                  map[string][]listed
	listed, compared, matches int
}

// listed is a directory's entry.
type listed struct {
	name string
	kind fs.FileMode
}

// find returns the paths beneath dir that match. Their last component may be a symlink.
func (s *search) find(dir string, tails glob.Tails) ([]string, error) {
	f, err := resolveIn(s.root, dir)
	if err != nil || !f.info.IsDir() {
		return nil, s.unlessAbsent(err)
	}
	return s.walk(nil, dir, f.path, tails)
}

// walk appends the matches in one directory, and beneath it. dir is the path by which
// the search arrived, which may contain symlinks that need guarding too. real is the
// same directory with symlinks resolved.
func (s *search) walk(matches []string, dir, real string, tails glob.Tails) ([]string, error) {
	entries, err := s.candidates(real, tails)
	if err != nil {
		return nil, err
	}
	s.compared += len(entries) * len(tails)
	if s.compared > maxCompared {
		return nil, errSearchTooLong
	}
	for _, e := range entries {
		next := tails.Enter(e.name)
		if !next.Matched() && !e.kind.IsDir() && e.kind != fs.ModeSymlink {
			continue
		}
		name, target := path.Join(dir, e.name), path.Join(real, e.name)
		if next.Matched() {
			matches, s.matches = append(matches, name), s.matches+1
			if s.matches > spec.MaxPaths {
				return nil, errTooManyMatches
			}
			if !s.holds(target) {
				continue
			}
		}
		if e.kind == fs.ModeSymlink {
			next = tails.Bounded().Enter(e.name)
			target = s.follow(target, next)
		}
		if len(next) == 0 || target == "" || e.kind.IsRegular() || !s.shows(target) {
			continue
		}
		matches, err = s.walk(matches, name, target, next)
		if err != nil {
			return nil, err
		}
	}
	return matches, nil
}

// follow returns the directory that a symlink leads to, if there is anything to match in it.
func (s *search) follow(link string, tails glob.Tails) string {
	if len(tails) == 0 {
		return ""
	}
	const cost = 100 // of resolving a path, in comparisons
	s.compared += cost
	f, err := resolveIn(s.root, link)
	s.unreadable(err)
	if err != nil || !f.info.IsDir() {
		return ""
	}
	return f.path
}

// candidates returns the entries of dir that could match. It lists the directory only if
// a wildcard comes next, and otherwise looks up the literal names.
func (s *search) candidates(dir string, tails glob.Tails) (entries []listed, err error) {
	names, literal := tails.Names()
	if !literal {
		return s.list(dir)
	}
	s.listed += len(names)
	if s.listed > maxListed {
		return nil, errSearchTooLong
	}
	for _, name := range slices.Compact(names) {
		_, info, err := reader{}.lstatIn(s.root, path.Join(dir, name))
		if err == nil {
			entries = append(entries, listed{name, info.Mode().Type()})
			continue
		}
		if err := s.unlessAbsent(err); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// list reads each directory once, however many patterns there are.
func (s *search) list(dir string) ([]listed, error) {
	entries, known := s.listings[dir]
	if known {
		return entries, nil
	}
	layers := []string{""}
	if s.root != nil {
		layers = s.root.Find(dir).Dirs
	}
	seen := map[string]bool{}
	for _, layer := range layers {
		more, err := s.listOne(layer + dir)
		if err != nil {
			return nil, err
		}
		if len(layers) > 1 {
			// An entry hides its namesakes in the layers beneath, and a whiteout is none itself.
			more = slices.DeleteFunc(more, func(e listed) bool {
				hidden := seen[e.name]
				seen[e.name] = true
				return hidden || e.kind&fs.ModeCharDevice != 0
			})
		}
		entries = append(entries, more...)
	}
	s.listings[dir] = entries
	return entries, nil
}

func (s *search) listOne(dir string) (entries []listed, err error) {
	f, err := openExact(dir, unix.O_DIRECTORY)
	if err != nil {
		return nil, s.unlessAbsent(err)
	}
	defer f.Close()
	for err == nil {
		var batch []fs.DirEntry
		batch, err = f.ReadDir(4096)
		for _, e := range batch {
			entries = append(entries, listed{e.Name(), e.Type()})
		}
		s.listed += len(batch)
		if s.listed > maxListed {
			return nil, errSearchTooLong
		}
	}
	if !errors.Is(err, io.EOF) {
		return nil, s.unlessAbsent(err)
	}
	return entries, nil
}

func (s *search) unlessAbsent(err error) error {
	s.unreadable(err)
	if absent(err) {
		return nil
	}
	return err
}
