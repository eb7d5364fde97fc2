package settings

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

func isDigit(c byte) bool { return '0' <= c && c <= '9' }
func isUpper(c byte) bool { return 'A' <= c && c <= 'Z' }
func isLower(c byte) bool { return 'a' <= c && c <= 'z' }
func isAlnum(c byte) bool { return isDigit(c) || isUpper(c) || isLower(c) }

func notAlnum(r rune) bool { return r > 127 || !isAlnum(byte(r)) }

func containsAny(text, list string) bool {
	for word := range strings.FieldsSeq(list) {
		if strings.Contains(text, word) {
			return true
		}
	}
	return false
}

// namesSecret reports whether a name suggests a credential. It is only a second line of
// defence, behind the lists of known keys.
func namesSecret(name string) bool {
	name = strings.ToLower(name)
	whole := strings.ReplaceAll(strings.ReplaceAll(normal(name), "authoriz", "auth"), "author", "")
	if containsAny(whole, "token passw passphrase secret auth credential cookie header apikey accesskey privatekey bearer username webhook") {
		return true
	}
	return strings.HasSuffix(whole, "pass") || strings.HasSuffix(whole, "key") ||
		slices.ContainsFunc(strings.FieldsFunc(name, notAlnum), func(word string) bool {
			return listed("pw pwd pass pin otp pat jwt creds login dsn", word)
		})
}

// pattern compiles a regular expression at first use, to keep that out of a program's start.
func pattern(expr string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expr) })
}

var (
	// account matches "user:password@host" outside a URL.
	account = pattern(`[\w.-]:[^\s@]+@[A-Za-z0-9]`)
	// login matches the usual ways to pass a credential without naming it.
	login = pattern(`(?i)\b(?:bearer\s+["']?[\w+/~-]|sshpass\b)|\s(?:-u|--user)[\s=]*["']?[^\s:$]+:[^\s$]`)
	// assignment matches a shell variable in capitals that is given a literal value.
	assignment = pattern(`\b([A-Z][A-Z0-9_]+)=["']?[A-Za-z0-9]`)
)

// holdsSecret reports whether text without URLs seems to hold a credential.
func holdsSecret(text string) bool {
	if hasKnownToken(text) {
		return true
	}
	for word := range strings.FieldsSeq(text) {
		// The names of directories are often hashes, as in /nix/store.
		if !isPath(word) && slices.ContainsFunc(strings.FieldsFunc(word, notAlnum), looksRandom) {
			return true
		}
	}
	if strings.Contains(text, "@") && account().MatchString(text) {
		return true
	}
	if !strings.ContainsAny(text, "=: \t\n") {
		return false
	}
	if containsAny(strings.ToLower(text), "bearer sshpass -u") && login().MatchString(text) {
		return true
	}
	return slices.ContainsFunc(strings.FieldsFunc(text, notAlnum), namesSecret) && assignsSecret(text)
}

// isPath reports whether a word is a local path, perhaps as an option's value.
func isPath(word string) bool {
	before, _, found := strings.Cut(word, "/")
	before = strings.Trim(before, `!"'`)
	option := strings.HasPrefix(before, "-") && (len(before) == 2 || strings.HasSuffix(before, "=") && len(before) < 16)
	return found && (before == "" || before == "~" || before == "${HOME}" || option)
}

// commandHoldsSecret is stricter than holdsSecret, because a shell command can pass a
// credential in any way at all.
func commandHoldsSecret(text string) bool {
	parts := strings.FieldsFunc(strings.Join(commandWords(text), " "), notAlnum)
	if slices.ContainsFunc(parts, func(word string) bool { return listed("curl wget mysql", word) }) ||
		slices.ContainsFunc(parts, namesSecret) && passesSecret(text) {
		return true
	}
	return strings.Contains(text, "=") && slices.ContainsFunc(assignment().FindAllStringSubmatch(text, -1), func(match []string) bool {
		name := match[1]
		return !strings.HasPrefix(name, "GIT_") && !strings.HasPrefix(name, "LC_") && !listed("LANG LESS PAGER EDITOR VISUAL TZ TERM", name)
	})
}

// tokenPrefixes start the tokens of GitHub, GitLab, npm, PyPI, RubyGems, Slack, AWS, Google,
// Artifactory, Hugging Face and others, and any JSON web token.
const tokenPrefixes = "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- gldt- glptt- pypi-Ag rubygems_ xoxb- xoxp- xoxa- xapp- " +
	"AKIA ASIA AIza ya29. AKCp cmVmdGtu NpmToken. sk-ant- sk-proj- sk_live_ dckr_pat_ eyJ"

func hasKnownToken(text string) bool {
	if strings.Contains(text, "PRIVATE KEY") {
		return true
	}
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return notAlnum(r) && !strings.ContainsRune("_-.", r) }) {
		if len(word) < 12 {
			continue
		}
		for prefix := range strings.FieldsSeq(tokenPrefixes) {
			if i := strings.Index(word, prefix); i >= 0 && (i == 0 || !isAlnum(word[i-1])) && len(word)-i >= len(prefix)+6 {
				return true
			}
		}
		// These also start ordinary names, such as npm_config_cache.
		for _, prefix := range []string{"npm_", "hf_"} {
			if rest, ok := strings.CutPrefix(word, prefix); ok && len(rest) >= 16 && !strings.ContainsFunc(rest, notAlnum) {
				return true
			}
		}
	}
	return false
}

// looksRandom reports whether letters and digits alternate more than they do in names.
func looksRandom(word string) bool {
	const emptyTree = "4b825dc642cb6eb9a060e54bf8d69288fbee4904" // which git's sample hook and many aliases name
	if len(word) < 16 || word == emptyTree {
		return false
	}
	digits, capitals := 0, 0
	for i := 1; i < len(word); i++ {
		if isDigit(word[i]) != isDigit(word[i-1]) {
			digits++
		} else if isUpper(word[i]) && isLower(word[i-1]) {
			capitals++
		}
	}
	return digits >= 4 || digits >= 2 && len(word) >= 32 || 4*(digits+capitals) >= len(word)
}
