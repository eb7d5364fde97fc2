package glob

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sandbox/sandbox/internal/sys/pathname"
)

const (
	maxLength = 4096
	// maxAlternatives bounds the number of routes that braces expand to.
	maxAlternatives = 1000
)

var (
	errMalformed = errors.New(`it is neither an existing path nor a valid pattern; write \[ or \{ for those characters themselves`)
	errTooLarge  = fmt.Errorf("a pattern may have %d bytes, and its braces %d alternatives", maxLength, maxAlternatives)
	errGoesUp    = errors.New(`a pattern cannot have ".." after a wildcard`)
)

// Pattern is a hidden path that holds wildcards.
type Pattern struct {
	Text string // as it was given
	// Literal is the absolute host path that Text names if its wildcards are ordinary
	// characters. Existed says that this path existed when the pattern was parsed.
	Literal string
	Existed bool
	Routes  []Route
}

// Parse parses a pattern. Wildcard characters are taken literally in the working
// directory, in the home directory, and in any existing directories that text starts
// with. If mayBePlanted says that a command could have created such a directory, its
// name is also read as a pattern, so that creating it cannot turn the pattern off.
func Parse(text string, mayBePlanted func(dir string) bool) (Pattern, error) {
	literal, err := pathname.OnHost(text)
	if err != nil {
		return Pattern{}, err
	}
	_, missing := os.Lstat(literal)
	p := parser{mayBePlanted: mayBePlanted}
	err = p.parse(text)
	if err != nil && missing != nil {
		return Pattern{}, fmt.Errorf("%.200q: %w", text, err)
	}
	return Pattern{Text: text, Literal: literal, Existed: missing == nil, Routes: p.routes}, nil
}

// Floats reports whether text is a pattern without a directory part, such as "*.key",
// which matches at any depth.
func Floats(text string) bool {
	return IsPattern(text) && !strings.Contains(strings.TrimRight(text, "/"), "/")
}

type parser struct {
	mayBePlanted func(dir string) bool
	routes       []Route
	alternatives int
}

func (p *parser) parse(text string) error {
	if len(text) > maxLength {
		return errTooLarge
	}
	start, rest, hasSlash := strings.Cut(strings.TrimRight(text, "/"), "/")
	_, inHome := pathname.CutHome(text)
	switch {
	case !hasSlash:
		return p.expand("", start)
	case start == "":
		start = "/"
	case strings.HasPrefix(start, "{") && !exists(start):
		return p.expand("", text) // an alternative may be absolute
	case !inHome:
		start, rest = ".", text
	}
	dir, err := pathname.OnHost(start)
	if err != nil {
		return err
	}
	return p.descend(dir, rest)
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}

// descend moves the leading literal components of rest into dir, and expands what
// remains.
func (p *parser) descend(dir, rest string) error {
	for {
		name, more, hasMore := strings.Cut(rest, "/")
		next := path.Join(dir, name)
		plain := !IsPattern(name) && !strings.Contains(name, `\`)
		if !hasMore || !plain && !exists(next) {
			return p.expand(dir, rest)
		}
		if !plain && p.mayBePlanted(next) && doublestar.ValidatePattern(rest) {
			if err := p.expand(dir, rest); err != nil {
				return err
			}
		}
		dir, rest = next, more
	}
}

// expand adds a route for each alternative of rest.
func (p *parser) expand(dir, rest string) error {
	if !doublestar.ValidatePattern(rest) {
		return errMalformed
	}
	start, end := firstGroup(rest)
	if start < 0 {
		return p.add(dir, rest)
	}
	for _, choice := range Split(rest[start+1 : end]) {
		var err error
		if text := rest[:start] + choice + rest[end+1:]; dir == "" {
			err = p.parse(text)
		} else {
			err = p.descend(dir, text)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *parser) add(dir, tail string) error {
	p.alternatives++
	if p.alternatives > maxAlternatives {
		return errTooLarge
	}
	names := slices.DeleteFunc(strings.Split(tail, "/"), func(name string) bool { return name == "" || name == "." })
	if slices.Contains(names, "..") {
		return errGoesUp
	}
	names = slices.CompactFunc(names, func(a, b string) bool { return a == anyDepth && b == anyDepth })
	if len(names) > 0 {
		p.routes = append(p.routes, Route{Dir: dir, Tail: strings.Join(names, "/")})
	}
	return nil
}

// scan visits each brace and comma that is neither escaped nor in a character
// class, with the number of braces that are open around it.
func scan(text string, visit func(at, depth int)) {
	depth, inClass := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case inClass || c == '[':
			inClass = c != ']'
		case c == '{':
			visit(i, depth)
			depth++
		case c == '}' && depth > 0:
			depth--
			visit(i, depth)
		case c == ',':
			visit(i, depth)
		}
	}
}

// firstGroup returns where the first pair of braces is, or -1.
func firstGroup(text string) (start, end int) {
	var braces []int
	scan(text, func(at, depth int) {
		if depth == 0 && text[at] != ',' {
			braces = append(braces, at)
		}
	})
	if len(braces) < 2 {
		return -1, -1
	}
	return braces[0], braces[1]
}

// Split splits a comma-separated list, ignoring commas that are part of a pattern.
func Split(list string) (items []string) {
	from := 0
	scan(list, func(at, depth int) {
		if depth == 0 && list[at] == ',' {
			items, from = append(items, list[from:at]), at+1
		}
	})
	return append(items, list[from:])
}
