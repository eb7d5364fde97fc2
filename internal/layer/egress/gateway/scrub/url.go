package scrub

import (
	"net/url"
	"regexp"
	"strings"
)

// Escape encodes text as a value in a query or a form. A space becomes %20, which every
// server decodes, unlike "+".
func Escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

var (
	escapes = regexp.MustCompile(`%[0-9A-F]{2}`)
	// Encoders disagree on these characters.
	dialects = []*strings.Replacer{
		strings.NewReplacer(),
		strings.NewReplacer("%2F", "/"), // Python's quote
		strings.NewReplacer("%21", "!", "%27", "'", "%28", "(", "%29", ")", "%2A", "*"), // encodeURIComponent
		strings.NewReplacer("%2A", "*", "~", "%7E"),                                     // Java, and browsers' forms
		strings.NewReplacer("~", "%7E"),                                                 // PHP
	}
)

// urlForms returns text as the common encoders write it in a URL, with repeats.
func urlForms(text string) []string {
	forms := []string{url.PathEscape(text)}
	for _, escaped := range []string{url.QueryEscape(text), Escape(text)} {
		forms = append(forms, escapes.ReplaceAllStringFunc(escaped, strings.ToLower))
		for _, dialect := range dialects {
			forms = append(forms, dialect.Replace(escaped))
		}
	}
	return forms
}
