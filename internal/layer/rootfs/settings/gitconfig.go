package settings

import "strings"

// gitEntry is one setting of a git configuration. See "Syntax" in git-config(1).
type gitEntry struct {
	section, key string // in lower case
	subsection   string
	value        string
	bare         bool // it has no "=", which means true
}

func (e gitEntry) name() string { return e.section + "." + e.key }

// parseGit reports false for a file that git would refuse.
func parseGit(text string) (entries []gitEntry, ok bool) {
	text = strings.ReplaceAll(text, "\r\n", "\n")
	var e gitEntry
	for {
		text = strings.TrimLeft(text, " \t\r\n")
		switch {
		case text == "":
			return entries, true
		case text[0] == '#' || text[0] == ';':
			_, text, _ = strings.Cut(text, "\n")
			continue
		case text[0] == '[':
			e.section, e.subsection, text, ok = parseGitHeader(text[1:])
		default:
			e.key, text = cutGitName(text, "-")
			text = strings.TrimLeft(text, " \t")
			e.value, e.bare = "true", text == "" || text[0] == '\n'
			ok = e.bare
			if after, assigns := strings.CutPrefix(text, "="); assigns {
				e.value, text, ok = parseGitValue(after)
			}
			ok = ok && e.key != "" && isLower(e.key[0])
			if e.section != "" {
				entries = append(entries, e)
			}
		}
		if !ok {
			return nil, false
		}
	}
}

func cutGitName(text, punctuation string) (name, rest string) {
	end := 0
	for end < len(text) && (isAlnum(text[end]) || strings.IndexByte(punctuation, text[end]) >= 0) {
		end++
	}
	return strings.ToLower(text[:end]), text[end:]
}

func parseGitHeader(text string) (section, subsection, rest string, ok bool) {
	section, text = cutGitName(text, "-.")
	section, subsection, dotted := strings.Cut(section, ".")
	if rest, ok := strings.CutPrefix(text, "]"); ok {
		return section, subsection, rest, section != ""
	}
	text, ok = strings.CutPrefix(strings.TrimLeft(text, " \t"), `"`)
	var name []byte
	if dotted {
		name = []byte(subsection + ".")
	}
	for i := 0; ok && i < len(text) && text[i] != '\n'; i++ {
		if text[i] == '"' {
			rest, ok = strings.CutPrefix(text[i+1:], "]")
			return section, string(name), rest, ok && section != ""
		}
		if text[i] == '\\' && i+1 < len(text) && text[i+1] != '\n' {
			i++
		}
		name = append(name, text[i])
	}
	return "", "", "", false
}

func parseGitValue(text string) (value, rest string, ok bool) {
	var out []byte
	quoted, kept, i := false, 0, 0
	for ; i < len(text) && text[i] != '\n'; i++ {
		switch c := text[i]; {
		case c == '"':
			quoted, kept = !quoted, len(out)
		case c == '\\':
			if i++; i == len(text) || text[i] == '\n' {
				kept = len(out)
				continue
			}
			escape := strings.IndexByte(`ntb\"`, text[i])
			if escape < 0 {
				return "", "", false
			}
			out = append(out, "\n\t\b\\\""[escape])
			kept = len(out)
		case !quoted && (c == '#' || c == ';'):
			_, rest, _ = strings.Cut(text[i:], "\n")
			return string(out[:kept]), rest, true
		case quoted || c != ' ' && c != '\t' && c != '\r':
			out = append(out, c)
			kept = len(out)
		case len(out) > 0:
			out = append(out, c)
		}
	}
	return string(out[:kept]), text[min(i, len(text)):], !quoted
}

func writeGit(entries []gitEntry) string {
	var out strings.Builder
	for i, e := range entries {
		if i == 0 || e.section != entries[i-1].section || e.subsection != entries[i-1].subsection {
			out.WriteString("[" + e.section)
			if e.subsection != "" {
				out.WriteString(" " + quoteGit(e.subsection))
			}
			out.WriteString("]\n")
		}
		out.WriteString("\t" + e.key)
		if !e.bare {
			out.WriteString(" = " + quoteGit(e.value))
		}
		out.WriteString("\n")
	}
	return out.String()
}

func quoteGit(value string) string {
	value = strings.ReplaceAll(strings.ReplaceAll(value, `\`, `\\`), `"`, `\"`)
	return `"` + strings.ReplaceAll(value, "\n", `\n`) + `"`
}
