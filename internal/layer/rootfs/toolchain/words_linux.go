package toolchain

import (
	"os"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// values returns what a word of the script may expand to. It returns at least one value.
func (w *wrapper) values(word *syntax.Word) []string {
	if word == nil {
		return []string{""}
	}
	values := w.join(word.Parts)
	for i, value := range values {
		if rest, ok := pathname.CutHome(value); ok {
			values[i] = home + rest
		}
	}
	return values
}

func (w *wrapper) join(parts []syntax.WordPart) []string {
	values := []string{""}
	for _, part := range parts {
		var longer []string
		for _, end := range w.part(part) {
			for _, start := range values {
				longer = append(longer, start+end)
			}
		}
		values = bounded(longer)
	}
	return values
}

func (w *wrapper) part(part syntax.WordPart) []string {
	switch part := part.(type) {
	case *syntax.Lit:
		return []string{strings.ReplaceAll(part.Value, `\ `, " ")}
	case *syntax.SglQuoted:
		return []string{part.Value}
	case *syntax.DblQuoted:
		return w.join(part.Parts)
	case *syntax.ParamExp:
		return w.parameter(part)
	case *syntax.CmdSubst:
		return w.substitution(part)
	}
	return []string{unknown}
}

func (w *wrapper) parameter(p *syntax.ParamExp) []string {
	if p.Param == nil || p.Length || p.Excl || p.Slice != nil || p.Repl != nil {
		return []string{unknown}
	}
	values := w.variable(p.Param.Value)
	if p.Exp == nil {
		return values
	}
	switch operand := w.values(p.Exp.Word); p.Exp.Op {
	case syntax.DefaultUnset, syntax.DefaultUnsetOrNull, syntax.AssignUnset, syntax.AssignUnsetOrNull:
		return slices.Concat(operand, values)
	case syntax.RemSmallSuffix:
		if operand[0] == "/*" {
			return parents(values)
		}
	}
	return []string{unknown}
}

func (w *wrapper) variable(name string) []string {
	switch {
	case name == "0" || name == "BASH_SOURCE":
		return []string{w.dir + "/" + unknown}
	case strings.ContainsAny(name[:1], "123456789@*"):
		return []string{argument}
	case name == "HOME":
		return []string{home}
	case w.variables[name] != nil:
		return w.variables[name]
	}
	w.inputs = append(w.inputs, name)
	if value := os.Getenv(name); w.resolve(value).isDir() && !strings.HasSuffix(name, "PWD") {
		return []string{value}
	}
	return []string{unknown}
}

// substitution knows the commands with which a script finds its own directory.
func (w *wrapper) substitution(s *syntax.CmdSubst) []string {
	for node := range syntax.Preorder(s) {
		c, ok := node.(*syntax.CallExpr)
		if !ok {
			continue
		}
		if len(c.Args) < 2 {
			break
		}
		switch last := w.values(c.Args[len(c.Args)-1]); c.Args[0].Lit() {
		case "dirname":
			return parents(last)
		case "cd", "echo", "readlink", "realpath":
			return last
		}
		break
	}
	return []string{unknown}
}

func parents(values []string) (dirs []string) {
	for _, value := range values {
		if strings.Contains(value, "/") {
			dirs = append(dirs, path.Dir(value))
		}
	}
	return bounded(dirs)
}
