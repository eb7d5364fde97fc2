package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// The shell variables that name a session's three writable places.
const (
	placesScript = `work=$PWD home=$HOME tmp=${TMPDIR:-/tmp}; umask 022; `
	inWork       = "work"
	inHome       = "home"
	inTmp        = "tmp"
)

func (m *model) places() map[string]nodes {
	return map[string]nodes{inWork: m.work, inHome: m.home, inTmp: m.tmp}
}

// sight is what a command found in a session. Each path starts with its place.
type sight struct {
	listed map[string]bool
	found  nodes
}

// surveyScript lists every directory, and looks up by name each path that the model
// knows. The two can disagree in an overlay whose lower directory has changed.
func (m *model) surveyScript() string {
	script := placesScript + `printf 'place\t%s\t%s\n' work "$work" home "$home" tmp "$tmp"; find "$work"`
	for _, name := range modelNames {
		script += ` "$home"/` + quoted(name) + ` "$tmp"/` + quoted(name)
	}
	script += ` -printf 'listed\t%p\n'; set -- "$work"`
	for _, p := range m.knownPaths() {
		place, rest, _ := strings.Cut(p, "/")
		script += ` "$` + place + `"/` + quoted(rest)
	}
	return script + `; find "$@" -maxdepth 0 -printf 'found\t%p\t%y\t%m\t%l\n'; grep -HZs '' "$@"; true`
}

func (m *model) knownPaths() (paths []string) {
	for place, known := range map[string][]string{
		inWork: slices.Concat(pathsOf(m.work, m.base), pathsOf(m.edited, m.applied), pathsOf(m.former)), inHome: pathsOf(m.home), inTmp: pathsOf(m.tmp),
	} {
		for _, p := range known {
			paths = append(paths, place+"/"+p)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func parseSurvey(out string) sight {
	s := sight{map[string]bool{}, nodes{}}
	var places [][]string
	relative := func(p string) string {
		for _, place := range places {
			if p == place[2] || isBeneath(p, place[2]) {
				return place[1] + p[len(place[2]):]
			}
		}
		return p
	}
	for line := range strings.Lines(out) {
		if name, text, ok := strings.Cut(line, "\x00"); ok {
			if n := s.found[relative(name)]; n.kind == fileNode {
				s.found[relative(name)] = node{n.kind, n.perm, n.text + text}
			}
			continue
		}
		switch f := strings.Split(strings.TrimSuffix(line, "\n"), "\t"); f[0] {
		case "place":
			places = append(places, f)
		case "listed":
			if p := relative(f[1]); p != inWork {
				s.listed[p] = true
			}
		case "found":
			// A path that was reached through a symlink is not there.
			p := relative(f[1])
			if perm, _ := strconv.ParseUint(f[3], 8, 32); p != inWork && (strings.Count(p, "/") == 1 || s.found[path.Dir(p)].kind == dirNode) {
				s.found[p] = node{f[2], fs.FileMode(perm), f[4]}
			}
		}
	}
	return s
}

// disagreements lists where s is not what the model allows.
func (m *model) disagreements(s sight) (wrong []string) {
	known := m.knownPaths()
	for _, full := range pathsOf(s.listed) {
		if !slices.Contains(known, full) {
			wrong = append(wrong, full+" is listed, and should not exist")
		}
	}
	for _, full := range known {
		place, p, _ := strings.Cut(full, "/")
		allowed, exactListing := []node{m.places()[place][p]}, true
		if place == inWork {
			allowed = m.versions(p)
			exactListing = m.settled(p) && !slices.ContainsFunc(ancestorsOf(p), m.mayBeStale)
		}
		got := s.found[full]
		if !slices.Contains(allowed, got) {
			wrong = append(wrong, fmt.Sprintf("%s is %v, want one of %v", full, got, allowed))
		} else if exactListing && s.listed[full] != (got.kind != noNode) {
			wrong = append(wrong, fmt.Sprintf("%s is %v, but listed is %v", full, got, s.listed[full]))
		}
	}
	return wrong
}

// mayBeStale reports whether a person has removed a directory from under an overlay,
// which may then fail to list it.
func (m *model) mayBeStale(dir string) bool {
	return !m.private && slices.ContainsFunc(m.edited[dir], func(n node) bool { return n.kind != dirNode })
}

// readNodes reads a tree on the host.
func readNodes(dir string) (nodes, error) {
	tree := nodes{}
	err := filepath.Walk(dir, func(p string, info fs.FileInfo, err error) error {
		if err != nil || p == dir {
			return err
		}
		n := node{kind: dirNode, perm: info.Mode().Perm()}
		if info.Mode().IsRegular() {
			var content []byte
			content, err = os.ReadFile(p)
			n.kind, n.text = fileNode, string(content)
		} else if !info.IsDir() {
			n.kind = linkNode
			n.text, err = os.Readlink(p)
		}
		tree[p[len(dir)+1:]] = n
		return err
	})
	return tree, err
}
