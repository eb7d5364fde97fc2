// Package modeltext turns a command's or a file's bytes into text for a model.
package modeltext

import (
	"strings"
	"unicode/utf8"
)

// WholeRunes drops a character that the end of b cuts in two.
func WholeRunes(b []byte) []byte {
	for start := len(b) - 1; start >= 0 && start > len(b)-utf8.UTFMax; start-- {
		if utf8.RuneStart(b[start]) && !utf8.FullRune(b[start:]) {
			return b[:start]
		}
	}
	return b
}

// FromRuneStart drops a character that the start of b cuts in two.
func FromRuneStart(b []byte) []byte {
	for i := 0; i < len(b) && i < utf8.UTFMax; i++ {
		if utf8.RuneStart(b[i]) {
			return b[i:]
		}
	}
	return b
}

// Clean replaces what is not text. JSON spends six bytes on a control character, and a
// model gains nothing from it.
func Clean(output string) string {
	return strings.Map(func(r rune) rune {
		if r < ' ' && !strings.ContainsRune("\t\n\r\x1b", r) {
			return '?'
		}
		return r
	}, strings.ToValidUTF8(output, "?"))
}
