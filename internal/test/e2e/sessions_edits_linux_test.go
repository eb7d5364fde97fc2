package e2e

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"pgregory.net/rapid"
)

// modelNames are few, so that edits often collide.
var modelNames = []string{"a", "b", "c é"}

// editor draws edits for the model. Each line that it writes is unique, so no edit
// can be lost unnoticed, and all are of one length, so a size gives no edit away.
type editor struct {
	r     *rapid.T
	lines int
}

func (e *editor) line() string {
	e.lines++
	return fmt.Sprintf("v%04d\n", e.lines)
}

// text returns a new file's content. Its last section is for appending.
func (e *editor) text() string {
	return joinSections(e.line(), e.line(), e.line(), "")
}

// quoted is a word for the shell. The model's names and lines have no quote in them.
func quoted(s string) string { return "'" + s + "'" }

func writeScript(p, text string) string {
	return "printf %b " + quoted(strings.ReplaceAll(text, "\n", `\n`)) + " >" + quoted(p)
}

var editKinds = []string{
	"edit in place", "create", "edit by rename", "delete", "append", "mkdir", "create", "rename", "chmod",
	"edit in place", "rename directory", "rm -r", "symlink", "swap", "overwrite",
}

// edit makes a random edit in tree, at paths that allowed accepts, and returns a script
// that does the same. It returns "" if the kind of edit that it drew has no place.
func (e *editor) edit(tree nodes, kinds []string, allowed func(string) bool) string {
	var places []string
	for _, dir := range append(pathsOf(tree), ".") {
		if dir == "." || tree[dir].kind == dirNode {
			for _, name := range modelNames {
				places = append(places, path.Join(dir, name))
			}
		}
	}
	slices.Sort(places)
	places = slices.DeleteFunc(places, func(p string) bool { return !allowed(p) || tree[p].kind == noNode && strings.Count(p, "/") > 2 })
	pick := func(kinds ...string) string {
		fit := slices.DeleteFunc(slices.Clone(places), func(p string) bool { return !slices.Contains(kinds, tree[p].kind) })
		if len(fit) == 0 {
			return ""
		}
		return rapid.SampledFrom(fit).Draw(e.r, "path")
	}
	remove := func(p string) string {
		for _, q := range tree.subtree(p) {
			delete(tree, q)
		}
		return "rm -r " + quoted(p)
	}
	create := func(p string) string {
		tree[p] = node{fileNode, 0o644, e.text()}
		return writeScript(p, tree[p].text)
	}
	mkdir := func(p string) string {
		tree[p] = node{dirNode, 0o755, ""}
		return "mkdir " + quoted(p)
	}

	kind := rapid.SampledFrom(kinds).Draw(e.r, "edit")
	var p string
	switch kind {
	case "create", "mkdir", "symlink":
		p = pick(noNode)
	case "delete", "rename":
		p = pick(fileNode, linkNode)
	case "rm -r", "rename directory":
		p = pick(dirNode)
	case "chmod", "swap":
		p = pick(fileNode, dirNode)
	default:
		p = pick(fileNode)
	}
	if p == "" {
		return ""
	}
	n := tree[p]
	switch kind {
	case "create":
		return create(p)
	case "mkdir":
		return mkdir(p)
	case "delete", "rm -r":
		return remove(p)
	case "symlink":
		tree[p] = node{linkNode, 0o777, rapid.SampledFrom(modelNames).Draw(e.r, "target")}
		return "ln -s " + quoted(tree[p].text) + " " + quoted(p)
	case "swap":
		if n.kind == dirNode {
			return remove(p) + "; " + create(p)
		}
		return remove(p) + "; " + mkdir(p) + "; " + create(p+"/a")
	case "chmod":
		others := slices.DeleteFunc([]fs.FileMode{0o755, 0o700, 0o644}, func(perm fs.FileMode) bool {
			return perm == n.perm || n.kind == dirNode && perm&0o100 == 0
		})
		tree[p] = node{n.kind, rapid.SampledFrom(others).Draw(e.r, "mode"), n.text}
		return fmt.Sprintf("chmod %o %s", tree[p].perm, quoted(p))
	case "rename", "rename directory":
		// Only a file replaces another, since mv refuses to put a symlink over its own target.
		places = slices.DeleteFunc(places, func(q string) bool { return q == p || isBeneath(q, p) || n.kind != fileNode && tree[q].kind != noNode })
		to := pick(noNode, fileNode, linkNode)
		if to == "" {
			return ""
		}
		for _, q := range tree.subtree(p) {
			tree[to+q[len(p):]] = tree[q]
			delete(tree, q)
		}
		return "mv -T " + quoted(p) + " " + quoted(to)
	case "append":
		line := e.line()
		tree[p] = node{fileNode, n.perm, n.text + line}
		return appendScript(p, line)
	case "overwrite":
		tree[p] = node{fileNode, n.perm, e.text()}
		return writeScript(p, tree[p].text)
	}
	sections := splitSections(n.text)
	sections[rapid.IntRange(0, 2).Draw(e.r, "section")] = e.line()
	tree[p] = node{fileNode, n.perm, joinSections(sections...)}
	if kind == "edit in place" {
		return writeScript(p, tree[p].text)
	}
	return fmt.Sprintf("%s; chmod %o %s; mv -T %[3]s %s", writeScript(p+"~", tree[p].text), n.perm, quoted(p+"~"), quoted(p))
}

func appendScript(p, line string) string {
	return "echo " + strings.TrimSpace(line) + " >>" + quoted(p)
}

// mirrorScript returns a script that turns the tree from into the tree to, and leaves
// alone the paths on which they agree.
func mirrorScript(from, to nodes) string {
	var lines []string
	for _, p := range differences(from, to) {
		n := to[p]
		// A path whose directory has just been replaced is gone already.
		if from[p].kind != noNode && (from[p].kind != n.kind || n.kind == linkNode) && (path.Dir(p) == "." || to[path.Dir(p)].kind == dirNode) {
			lines = append(lines, "rm -r "+quoted(p))
		}
		switch n.kind {
		case linkNode:
			lines = append(lines, "ln -s "+quoted(n.text)+" "+quoted(p))
		case dirNode:
			lines = append(lines, fmt.Sprintf("mkdir -p %s; chmod %o %[1]s", quoted(p), n.perm))
		case fileNode:
			lines = append(lines, fmt.Sprintf("%s; chmod %o %s", writeScript(p, n.text), n.perm, quoted(p)))
		}
	}
	return strings.Join(lines, "; ")
}
