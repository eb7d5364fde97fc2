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
	// maxReadings bounds what braces multiply to.
	maxReadings = 1000
)

var (
	errMalformed = errors.New(`it is neither an existing path nor a valid pattern; write \[ or \{ for those characters themselves`)
	errTooLarge  = fmt.Errorf("a pattern may have %d bytes, and its braces %d alternatives", maxLength, maxReadings)
	errGoesUp    = errors.New(`a pattern cannot have ".." after a wildcard`)
)

// Pattern is a hidden path that holds wildcards.
type Pattern struct {
	Text string // as it was given
	// Literal is the host path of that very name, and Existed says that it was
	// there when the pattern was read.
	Literal string
	Existed bool
	Routes  []Route
}

// Parse reads a pattern. The working directory, the home directory and the
// existing directories that the text starts with are taken by their names, whatever
// those hold. A directory that a command could have made, as mayBePlanted says,
// is read as a pattern as well, so that making it switches nothing off.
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

// Floats reports whether text is a pattern for a name, and not for a path.
func Floats(text string) bool {
	return IsPattern(text) && !strings.Contains(strings.TrimRight(text, "/"), "/")
}

type parser struct {
	mayBePlanted func(dir string) bool
	routes       []Route
	readings     int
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

// descend moves the leading names of rest that are no patterns into dir.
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
	p.readings++
	if p.readings > maxReadings {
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

// Split cuts a list at the commas that are no part of a pattern.
func Split(list string) (items []string) {
	from := 0
	scan(list, func(at, depth int) {
		if depth == 0 && list[at] == ',' {
			items, from = append(items, list[from:at]), at+1
		}
	})
	return append(items, list[from:])
}
