package settings

import (
	"encoding/json"
	"strconv"
	"strings"
)

// The formats in this file have one entry a line. None has a library that reads it as its
// tool does.

func splitLines(text string) []string {
	return strings.Split(strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n"), "\n")
}

// isText is false for a binary file, and for UTF-16.
func isText(text string) bool { return !strings.Contains(text, "\x00") }

func quoteJSON(value string) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // a string always encodes
	return strings.TrimSpace(out.String())
}

// rewriteGoEnv rewrites the file of `go env -w`.
func rewriteGoEnv(f *filter, text string) (string, bool) {
	var out strings.Builder
	for _, line := range splitLines(text) {
		if key, value, ok := strings.Cut(line, "="); ok && key != "" && isUpper(key[0]) {
			if value, ok = f.entry(key, value); ok {
				out.WriteString(key + "=" + value + "\n")
			}
		}
	}
	return out.String(), isText(text)
}

// rewriteNpmrc rewrites the INI dialect of npm and pnpm.
func rewriteNpmrc(f *filter, text string) (string, bool) {
	var out strings.Builder
	for _, line := range splitLines(text) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "[") && strings.HasSuffix(line, "]") {
			break // npm reads nothing in a section
		}
		key, value, assigns := strings.Cut(line, "=")
		key, value = unquoteINI(key), unquoteINI(value)
		if !assigns && strings.Contains(key, "-") && strings.Trim(key, "abcdefghijklmnopqrstuvwxyz-") == "" {
			value = "true" // any other lone word may be a stray token
		}
		// A stray token in base64 ends with "=".
		if key == "" || strings.Trim(value, "=") == "" || line[0] == '#' || line[0] == ';' {
			continue
		}
		if value, ok := f.npmEntry(key, value); ok {
			out.WriteString(quoteINI(key) + "=" + quoteINI(value) + "\n")
		}
	}
	return out.String(), isText(text)
}

// npmEntry handles the keys that name a scope, as "@scope:registry", or a registry, as
// "//host/path/:_authToken".
func (f *filter) npmEntry(key, value string) (string, bool) {
	i := strings.LastIndexByte(key, ':')
	if i < 0 {
		return f.entry(key, value)
	}
	owner, name := key[:i], key[i+1:]
	if strings.HasPrefix(owner, "//") {
		owner = "https:" + owner
	}
	if !isPlainKey(owner) {
		return f.dropCredential()
	}
	k := f.kindOf(name)
	if strings.Contains(owner, "//") && k != certs {
		k = secret
	}
	value, ok := f.entryOf(k, name, value)
	if !ok && k == secret {
		f.noteHostOf(owner)
	}
	return value, ok
}

func unquoteINI(text string) string {
	text = strings.TrimSpace(text)
	if last := len(text) - 1; last > 0 && text[0] == text[last] && (text[0] == '"' || text[0] == '\'') {
		var value string
		if json.Unmarshal([]byte(text), &value) != nil {
			value = text[1:last]
		}
		return value
	}
	// A comment may start within a password. The value must not be cut there, or the first
	// half would pass for a host.
	var out []byte
	for i := 0; i < len(text); i++ {
		c := text[i]
		if (c == '#' || c == ';') && (i == 0 || text[i-1] == ' ' || text[i-1] == '\t' || !strings.Contains(text[i:], "@")) {
			break
		}
		if c == '\\' && i+1 < len(text) && strings.IndexByte(`\;#`, text[i+1]) >= 0 {
			i++
		}
		out = append(out, text[i])
	}
	return strings.TrimSpace(string(out))
}

func quoteINI(text string) string {
	if strings.ContainsAny(text, "#;\"'\\\r\n") || text != strings.TrimSpace(text) {
		return quoteJSON(text)
	}
	return text
}

// rewriteYarnrc rewrites Yarn 1's lines of `key "value"`.
func rewriteYarnrc(f *filter, text string) (string, bool) {
	var out strings.Builder
	for _, line := range splitLines(text) {
		if line == "" || strings.IndexByte("# \t", line[0]) >= 0 { // no setting that carries over is nested
			continue
		}
		key, rest, ok := cutYarnWord(line)
		value, _, okValue := cutYarnWord(strings.TrimLeft(rest, ": \t"))
		if !ok || !okValue {
			return "", false
		}
		if value, ok = f.npmEntry(strings.TrimSuffix(key, ":"), value); ok && value != "" {
			if !isBoolean(value) && strings.Trim(value, "0123456789") != "" {
				value = quoteJSON(value)
			}
			out.WriteString(quoteJSON(strings.TrimSuffix(key, ":")) + " " + value + "\n")
		}
	}
	return out.String(), isText(text)
}

func cutYarnWord(text string) (word, rest string, ok bool) {
	if !strings.HasPrefix(text, `"`) {
		end := strings.IndexAny(text+" ", " \t")
		return text[:end], text[end:], true
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	err := decoder.Decode(&word)
	return word, text[decoder.InputOffset():], err == nil
}

// rewritePip rewrites the INI dialect of Python's configparser, in which an indented line
// continues a value.
func rewritePip(f *filter, text string) (string, bool) {
	type entry struct {
		section, key string
		lines        []string
	}
	var entries []entry
	section, indent := "", -1 // of the entry that a line may continue
	for _, line := range splitLines(text) {
		content := strings.TrimSpace(line)
		depth := len(line) - len(strings.TrimLeft(line, " \t"))
		switch end := strings.IndexAny(content, "=:"); {
		case content == "" || content[0] == '#' || content[0] == ';':
		case indent >= 0 && depth > indent:
			last := &entries[len(entries)-1]
			last.lines = append(last.lines, content)
		case content[0] == '[' && strings.Contains(content, "]"):
			section, indent = content[1:strings.IndexByte(content, ']')], -1
		case section == "" || end <= 0:
			return "", false
		default:
			entries = append(entries, entry{section, strings.TrimSpace(content[:end]), []string{strings.TrimSpace(content[end+1:])}})
			indent = depth
		}
	}
	var out strings.Builder
	section = ""
	for _, e := range entries {
		for i, line := range e.lines {
			// pip takes a remark after a value for more values, but people write them anyway.
			line, _, _ = strings.Cut(line, " #")
			e.lines[i], _, _ = strings.Cut(line, " ;")
		}
		value, ok := f.entry(e.key, strings.Join(e.lines, "\n"))
		if !ok || !isPlainKey(e.section) {
			continue
		}
		if e.section != section {
			section = e.section
			out.WriteString("[" + section + "]\n")
		}
		out.WriteString(e.key + " = " + strings.ReplaceAll(value, "\n", "\n    ") + "\n")
	}
	return out.String(), isText(text)
}

// rewriteProperties rewrites a file for java.util.Properties.
func rewriteProperties(f *filter, text string) (string, bool) {
	var out, whole strings.Builder
	for _, line := range append(splitLines(text), "") {
		line = strings.TrimLeft(line, " \t\f")
		if whole.Len() == 0 && (line == "" || line[0] == '#' || line[0] == '!') {
			continue
		}
		if backslashes := len(line) - len(strings.TrimRight(line, `\`)); backslashes%2 == 1 {
			whole.WriteString(line[:len(line)-1])
			continue
		}
		key, value, ok := parseProperty(whole.String() + line)
		if !ok {
			return "", false
		}
		whole.Reset()
		if value, ok = f.entryOf(javaProperty(key), key, strings.TrimSpace(value)); ok {
			out.WriteString(escapeProperty(key, " =:#!") + "=" + escapeProperty(value, "") + "\n")
		}
	}
	return out.String(), isText(text)
}

func parseProperty(line string) (key, value string, ok bool) {
	var out []byte
	inKey := true
	for i := 0; i < len(line); i++ {
		c := line[i]
		switch {
		case c == '\\' && strings.HasPrefix(line[i+1:], "u"):
			code, err := strconv.ParseUint(line[i+2:min(i+6, len(line))], 16, 16)
			if err != nil {
				return "", "", false
			}
			out, i = append(out, string(rune(code))...), i+5
		case c == '\\' && i+1 < len(line):
			i++
			if escape := strings.IndexByte("tnrf", line[i]); escape >= 0 {
				out = append(out, "\t\n\r\f"[escape])
			} else {
				out = append(out, line[i])
			}
		case inKey && strings.IndexByte("=: \t\f", c) >= 0:
			rest := strings.TrimLeft(line[i:], " \t\f")
			if rest != "" && (rest[0] == '=' || rest[0] == ':') {
				rest = rest[1:]
			}
			key, out, inKey, i = string(out), nil, false, len(line)-len(rest)-1
		default:
			out = append(out, c)
		}
	}
	if inKey {
		return string(out), "", true
	}
	return key, string(out), true
}

func escapeProperty(text, special string) string {
	var out []byte
	for _, c := range []byte(text) {
		if escape := strings.IndexByte("\n\r\t\f", c); escape >= 0 {
			out = append(out, '\\', "nrtf"[escape])
		} else if c == '\\' || strings.IndexByte(special, c) >= 0 {
			out = append(out, '\\', c)
		} else {
			out = append(out, c)
		}
	}
	return string(out)
}

// javaProperty returns the kind of a property of Gradle, Maven or the JVM. Builds invent their
// own names, very often for passwords.
func javaProperty(key string) kind {
	k, name := guess(key), strings.TrimPrefix(key, "systemProp.")
	switch {
	case strings.HasSuffix(normal(key), "proxyuser"):
		return secret
	case k != unknown:
		return k
	case listed("org.gradle.jvmargs kotlin.daemon.jvmargs argLine", name):
		return flags
	case listed("maven.repo.local org.gradle.projectcachedir java.io.tmpdir user.home", name):
		return location
	case strings.HasPrefix(name, "maven.compiler."), strings.HasPrefix(name, "org.gradle.java."),
		listed("org.gradle.console org.gradle.warning.mode org.gradle.logging.level org.gradle.logging.stacktrace org.gradle.priority "+
			"org.gradle.configuration-cache.problems org.gradle.dependency.verification kotlin.code.style kotlin.compiler.execution.strategy "+
			"file.encoding user.language user.country user.timezone https.protocols project.build.sourceEncoding project.reporting.outputEncoding", name):
		return plain
	}
	return unknown
}
