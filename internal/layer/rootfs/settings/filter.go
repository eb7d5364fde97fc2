package settings

import (
	"path"
	"slices"
	"strings"
)

// kind says what a key's value is.
type kind uint8

const (
	unknown   kind = iota
	plain          // free text
	public         // text that may look like a token, such as a public key
	command        // a shell command
	flags          // a program's arguments
	location       // a directory that the tool writes to
	installed      // one that it also reads what is installed from
	proxy          // how to reach the network
	certs          // the path of certificates to trust
	pemText        // such certificates themselves
	patterns       // the path of a list, one entry a line
	template       // the path of any other text
	scripts        // the path of a directory of hooks
	secret
)

// tool describes one program's settings.
type tool struct {
	name   string
	format format
	// empty is a file without settings, if that is not an empty file.
	empty string
	// keys lists the known keys of each kind, as normal spells them, with a space between
	// two. A key whose value is always a boolean or a number needs no mention.
	keys map[kind]string
	// expands says that the tool replaces ${NAME} with a variable's value.
	expands bool
	// tilde says that it takes ~ for the home directory.
	tilde bool
}

// normal spells a key the same whether it came from a file or a variable.
func normal(key string) string {
	return strings.Map(func(r rune) rune {
		if r > 127 || !isAlnum(byte(r)) {
			return -1
		}
		return r
	}, strings.ToLower(key))
}

func listed(list, word string) bool {
	for at := 0; word != ""; at++ {
		i := strings.Index(list[at:], word)
		if i < 0 {
			break
		}
		at += i
		if end := at + len(word); (at == 0 || list[at-1] == ' ') && (end == len(list) || list[end] == ' ') {
			return !strings.Contains(word, " ")
		}
	}
	return false
}

func (t *tool) kindOf(key string) kind {
	name := normal(key)
	for k, list := range t.keys {
		if listed(list, name) {
			return k
		}
	}
	return guess(key)
}

// guess returns the kind of a key that no tool lists.
func guess(key string) kind {
	name := normal(key)
	switch {
	case namesSecret(key):
		return secret
	case strings.HasSuffix(name, "proxy"), containsAny(name, "proxyhost proxyport proxyserver proxyssl"):
		return proxy
	}
	return unknown
}

// filter decides on the entries of one file, or of the environment.
type filter struct {
	*carrier
	*tool
	// origin is the file's path, and source is that with symlinks resolved.
	origin, source string
	// hostile says that a command could have written the entries. They then get nothing of
	// the host's that commands cannot see anyway.
	hostile bool

	lostCredential bool
	others         []string // the keys that were left out and can be named
}

// entry returns the value that a key has inside, or false if it has none.
func (f *filter) entry(key, value string) (string, bool) {
	return f.entryOf(f.kindOf(key), key, value)
}

func (f *filter) entryOf(k kind, key, value string) (string, bool) {
	if !isPlainKey(key) {
		return f.dropCredential()
	}
	switch {
	case k == proxy && !f.HostNetwork, (k == certs || k == pemText) && f.OwnTrust && !isBoolean(value):
		return f.dropOther(key)
	case isBoolean(value), f.expands && f.isGiven(value):
		return value, true
	case k == secret:
		return f.dropCredential()
	case k == pemText:
		value = string(certificates([]byte(strings.ReplaceAll(value, `\n`, "\n"))))
		return value, value != ""
	case k == location, k == installed:
		return f.location(k, key, value)
	case k == certs, k == patterns, k == template, k == scripts:
		return f.bring(k, key, value)
	case k == public && !strings.Contains(value, "://") && !hasKnownToken(value):
		return value, true
	case k == command && commandHoldsSecret(value):
		return f.dropCommand(key)
	case k == flags:
		value = f.dropSecretFlags(value)
	case k == proxy && !strings.Contains(value, "://"):
		value = value[strings.LastIndexByte(value, '@')+1:]
	}
	if f.expands {
		value = f.expand(value)
	}
	if k == unknown && !f.isInert(key, value) {
		return f.dropOther(key)
	}
	clean, ok := f.text(value)
	switch {
	case k == command && (!ok || clean != value):
		return f.dropCommand(key)
	case !ok:
		return f.dropCredential()
	}
	f.noteLocalPorts(clean)
	return clean, true
}

// text returns text with its URLs cleaned, or false if the rest holds a credential.
func (f *filter) text(text string) (string, bool) {
	clean, rest, hosts := cleanURLs(text)
	for _, host := range hosts {
		f.noteHost(host)
	}
	return clean, !holdsSecret(rest)
}

// heading cleans a name that the user chose, such as that of a section.
func (f *filter) heading(name string) (string, bool) {
	if clean, ok := f.text(name); ok {
		f.noteLocalPorts(clean)
		return clean, true
	}
	return f.dropCredential()
}

// isPlainKey reports whether a key is free of credentials, as it may be a URL or a stray token.
func isPlainKey(key string) bool {
	clean, rest, _ := cleanURLs(key)
	return clean == key && !holdsSecret(rest)
}

// isInert reports whether a value has no room for a secret once its URLs are cleaned.
func (f *filter) isInert(key, value string) bool {
	if number := strings.TrimRight(value, "kmgsKMG"); number != "" && len(value) <= len(number)+1 && strings.Trim(number, "0123456789.") == "" {
		// A long number may be a password, unless the key says what it measures.
		return len(number) <= 5 || len(number) <= 12 && containsAny(normal(key), "time size limit buffer max min age memory threshold version")
	}
	if path.IsAbs(value) {
		at, _ := f.Inside(value)
		return at != ""
	}
	scheme, _, _ := strings.Cut(value, "://")
	_, rest, _ := cleanURLs(value)
	return listed("http https sparse+http sparse+https git+https ssh git file s3 gs", scheme) && strings.TrimSpace(rest) == ""
}

// isGiven reports whether a value is only a reference to a variable that the policy sets. That
// is how a token reaches a tool on purpose, or an egress secret's placeholder does.
func (f *filter) isGiven(value string) bool {
	return slices.ContainsFunc(f.Given, func(name string) bool { return value == "${"+name+"}" })
}

// expand replaces the references to variables that commands lack, since some tools refuse a
// file that has one. Only a variable that starts the value is looked up: in the middle of a
// URL, one usually stands for a token.
func (f *filter) expand(value string) string {
	var out strings.Builder
	for {
		before, after, found := strings.Cut(value, "${")
		reference, rest, closed := strings.Cut(after, "}")
		if !found || !closed {
			return out.String() + value
		}
		out.WriteString(before)
		name, fallback, _ := strings.Cut(strings.TrimSuffix(reference, "?"), "-")
		name = strings.TrimSuffix(name, ":")
		known := f.getenv(name)
		if known == "" {
			known = fallback
		}
		switch {
		case name == "HOME" || slices.Contains(f.Given, name):
			out.WriteString("${" + name + "}")
		case out.Len() == 0 && !f.hostile && !namesSecret(name) && f.isInert(name, known):
			out.WriteString(known)
		default:
			out.WriteString(removed)
			f.lostCredential = true
		}
		value = rest
	}
}

// dropSecretFlags removes the arguments of the form name=value that must not carry over, so
// that the others can. Java's system properties are a common place for both proxies and passwords.
func (f *filter) dropSecretFlags(value string) string {
	if strings.ContainsAny(value, `"'\`) {
		return value // its words cannot be told apart, so it stays or goes as a whole
	}
	words := strings.Fields(value)
	kept := slices.DeleteFunc(slices.Clone(words), func(word string) bool {
		name, argument, assigns := strings.Cut(word, "=")
		if property, ok := strings.CutPrefix(name, "-D"); ok && assigns {
			clean, ok := f.entryOf(javaProperty(property), property, argument)
			return !ok || clean != argument
		}
		if _, ok := f.text(word); ok || !assigns {
			return false
		}
		f.lostCredential = true
		return true
	})
	if len(kept) == len(words) {
		return value
	}
	return strings.Join(kept, " ")
}

// location keeps a cache only if commands can write to it. Otherwise the tool does better with its
// default, in the private home. An installation need only be visible, since the default would
// list other packages.
func (f *filter) location(k kind, key, value string) (string, bool) {
	at, writable := f.Inside(f.onHost(value))
	switch {
	case writable, k == installed && at != "":
		f.refer(Reference{Key: key, Written: value, Path: f.onHost(value), Target: at, Optional: true})
		return at, true
	case path.IsAbs(value) || strings.Contains(strings.TrimPrefix(value, "${HOME}"), "${"):
		return f.dropOther(key)
	}
	return f.entryOf(plain, key, value)
}

func isBoolean(value string) bool {
	return listed("true false yes no on off", strings.ToLower(value))
}
