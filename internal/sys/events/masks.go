package events

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const (
	// minValue is the length from which a variable's value is masked. A shorter one, such as
	// "1" or "true", would match by chance.
	minValue = 8
	// maxRemembered bounds the values that WithVariables keeps from earlier calls.
	maxRemembered = 256
)

// Masks hides secrets in text. It is immutable, and the zero value hides only those in URLs.
type Masks struct {
	fixed, recent []mask // recent is oldest first
	all           []mask // longest first, so that a value cannot break up one that contains it
}

type mask struct{ text, name string }

// NewMasks hides secrets, each of them a NAME=VALUE, and the longer values of env.
func NewMasks(secrets, env []string) Masks {
	var m Masks
	for _, entry := range secrets {
		if name, value, _ := strings.Cut(entry, "="); value != "" {
			m.fixed = append(m.fixed, mask{value, name})
		}
	}
	m.fixed = append(m.fixed, masksOf(env)...)
	return m.sorted()
}

func masksOf(env []string) (list []mask) {
	for _, entry := range env {
		if name, value, _ := strings.Cut(entry, "="); len(value) >= minValue {
			list = append(list, mask{value, name})
		}
	}
	return list
}

// WithVariables returns masks that also hide the longer values of env.
func (m Masks) WithVariables(env []string) Masks {
	added := masksOf(env)
	if len(added) == 0 {
		return m
	}
	earlier := slices.DeleteFunc(slices.Clone(m.recent), func(k mask) bool { return slices.Contains(added, k) })
	m.recent = slices.Concat(earlier[max(len(earlier)-maxRemembered, 0):], added)
	return m.sorted()
}

func (m Masks) sorted() Masks {
	m.all = slices.Concat(m.fixed, m.recent)
	slices.SortStableFunc(m.all, func(a, b mask) int { return cmp.Compare(len(b.text), len(a.text)) })
	return m
}

const redacted = "[redacted]"

// A URL ends at a space or a quote. The patterns are compiled late, to keep start-up short.
var (
	// A password may have a bare "@" or, after its ":", a "/" as in Base64.
	credentials = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(://)(?:[^\s"/]+|[^\s"/:]*:(?:\d*[^\s"/\d][^\s"@]*|/[^\s"@]*))@`)
	})
	queries = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(://[^\s'"?#]*[?#])[^\s'"]+|([\w/]\?)[\w.%\[\]-]+=[^\s'"]*`)
	})
)

// Hide returns text with "[$NAME]" for each value, and "[redacted]" for the credentials, query
// and fragment of each URL.
func (m Masks) Hide(text string) string {
	for _, k := range m.all {
		if strings.Contains(text, k.text) {
			text = strings.ReplaceAll(text, k.text, "[$"+k.name+"]")
		}
	}
	isURL := strings.Contains(text, "://")
	if isURL && strings.Contains(text, "@") {
		text = credentials().ReplaceAllString(text, "${1}"+redacted+"@")
	}
	if isURL && strings.ContainsAny(text, "?#") || strings.Contains(text, "?") && strings.Contains(text, "=") {
		text = queries().ReplaceAllString(text, "${1}${2}"+redacted)
	}
	return text
}

// HideAll is Hide for a list. It returns a new one, which ends in "…" if the list had more than
// limit bytes.
func (m Masks) HideAll(list []string, limit int) (hidden []string) {
	for _, text := range list {
		// The cut comes after the search, since half a secret would not be found.
		text = m.Hide(text)
		if len(text) >= limit {
			return append(hidden, strings.ToValidUTF8(text[:limit], "")+"…")
		}
		hidden, limit = append(hidden, text), limit-len(text)-1
	}
	return hidden
}
