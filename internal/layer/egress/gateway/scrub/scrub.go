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
type Set struct {
	needles []needle
	longest int
	odd     bool // some needle is more than one word
}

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
// text holds no line feed.
func (s Set) WithExact(text, mask string) Set {
	if text == "" || slices.ContainsFunc(s.needles, func(n needle) bool { return string(n.text) == text }) {
		return s
	}
	fitted := bytes.Repeat([]byte{'x'}, len(text))
	copy(fitted, mask)
	s.needles = append(slices.Clip(s.needles), needle{[]byte(text), fitted})
	s.longest = max(s.longest, len(text))
	s.odd = s.odd || slices.ContainsFunc([]byte(text), func(c byte) bool { return !inWord(c) })
	return s
}

// Empty reports whether there is nothing to find.
func (s Set) Empty() bool { return len(s.needles) == 0 }

// Longest returns the size of the longest text to find.
func (s Set) Longest() int { return s.longest }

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

// inWord is true of the bytes of common keys, in each of their encodings.
func inWord(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.IndexByte(`-_.~+/=:%\`, c) >= 0
}

// undecided returns the length of the end of b that may yet become a needle: the
// last word or, for odd needles, the last line. It must not compare that end with
// the needles. The command sees where a piece was cut, so it could have the
// server return guesses, and learn a secret byte by byte.
func (s Set) undecided(b []byte) (size int) {
	for limit := min(len(b), s.longest-1); size < limit; size++ {
		if c := b[len(b)-1-size]; c == '\n' || !s.odd && !inWord(c) {
			break
		}
	}
	return size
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
