// Package scrub masks secrets in what a server sends back.
//
// A mask is as long as what it hides, so that Content-Length and the framing
// of whatever the body carries stay true.
package scrub

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

type needle struct{ text, mask []byte }

// Set is what to look for. The zero value finds nothing.
type Set struct{ needles []needle }

// minEncoded keeps a short secret's Base64 forms from matching by chance.
const minEncoded = 8

// With returns s and secret, as it is and in the encodings that an echo
// commonly has, to be masked by placeholder.
func (s Set) With(secret, placeholder string) Set {
	quoted, _ := json.Marshal(secret)
	inJSON := string(quoted[1 : len(quoted)-1])
	forms := []string{
		secret, url.QueryEscape(secret), url.PathEscape(secret),
		inJSON, strings.ReplaceAll(inJSON, "/", `\/`), strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(secret),
	}
	if len(secret) >= minEncoded {
		// Inside longer Base64 text a secret starts at any of three offsets.
		// The characters at its ends depend on its neighbours too.
		for offset := range 3 {
			padded := append(make([]byte, offset), secret...)
			from, to := (offset*8+5)/6, len(padded)*8/6
			forms = append(forms,
				base64.StdEncoding.EncodeToString(padded)[from:to],
				base64.URLEncoding.EncodeToString(padded)[from:to])
		}
	}
	for _, form := range forms {
		s = s.WithExact(form, placeholder)
	}
	return s
}

// WithExact returns s and text, to be masked by mask, cut or filled to fit.
func (s Set) WithExact(text, mask string) Set {
	if text == "" || slices.ContainsFunc(s.needles, func(n needle) bool { return string(n.text) == text }) {
		return s
	}
	fitted := bytes.Repeat([]byte{'x'}, len(text))
	copy(fitted, mask)
	s.needles = append(slices.Clip(s.needles), needle{[]byte(text), fitted})
	return s
}

// Empty reports whether there is nothing to find.
func (s Set) Empty() bool { return len(s.needles) == 0 }

// find reports each needle in b, overlapping ones too.
func (s Set) find(b []byte, found func(at int, n needle)) {
	for _, n := range s.needles {
		for at := 0; ; at++ {
			i := bytes.Index(b[at:], n.text)
			if i < 0 {
				break
			}
			at += i
			found(at, n)
		}
	}
}

// undecided returns the length of the longest end of b that may yet become a needle.
func (s Set) undecided(b []byte) (longest int) {
	for _, n := range s.needles {
		for size := min(len(b), len(n.text)-1); size > longest; size-- {
			if tail := b[len(b)-size:]; tail[0] == n.text[0] && bytes.HasPrefix(n.text, tail) {
				longest = size
			}
		}
	}
	return longest
}

// String masks text.
func (s Set) String(text string) string {
	masked := []byte(text)
	s.find([]byte(text), func(at int, n needle) { copy(masked[at:], n.mask) })
	return string(masked)
}

// Header masks the values of h, and removes fields whose name holds a needle.
func (s Set) Header(h http.Header) {
	for name, values := range h {
		// Names arrive with their case changed.
		lower := bytes.ToLower([]byte(name))
		if slices.ContainsFunc(s.needles, func(n needle) bool {
			return len(n.text) <= len(lower) && bytes.Contains(lower, bytes.ToLower(n.text))
		}) {
			delete(h, name)
			continue
		}
		for i, v := range values {
			values[i] = s.String(v)
		}
	}
}
