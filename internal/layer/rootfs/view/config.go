package view

import (
	"iter"
	"strings"
)

// entry is one "key = value" of a file in git's configuration format.
type entry struct {
	section, key string // in lower case, without any subsection
	value        string
}

// entries parses the "key = value" lines of a git configuration file. It does not follow
// includes, and set-up never runs git itself, because both would act on untrusted
// content.
func entries(data []byte) iter.Seq[entry] {
	return func(yield func(entry) bool) {
		var section string
		for line := range strings.Lines(string(data)) {
			line = strings.TrimSpace(line)
			if name, ok := strings.CutPrefix(line, "["); ok {
				section = strings.ToLower(name[:max(0, strings.IndexAny(name, " \t.]"))])
				continue
			}
			key, value, ok := strings.Cut(line, "=")
			if ok && !yield(entry{section, strings.ToLower(strings.TrimSpace(key)), unquote(value)}) {
				return
			}
		}
	}
}

// unquote drops a value's quotes, escapes and comment.
func unquote(raw string) string {
	var value []byte
	quoted, kept := false, 0
	for i := 0; i < len(raw); i++ {
		switch c := raw[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\' && i+1 < len(raw):
			i++
			c = raw[i]
			switch c {
			case 'n':
				c = '\n'
			case 't':
				c = '\t'
			}
			value = append(value, c)
			kept = len(value)
		case quoted:
			value = append(value, c)
			kept = len(value)
		case c == '#' || c == ';':
			return string(value[:kept])
		case c != ' ' && c != '\t':
			value = append(value, c)
			kept = len(value)
		case len(value) > 0:
			value = append(value, c)
		}
	}
	return string(value[:kept])
}

func quote(value string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(value) + `"`
}

// scrub removes credentials from a file of "key = value" lines: the user part of URLs,
// and whole entries whose key suggests a secret.
func scrub(data []byte) (clean []byte, changed bool) {
	continued := false
	for line := range strings.Lines(string(data)) {
		// Git lets an entry share a line with its section's header.
		header, rest := "", line
		if end := strings.IndexByte(line, ']'); strings.HasPrefix(strings.TrimSpace(line), "[") && end >= 0 {
			header, rest = line[:end+1], line[end+1:]
		}
		key, value, isEntry := strings.Cut(rest, "=")
		if continued || isEntry && isSecret(strings.ToLower(key), strings.ToLower(value)) {
			if header != "" && !continued {
				clean = append(clean, stripUsers(header)+"\n"...)
			}
			continued = strings.HasSuffix(strings.TrimRight(line, "\r\n"), `\`)
			continue
		}
		clean = append(clean, stripUsers(line)...)
	}
	return clean, string(clean) != string(data)
}

func isSecret(key, value string) bool {
	for _, word := range []string{"extraheader", "token", "pass", "secret", "apikey", "api-key", "api_key"} {
		if strings.Contains(key, word) {
			return true
		}
	}
	return strings.Contains(value, "password=") // as in an inline credential helper
}

// stripUsers removes the "user:password@" part of each URL in line.
func stripUsers(line string) string {
	var out strings.Builder
	for {
		before, after, ok := strings.Cut(line, "://")
		out.WriteString(before)
		if !ok {
			return out.String()
		}
		out.WriteString("://")
		authority := after
		if end := strings.IndexAny(after, "/ \t\"\n"); end >= 0 {
			authority = after[:end]
		}
		// In ssh://git@host the user is only an account name, and stays. With other
		// schemes, even a user without a password may be a token.
		at := strings.LastIndexByte(authority, '@')
		if at >= 0 && (!strings.HasSuffix(before, "ssh") || strings.Contains(authority[:at], ":")) {
			after = after[at+1:]
		}
		line = after
	}
}
