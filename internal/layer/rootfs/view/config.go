package view

import "strings"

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
