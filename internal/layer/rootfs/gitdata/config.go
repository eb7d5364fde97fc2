package gitdata

import (
	"iter"
	"strings"
)

// Setting is one "key = value" of a file in git's configuration format.
type Setting struct {
	Section, Key string // in lower case, without any subsection
	Value        string
}

// Settings parses the "key = value" lines of a git configuration file. It does not follow
// includes, and set-up never runs git itself, because both would act on untrusted
// content.
func Settings(data []byte) iter.Seq[Setting] {
	return func(yield func(Setting) bool) {
		var section string
		for line := range strings.Lines(string(data)) {
			line = strings.TrimSpace(line)
			if name, ok := strings.CutPrefix(line, "["); ok {
				section = strings.ToLower(name[:max(0, strings.IndexAny(name, " \t.]"))])
				continue
			}
			key, value, ok := strings.Cut(line, "=")
			if ok && !yield(Setting{section, strings.ToLower(strings.TrimSpace(key)), unquote(value)}) {
				return
			}
		}
	}
}

// unquote drops a value's quotes, escapes and comment.
func unquote(raw string) string {
	var value []byte
	quoted, kept := false, 0
	for i := 0; i < len(raw); i++ {
		switch c := raw[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\' && i+1 < len(raw):
			i++
			c = raw[i]
			switch c {
			case 'n':
				c = '\n'
			case 't':
				c = '\t'
			}
			value = append(value, c)
			kept = len(value)
		case quoted:
			value = append(value, c)
			kept = len(value)
		case c == '#' || c == ';':
			return string(value[:kept])
		case c != ' ' && c != '\t':
			value = append(value, c)
			kept = len(value)
		case len(value) > 0:
			value = append(value, c)
		}
	}
	return string(value[:kept])
}
