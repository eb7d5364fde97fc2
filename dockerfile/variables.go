package dockerfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/shell"
)

// maxExpansion bounds the values that one word may take in. Without it, forty lines of
// ENV A=$A$A would ask for a terabyte.
const maxExpansion = 1 << 20

// variables are the ARG and ENV values in force.
type variables map[string]string

// list returns KEY=VALUE entries, sorted.
func (v variables) list() []string {
	entries := make([]string, 0, len(v))
	for _, name := range slices.Sorted(maps.Keys(v)) {
		entries = append(entries, name+"="+v[name])
	}
	return entries
}

// lookups is the lexer's view of the variables, for one word.
type lookups struct {
	variables
	taken int
}

func (l *lookups) Keys() []string { return slices.Collect(maps.Keys(l.variables)) }

func (l *lookups) Get(name string) (string, bool) {
	value, ok := l.variables[name]
	if l.taken += len(value); l.taken > maxExpansion {
		return "", ok
	}
	return value, ok
}

func (v variables) process(lex *shell.Lex, word string) (shell.ProcessWordResult, error) {
	l := &lookups{variables: v}
	result, err := lex.ProcessWordWithMatches(word, l)
	if l.taken > maxExpansion || len(result.Result) > len(word)+maxExpansion {
		return shell.ProcessWordResult{}, fmt.Errorf("its variables expand to over %d MiB", maxExpansion>>20)
	}
	return result, err
}

// expander returns a function that substitutes variables in a word, and removes its quotes.
func (v variables) expander(escape rune) instructions.SingleWordExpander {
	return v.expanderFor(shell.NewLex(escape))
}

// documentExpander is expander for a here-document, in which quotes are ordinary characters.
func (v variables) documentExpander() instructions.SingleWordExpander {
	lex := shell.NewLex('\\')
	lex.SkipProcessQuotes = true
	return v.expanderFor(lex)
}

func (v variables) expanderFor(lex *shell.Lex) instructions.SingleWordExpander {
	return func(word string) (string, error) {
		result, err := v.process(lex, word)
		return result.Result, err
	}
}

// declare carries out an ARG. Its value is the caller's, or else its own default, or else
// the one in outer. An ARG with none of those sets nothing.
func (v variables) declare(c *instructions.ArgCommand, escape rune, given, outer variables) error {
	expand := v.expander(escape)
	for _, arg := range c.Args {
		name, err := expand(arg.Key)
		if err != nil {
			return err
		}
		value, ok := given[name]
		switch {
		case ok:
		case arg.Value != nil:
			if value, err = expand(*arg.Value); err != nil {
				return err
			}
		default:
			if value, ok = outer[name]; !ok {
				continue
			}
		}
		v[name] = value
	}
	return nil
}

// describePlatform sets the four predefined arguments with a prefix, from OS/ARCH[/VARIANT].
func (v variables) describePlatform(prefix, platform string) {
	system, rest, _ := strings.Cut(platform, "/")
	arch, variant, _ := strings.Cut(rest, "/")
	v[prefix+"PLATFORM"], v[prefix+"OS"], v[prefix+"ARCH"], v[prefix+"VARIANT"] = platform, system, arch, variant
}

// proxies returns the arguments that every RUN gets without an ARG. As in Docker, they
// are no part of the cache's keys.
func (v variables) proxies() []string {
	proxies := maps.Clone(v)
	maps.DeleteFunc(proxies, func(name, _ string) bool { return !isProxy(name) })
	return proxies.list()
}

func isProxy(name string) bool {
	return slices.Contains([]string{"HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "NO_PROXY", "ALL_PROXY"}, strings.ToUpper(name))
}
