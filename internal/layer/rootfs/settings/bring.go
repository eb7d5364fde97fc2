package settings

import (
	"bytes"
	"encoding/pem"
	"errors"
	"io/fs"
	"path"
	"strings"
)

// bring makes the file that a setting names available inside, and returns its path there.
func (f *filter) bring(k kind, key, value string) (string, bool) {
	name := f.onHost(value)
	if !path.IsAbs(name) || name == "/dev/null" { // the tool looks for a relative one in the project
		return f.entryOf(plain, key, value)
	}
	if at, _ := f.Inside(name); at != "" {
		f.refer(Reference{Key: key, Written: value, Path: name, Target: at})
		return at, true
	}
	to := copyName(name)
	err := f.copyOf(k, name, to, maxDepth)
	if errors.Is(err, fs.ErrNotExist) { // it is missing outside too
		return f.entryOf(plain, key, name)
	}
	if err != nil {
		f.warn("%s in %s does not apply inside, where %s is not visible: %v", key, f.origin, name, err)
		return "", false
	}
	f.refer(Reference{Key: key, Written: value, Path: name, Target: to})
	return f.inHome(to), true
}

// inHome prefers ~, because the home of a sandbox without mounts moves when it is forked.
func (f *filter) inHome(name string) string {
	if f.tilde {
		return "~/" + name
	}
	return f.PrivateHome + "/" + name
}

// readNamed reads a file that a setting names.
func (f *filter) readNamed(name string) (Source, error) {
	if at, _ := f.Inside(name); f.hostile && at == "" {
		return Source{}, errors.New("a command could have written that setting")
	}
	return f.read(name)
}

// copyOf copies a file or a directory to a path of the private home.
func (f *filter) copyOf(k kind, name, to string, depth int) error {
	s, err := f.readNamed(name)
	switch {
	case err != nil:
		return err
	case s.Credential && k != certs:
		return errors.New("it lies among credentials")
	case s.Mode.IsDir() && (k != scripts && k != certs || depth == 0):
		return errors.New("it is a directory")
	case s.Mode.IsDir():
		return f.copyDir(k, name, to, s.Names, depth-1)
	}
	file := File{Executable: k == scripts && s.Mode&0o100 != 0}
	switch k {
	case certs:
		if file.Content = certificates(s.Data); file.Content == nil {
			return errNoCertificate
		}
	case scripts:
		file.Content = f.script(name, s)
	default:
		file.Content = f.lines(k, s.Data)
	}
	f.Files[to] = file
	return nil
}

var errNoCertificate = errors.New("it holds no certificate in PEM form")

func (f *filter) copyDir(k kind, name, to string, entries []string, depth int) error {
	for _, entry := range entries {
		if entry == ".git" || strings.HasSuffix(entry, ".sample") {
			continue
		}
		err := f.copyOf(k, name+"/"+entry, to+"/"+entry, depth)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errNoCertificate) {
			return err
		}
	}
	return nil
}

// certificates leaves out all else that a PEM file may hold, such as a private key.
func certificates(data []byte) (out []byte) {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" || block.Type == "TRUSTED CERTIFICATE" {
			out = append(out, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
		}
	}
	return out
}

// lines copies a text less its credentials. A list also loses its comments. Its entries may look
// random, and dropping one from a list of ignored files would let git add them.
func (f *filter) lines(k kind, data []byte) []byte {
	out := []byte{}
	if bytes.Contains(data, []byte("PRIVATE KEY-----")) {
		f.lostCredential = true
		return out
	}
	for line := range strings.Lines(strings.TrimPrefix(string(data), "\ufeff")) {
		clean, ok := f.text(line)
		switch {
		case k == patterns && strings.HasPrefix(line, "#"):
		case ok || k == patterns && !hasKnownToken(clean) && !strings.ContainsAny(strings.TrimSpace(clean), " \t=:"):
			out = append(out, clean...)
		default:
			f.lostCredential = true
		}
	}
	return out
}

// script copies a hook. One with a credential is replaced by one that fails, since a check that
// is skipped would let through what it refuses outside.
func (f *filter) script(name string, s Source) []byte {
	var out []byte
	for line := range strings.Lines(string(s.Data)) {
		_, rest, hosts := cleanURLs(line)
		if isSearch(line) || !strings.Contains(line, "-----") { // it names a kind of key, and holds none
			rest = strings.ReplaceAll(rest, "PRIVATE KEY", "")
		}
		switch code := strings.TrimSpace(line); {
		case !holdsSecret(rest) && !hasURLCredential(line, hosts):
			out = append(out, line...)
		case !strings.HasPrefix(code, "#"):
			f.dropCommand("the hook " + f.short(name))
			if s.Mode&0o100 == 0 {
				return nil
			}
			reason := "sandbox: " + name + " seems to hold a credential, so it is left out; grant its directory read-only to run it"
			return []byte("#!/bin/sh\nprintf '%s\\n' '" + strings.ReplaceAll(reason, "'", `'\''`) + "' >&2\nexit 1\n")
		}
	}
	return out
}

// hasURLCredential overlooks a URL that a script puts together from variables.
func hasURLCredential(line string, hosts []string) bool {
	for _, host := range hosts {
		if host != "" || strings.Contains(line, "@") {
			return true
		}
	}
	return false
}
