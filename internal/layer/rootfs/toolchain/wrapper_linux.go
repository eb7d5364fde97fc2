package toolchain

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
)

const (
	// maxWrapper is the size from which a shell script is a program of its own.
	maxWrapper = 64 << 10
	// maxValues bounds the values that one word is taken to have.
	maxValues = 16
	// maxMatches bounds the files that one word can stand for.
	maxMatches = 256
)

// These stand for parts of a value.
const (
	// unknown is text that only running the script could tell. It matches any name.
	unknown = "\x00"
	home    = "\x01"
	// argument is text that the script's user chooses. It matches no name, or a script that runs
	// "$HOME/projects/$1/run" would lead into every project.
	argument = "\x02"
)

// wrapperKey lets a directory of identical shims be read once.
type wrapperKey struct{ dir, script string }

// A wrapper is a shell script that hands on to other programs. Its words are worked out without
// running anything, and with every branch taken.
type wrapper struct {
	*finder
	dir       string
	variables map[string][]string
	// inputs holds the caller's variables that the script reads.
	inputs []string
	// mentioned holds every word that may be a file's name.
	mentioned []string
	// chosen holds the names that were found in place of unknown text.
	chosen []string
}

// followWrapper follows the programs that a script runs, and what selects among them. It shows
// no other file that the script names, since that could be anything.
func (f *finder) followWrapper(r *route, script string) {
	key := wrapperKey{path.Dir(r.path), script}
	if f.wrappers[key] {
		return
	}
	f.wrappers[key] = true
	w := &wrapper{finder: f, dir: key.dir, variables: map[string][]string{}}
	// Another language may follow the first lines, as in pip's launchers.
	for statement, err := range syntax.NewParser().StmtsSeq(strings.NewReader(script)) {
		if err != nil {
			break
		}
		for node := range syntax.Preorder(statement) {
			switch node := node.(type) {
			case *syntax.Assign:
				w.assign(node)
			case *syntax.CallExpr:
				w.call(node)
			case *syntax.Redirect:
				w.mentioned = append(w.mentioned, w.values(node.Word)...)
			}
		}
	}
	w.showSelectors()
}

func (w *wrapper) assign(a *syntax.Assign) {
	if a.Name == nil || a.Value == nil {
		return
	}
	values := w.values(a.Value)
	w.variables[a.Name.Value] = bounded(append(values, w.variables[a.Name.Value]...))
	if !slices.Contains(libraryPaths, a.Name.Value) {
		return
	}
	for dir := range strings.SplitSeq(strings.Join(values, ":"), ":") {
		if shown := w.showNamed(w.onHost(dir)); shown != "" && strings.HasPrefix(dir, home) {
			w.linkFromHome(shown)
		}
	}
}

func (w *wrapper) call(c *syntax.CallExpr) {
	var words [][]string
	for _, word := range c.Args {
		words = append(words, w.values(word))
	}
	w.mentioned = append(w.mentioned, slices.Concat(words...)...)
	if len(words) == 0 {
		return
	}
	if len(words) > 1 && (words[0][0] == "." || words[0][0] == "source") {
		for _, value := range words[1] {
			w.source(value)
		}
		return
	}
	handsOn := words[0][0] == "exec" || slices.ContainsFunc(c.Args, passesArguments)
	if !handsOn {
		words = words[:1]
	}
	for _, value := range slices.Concat(words...) {
		for _, r := range w.files(value) {
			if r.isProgram() || r.isFile() && slices.Contains(codeTypes, path.Ext(r.path)) {
				w.follow(r)
				w.keepHomePath(value, r)
			}
		}
	}
}

func passesArguments(word *syntax.Word) bool {
	for node := range syntax.Preorder(word) {
		if p, ok := node.(*syntax.ParamExp); ok && p.Param != nil && (p.Param.Value == "@" || p.Param.Value == "*") {
			return true
		}
	}
	return false
}

// keepHomePath makes a file that the script finds beneath HOME appear there.
func (w *wrapper) keepHomePath(value string, r *route) {
	if !strings.HasPrefix(value, home) || !w.trusted(r) {
		return
	}
	name := r.path
	if len(r.hops) > 0 {
		name = r.hops[0]
	}
	// A bin directory is not linked, so that commands can still install programs in theirs.
	if root := w.placed[path.Dir(name)]; root != "" && path.Base(root) != "bin" {
		name = root
	}
	w.linkFromHome(name)
}

func (w *wrapper) onHost(value string) string { return strings.ReplaceAll(value, home, w.home) }

// files returns what a value may name.
func (w *wrapper) files(value string) (routes []*route) {
	value = w.onHost(value)
	known, _, open := strings.Cut(value, unknown)
	switch {
	case !path.IsAbs(value):
		return nil
	case !open:
		return []*route{w.resolve(value)}
	}
	// With neither end known, the pattern could match any of the user's programs.
	if start := w.resolve(path.Dir(known)); !w.trusted(start) || w.tooWide(start.path) && strings.Contains(path.Base(value), unknown) {
		return nil
	}
	matches, _ := filepath.Glob(strings.ReplaceAll(glob.Escape(path.Clean(value)), unknown, "*"))
	for _, name := range matches[:min(len(matches), maxMatches)] {
		routes = append(routes, w.resolve(name))
		w.noteChosen(path.Clean(value), name)
	}
	return routes
}

// noteChosen records what stands in a match where the value is unknown.
func (w *wrapper) noteChosen(value, match string) {
	names := strings.Split(match, "/")
	for i, part := range strings.Split(value, "/") {
		if first := strings.Index(part, unknown); first >= 0 && i < len(names) {
			after := part[strings.LastIndex(part, unknown)+1:]
			w.chosen = append(w.chosen, strings.TrimSuffix(strings.TrimPrefix(names[i], part[:first]), after))
		}
	}
}

// showSelectors passes on each file and variable that holds only the name of a version which
// was found. That name is visible already, so neither can be a credential.
func (w *wrapper) showSelectors() {
	selects := func(text string) bool {
		text = strings.TrimSpace(text)
		return text != "" && slices.Contains(w.chosen, text)
	}
	for _, variable := range w.inputs {
		if value := os.Getenv(variable); selects(value) {
			w.Env = append(w.Env, variable+"="+value)
		}
	}
	for _, value := range w.mentioned {
		if len(w.chosen) == 0 || strings.Contains(value, unknown) {
			continue
		}
		if r := w.resolve(w.onHost(value)); w.trusted(r) && selects(string(w.read(r, headSize))) && w.showFile(r.path) {
			w.keepLinks(r)
			w.keepHomePath(value, r)
		}
	}
}

func bounded(values []string) []string {
	var distinct []string
	for _, value := range values {
		if len(distinct) < maxValues && len(value) < headSize && !slices.Contains(distinct, value) {
			distinct = append(distinct, value)
		}
	}
	if len(distinct) == 0 {
		return []string{unknown}
	}
	return distinct
}
