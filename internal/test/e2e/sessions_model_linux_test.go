package e2e

import (
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

// This file is the model that TestSessionsMatchTheModel holds sessions against. It
// touches no file.

// The kinds of node, as find's %y prints them.
const (
	noNode   = ""
	fileNode = "f"
	dirNode  = "d"
	linkNode = "l"
)

// node is what a path holds. The zero node is a missing path.
type node struct {
	kind string
	perm fs.FileMode
	text string // a file's content, or a symlink's target
}

func (n node) String() string {
	if n.kind == noNode {
		return "nothing"
	}
	return fmt.Sprintf("%s %o %q", n.kind, n.perm, n.text)
}

// sectionBreak parts a file into sections. An edit changes whole sections, so the
// model can merge files without a diff algorithm. The breaks are numbered, since among
// repeated lines there is more than one right merge.
var sectionBreak = regexp.MustCompile(`--\d\n`)

func splitSections(text string) []string { return sectionBreak.Split(text, -1) }

func joinSections(sections ...string) string {
	text := sections[0]
	for i, section := range sections[1:] {
		text += fmt.Sprintf("--%d\n%s", i, section)
	}
	return text
}

// nodes is a tree of files, by relative path.
type nodes map[string]node

func (t nodes) set(p string, n node) {
	if n.kind == noNode {
		delete(t, p)
	} else {
		t[p] = n
	}
}

// subtree lists p and the paths beneath it.
func (t nodes) subtree(p string) []string {
	return slices.DeleteFunc(pathsOf(t), func(q string) bool { return q != p && !isBeneath(q, p) })
}

func isBeneath(p, dir string) bool { return strings.HasPrefix(p, dir+"/") }

func ancestorsOf(p string) (dirs []string) {
	for p = path.Dir(p); p != "."; p = path.Dir(p) {
		dirs = append(dirs, p)
	}
	return dirs
}

// pathsOf lists the paths of all the trees, with each directory before its contents.
func pathsOf[V any, M ~map[string]V](trees ...M) (paths []string) {
	for _, t := range trees {
		paths = slices.AppendSeq(paths, maps.Keys(t))
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

func differences(a, b nodes) []string {
	return slices.DeleteFunc(pathsOf(a, b), func(p string) bool { return a[p] == b[p] })
}

// model is the state of a session or a checkpoint.
type model struct {
	work, home, tmp nodes
	base            nodes // a workspace path is a change if it differs from this

	// private says that the workspace is a copy, which shows nothing of the host's until a Sync.
	private bool
	// edited holds the versions that a person has given each path since the last Sync. An
	// overlay may show any of them. applied holds those that other sessions have given it,
	// which an open session must not show.
	edited, applied map[string][]node
	// late marks the paths that the host changed before the session wrote them. Their
	// base is not known for sure, so they may always conflict.
	late map[string]bool
	// stranded marks the directories that the host has removed, and that a Sync left
	// because they hold changes.
	stranded map[string]bool
	// former holds the paths that the workspace has ever had, so that they are looked for.
	former map[string]bool
}

func newModel(host nodes, private bool) *model {
	return &model{
		work: maps.Clone(host), base: maps.Clone(host), home: nodes{}, tmp: nodes{}, private: private,
		edited: map[string][]node{}, applied: map[string][]node{}, late: map[string]bool{}, stranded: map[string]bool{},
		former: map[string]bool{},
	}
}

func (m *model) clone() *model {
	return &model{
		work: maps.Clone(m.work), base: maps.Clone(m.base), home: maps.Clone(m.home), tmp: maps.Clone(m.tmp), private: m.private,
		edited: maps.Clone(m.edited), applied: maps.Clone(m.applied), late: maps.Clone(m.late), stranded: maps.Clone(m.stranded),
		former: maps.Clone(m.former),
	}
}

// reopened returns the state of a session that starts from m. It was not open when
// other sessions applied their changes, so to it those are like a person's edits.
func (m *model) reopened() *model {
	m = m.clone()
	for p := range m.applied {
		m.expose(p)
	}
	return m
}

func (m *model) expose(p string) {
	if versions := m.applied[p]; len(versions) > 0 {
		m.edited[p] = slices.Concat(m.edited[p], versions)
		delete(m.applied, p)
	}
}

// hostChanged records that the host's tree went from before to after.
func (m *model) hostChanged(before, after nodes, byPerson bool) {
	for _, p := range differences(before, after) {
		m.applied[p] = slices.Concat(m.applied[p], []node{after[p]})
		if byPerson || len(m.edited[p]) > 0 {
			m.expose(p)
		}
		if byPerson {
			for _, dir := range ancestorsOf(p) {
				m.expose(dir)
			}
		}
	}
}

func (m *model) changed(p string) bool { return m.work[p] != m.base[p] }

// versions lists what commands may find at a path of the workspace.
func (m *model) versions(p string) []node {
	if m.private || m.changed(p) {
		return []node{m.work[p]}
	}
	return append([]node{m.work[p]}, m.edited[p]...)
}

func (m *model) settled(p string) bool { return len(m.versions(p)) == 1 }

// reachable reports whether the directories above p are known for sure.
func (m *model) reachable(p string) bool {
	return !slices.ContainsFunc(ancestorsOf(p), func(dir string) bool { return !m.settled(dir) || m.stranded[dir] })
}

// predictable reports whether every edit of p has a single right outcome.
func (m *model) predictable(p string) bool {
	for _, q := range slices.Concat(pathsOf(m.edited), pathsOf(m.late, m.stranded)) {
		if q != p && (!isBeneath(q, p) || m.work[p].kind != dirNode) {
			continue
		}
		if !m.settled(q) || m.stranded[q] || m.late[q] && len(m.edited[q]) > 0 && !m.private {
			return false
		}
	}
	return m.reachable(p)
}

// wrote records that commands changed the workspace from before to what it is now.
func (m *model) wrote(before nodes) {
	for _, p := range differences(before, m.work) {
		m.former[p] = true
		if before[p] == m.base[p] && len(m.edited[p])+len(m.applied[p]) > 0 {
			m.late[p] = true
		}
	}
}

// settle records that the session and the host agree on p.
func (m *model) settle(p string, n node) {
	m.former[p] = true
	m.work.set(p, n)
	m.base.set(p, n)
	delete(m.edited, p)
	delete(m.applied, p)
	delete(m.late, p)
	delete(m.stranded, p)
}

// sync takes in every path of the host that the session has not changed.
func (m *model) sync(host nodes) {
	for p, n := range m.base {
		// Both sides have removed this directory, so whatever either has there is an addition.
		if n.kind == dirNode && m.work[p].kind != dirNode && host[p].kind != dirNode {
			delete(m.base, p)
		} else if n.kind == dirNode && m.work[p].kind != dirNode {
			m.base[p] = host[p]
		}
	}
	for p, n := range m.work {
		// Both sides have made this directory. They still disagree on its mode, so the base has none.
		if n.kind == dirNode && host[p].kind == dirNode && m.base[p].kind != dirNode {
			m.base[p] = node{kind: dirNode}
		}
	}
	needed := map[string]bool{}
	for _, p := range differences(m.work, m.base) {
		if m.work[p].kind != noNode && m.work[p] != host[p] {
			for _, dir := range ancestorsOf(p) {
				needed[dir] = true
			}
		}
	}
	for _, p := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(pathsOf(host, m.work, m.base), pathsOf(m.edited, m.applied))))) {
		switch parent := path.Dir(p); {
		case m.changed(p) && m.work[p] != host[p]:
		case needed[p] && host[p].kind != dirNode:
			m.settle(p, m.work[p])
			m.stranded[p] = true
		case host[p].kind != noNode && parent != "." && m.work[parent].kind != dirNode:
			// The session has removed the directory, so there is nowhere to show the path.
			m.settle(p, node{})
			m.edited[p] = []node{host[p]}
		default:
			m.settle(p, host[p])
		}
	}
}

// converge records that a path which both sides have changed alike is no longer a change.
func (m *model) converge(host nodes) {
	for _, p := range differences(m.work, m.base) {
		if m.work[p] == host[p] {
			m.settle(p, host[p])
		}
	}
}

// prospect is what an Apply may do.
type prospect struct {
	host      nodes    // the host's tree after a success
	conflicts []string // paths that forbid a success
	doubts    []string // paths that allow a conflict
}

// prospect merges the session's changes into the host's tree, path by path.
func (m *model) prospect(host nodes, merge bool) prospect {
	out := prospect{host: maps.Clone(host)}
	for _, p := range differences(m.work, m.base) {
		base, ours, theirs := m.base[p], m.work[p], host[p]
		if ours == theirs {
			continue
		}
		if m.late[p] {
			out.doubts = append(out.doubts, p)
		}
		// The mode of a directory that the session has removed is of no account.
		if theirs != base && (base.kind != dirNode || theirs.kind != dirNode || ours.kind == dirNode) {
			merged, ok := mergeNodes(base, ours, theirs)
			if !ok || !merge {
				out.conflicts = append(out.conflicts, p)
				continue
			}
			ours = merged
		}
		out.host.set(p, ours)
	}
	// One side may have removed a directory in which the other has put something.
	for _, p := range pathsOf(out.host) {
		for _, dir := range ancestorsOf(p) {
			switch {
			case out.host[dir].kind == dirNode:
			case out.host[dir].kind != noNode:
				out.conflicts = append(out.conflicts, dir)
			case host[dir].kind == dirNode:
				out.host[dir], out.doubts = host[dir], append(out.doubts, dir)
			default:
				out.host[dir], out.doubts = m.work[dir], append(out.doubts, dir)
			}
		}
	}
	return out
}

// landed records a successful Apply, which left the host's tree as host.
func (m *model) landed(host nodes) {
	for _, p := range differences(m.work, m.base) {
		m.settle(p, m.work[p])
		if host[p] != m.work[p] {
			m.edited[p] = []node{host[p]}
		}
	}
}

func mergeNodes(base, ours, theirs node) (node, bool) {
	if base.kind != fileNode || ours.kind != fileNode || theirs.kind != fileNode {
		return node{}, false
	}
	perm, ok := threeWay(base.perm, ours.perm, theirs.perm)
	b, o, t := splitSections(base.text), splitSections(ours.text), splitSections(theirs.text)
	for i := 0; ok && i < len(b); i++ {
		b[i], ok = threeWay(b[i], o[i], t[i])
	}
	return node{fileNode, perm, joinSections(b...)}, ok
}

func threeWay[T comparable](base, ours, theirs T) (T, bool) {
	if ours == base {
		return theirs, true
	}
	return ours, theirs == base || theirs == ours
}
