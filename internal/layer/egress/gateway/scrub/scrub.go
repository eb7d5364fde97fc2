// Package scrub masks secrets in what a server sends back.
//
// The gateway inserts real secrets into a command's requests, and a server may echo
// them, for example in an error message. A [Set] lists the texts to search for,
// called needles: each secret, as it is and in common encodings. It masks them in
// headers, in byte streams and gRPC messages (stream.go), and in WebSocket frames
// (websocket.go). sieve.go speeds up the search in bulk data.
//
// A mask has the same length as the text that it hides, so Content-Length and any
// framing inside the body stay correct.
//
// A needle can be split between two reads, so a stream holds back the end of each
// piece until it knows more. Set.undecided explains how that is done without
// revealing the secret.
package scrub

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
)

// needle is a text to search for, with its replacement of the same length.
type needle struct{ text, mask []byte }

// Set is what to look for. The zero value finds nothing.
type Set struct {
	needles   []needle
	longest   int
	multiWord bool // some needle has a byte for which inWord is false
}

// minEncoded keeps a short secret's Base64 forms from matching by chance.
const minEncoded = 8

// With returns a copy of s that also masks secret with placeholder, both as it is
// and in the encodings in which servers commonly echo it.
func (s Set) With(secret, placeholder string) Set {
	for _, form := range Forms(secret) {
		s = s.WithExact(form, placeholder)
	}
	return s
}

// Forms returns secret as it is and in common encodings, with repeats.
func Forms(secret string) []string {
	quoted, _ := json.Marshal(secret)
	inJSON := string(quoted[1 : len(quoted)-1])
	forms := []string{
		secret, inJSON, strings.ReplaceAll(inJSON, "/", `\/`), strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(secret),
	}
	forms = append(forms, urlForms(secret)...)
	if len(secret) >= minEncoded {
		// Base64 encodes three bytes at a time, so inside a longer text a secret
		// has three possible encodings. The characters at each end also depend on
		// the neighbouring bytes, and are left out.
		for offset := range 3 {
			padded := append(make([]byte, offset), secret...)
			from, to := (offset*8+5)/6, len(padded)*8/6
			forms = append(forms,
				base64.StdEncoding.EncodeToString(padded)[from:to],
				base64.URLEncoding.EncodeToString(padded)[from:to])
		}
	}
	return forms
}

// WithExact returns a copy of s that also masks text, with mask cut or padded to
// the same length. text must contain no line feed.
func (s Set) WithExact(text, mask string) Set {
	if text == "" || slices.ContainsFunc(s.needles, func(n needle) bool { return string(n.text) == text }) {
		return s
	}
	fitted := bytes.Repeat([]byte{'x'}, len(text))
	copy(fitted, mask)
	s.needles = append(slices.Clip(s.needles), needle{[]byte(text), fitted})
	s.longest = max(s.longest, len(text))
	s.multiWord = s.multiWord || slices.ContainsFunc([]byte(text), func(c byte) bool { return !inWord(c) })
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

// inWord reports whether c can occur in a typical API key, in any of the encodings
// that With adds.
func inWord(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.IndexByte(`-_.~+/=:%\`, c) >= 0
}

// undecided returns how many bytes at the end of b have to be held back, because
// they may be the start of a needle. That is the last word or, if a needle has
// several words, the last line.
//
// It must not compare those bytes with the needles. The command can see where a
// piece was cut, so it could make the server echo guesses, and learn a secret one
// byte at a time.
func (s Set) undecided(b []byte) (size int) {
	for limit := min(len(b), s.longest-1); size < limit; size++ {
		if c := b[len(b)-1-size]; c == '\n' || !s.multiWord && !inWord(c) {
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
		// net/http changes the case of header names, so compare without case.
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
