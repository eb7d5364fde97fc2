package settings

import (
	"slices"
	"strings"
)

// The name of a secret is no credential until it is given a value. Hooks and aliases that search
// for leaked secrets are full of such names.

var (
	// argument matches a name and what leads to its value: NAME=, "name": or --name.
	argument = pattern(`(?:^|\s)-+([\w.-]+)\s+|([\w.-]+)["']?\s*[=:]\s*`)
	// wildcard matches the start of a regular expression, or of a format, that stands for any value.
	wildcard = pattern(`^\(*(?:\.[*+{?]|\.?(?:$|[\s"'|)])|\\[sSwWd"']|%s|\[(?:\^|\[:|[^\]]*(?:a-[zf]|A-[ZF]|0-9)|\W*\]))`)
	// separator matches what ends a shell command. The bars in a pattern have no space beside them.
	separator = pattern(`[;&\n]|\s\||\|\s`)
)

// assignsSecret reports whether text gives a literal value to a name that suggests a credential.
func assignsSecret(text string) bool {
	search := isSearch(text)
	quotes, counted := map[byte]int{}, 0
	for at := 0; ; {
		match := argument().FindStringSubmatchIndex(text[at:])
		if match == nil {
			return false
		}
		name, isOption := text[at+max(match[2], match[4]):at+max(match[3], match[5])], match[2] >= 0
		lead := text[at+match[0] : at+match[1]]
		at += match[1]
		for ; counted < at; counted++ {
			quotes[text[counted]]++
		}
		value := text[at:]
		switch lower := strings.ToLower(name); {
		case value == "", !namesSecret(name), isOption && value[0] == '-':
		case strings.HasSuffix(strings.TrimSuffix(lower, "s"), "pattern"), strings.HasSuffix(lower, "regex"):
		case search && strings.HasSuffix(lead, name+"= "): // what follows is the file to search
		case isLiteral(value, quotes[value[0]]%2 == 1):
			return true
		}
	}
}

// isLiteral reports whether text starts with a value. inQuotes says that a quote at its start may
// close an earlier one.
func isLiteral(text string, inQuotes bool) bool {
	if text[0] == '"' || text[0] == '\'' {
		if text = text[1:]; !inQuotes {
			return text != "" && !strings.ContainsAny(text[:1], " \t\r\n\"'$`")
		}
	}
	// A hook may keep what it found in a variable such as has_secret.
	if word := text[:strings.IndexAny(text+" ", " \t\r\n;")]; listed("0 1 true false", word) {
		return false
	}
	return !wildcard().MatchString(text) && !strings.ContainsAny(text[:1], "$=:;&<>`")
}

// isSearch reports whether a command looks for text.
func isSearch(command string) bool {
	words := strings.FieldsFunc(command, func(r rune) bool { return notAlnum(r) && r != '-' })
	return slices.ContainsFunc(words, func(word string) bool {
		pickaxe := strings.HasPrefix(word, "-S") || strings.HasPrefix(word, "-G")
		return listed("grep egrep fgrep rg --grep", word) || pickaxe && (slices.Contains(words, "log") || slices.Contains(words, "diff"))
	})
}

// passesSecret reports whether a shell command names a secret, and has a word that may be its
// value: one that follows the name, or one that is piped in.
func passesSecret(script string) bool {
	piped := false
	for _, command := range separator().Split(script, -1) {
		named, search := false, isSearch(command)
		for _, word := range commandWords(command) {
			isValue := word[0] != '$' && !strings.HasPrefix(word, "--") && (word[0] != '-' || len(word) > 2)
			if named && isValue {
				return true
			}
			piped = piped || listed("echo printf", word) && strings.Contains(script, "|") || strings.Contains(command, "<<")
			named = named || !search && slices.ContainsFunc(strings.FieldsFunc(word, notAlnum), func(part string) bool {
				return namesSecret(part) && !listed("pwd header headers key bypass pin", strings.ToLower(part))
			})
		}
		if named && piped {
			return true
		}
	}
	return false
}

// commandWords leaves out the directories of paths, whose names say nothing.
func commandWords(command string) (words []string) {
	for argument := range strings.FieldsSeq(command) {
		if isPath(argument) {
			argument = argument[strings.LastIndexByte(strings.TrimRight(argument, "/"), '/')+1:]
		}
		argument = strings.ReplaceAll(argument, "${", "$")
		words = append(words, strings.FieldsFunc(argument, func(r rune) bool { return r < 128 && notAlnum(r) && !strings.ContainsRune("-_.$", r) })...)
	}
	return words
}
