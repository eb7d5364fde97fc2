package seccomp

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	moby "github.com/moby/profiles/seccomp"

	"github.com/sandbox/sandbox/internal/spec"
)

const (
	// MaxProfileSize bounds a profile's text. Docker's default is 16 KiB.
	MaxProfileSize = 1 << 20
	// EnvVar names a profile's file, for FromEnv.
	EnvVar = "SANDBOX_SECCOMP_PROFILE"

	fileName  = "seccomp-default.json"
	systemDir = "/etc/sandbox"
)

// Parse reads a profile in Docker's JSON format.
func Parse(data []byte) (spec.Profile, error) {
	p, err := parse(data)
	if err != nil {
		return spec.Profile{}, fmt.Errorf("profile: %w", err)
	}
	return p, nil
}

// Load reads a file in Docker's JSON format.
func Load(path string) (spec.Profile, error) {
	f, err := os.Open(path)
	if err != nil {
		return spec.Profile{}, fmt.Errorf("profile: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxProfileSize+1))
	if err != nil {
		return spec.Profile{}, fmt.Errorf("profile: %w", err)
	}
	p, err := parse(data)
	if err != nil {
		return spec.Profile{}, fmt.Errorf("profile %s: %w", path, err)
	}
	return p, nil
}

// FromEnv returns the profile that EnvVar names, or else seccomp-default.json
// beside the executable, or else the one in /etc/sandbox, or else the default.
// The source is the file's path, or "" for the default.
func FromEnv() (p spec.Profile, source string, err error) {
	dirs := []string{systemDir}
	// Without /proc there is no telling where the executable is.
	if exe, err := os.Executable(); err == nil {
		dirs = []string{filepath.Dir(exe), systemDir}
	}
	return search(dirs)
}

func search(dirs []string) (spec.Profile, string, error) {
	if path, set := os.LookupEnv(EnvVar); set {
		if path == "" {
			return spec.Profile{}, "", fmt.Errorf("%s is set but empty: name a profile's file, or unset it", EnvVar)
		}
		p, err := Load(path)
		if err != nil {
			return spec.Profile{}, "", fmt.Errorf("%s: %w", EnvVar, err)
		}
		return p, path, nil
	}
	for _, dir := range dirs {
		path := filepath.Join(dir, fileName)
		// A dangling link or an unreadable folder is an error: the profile
		// that was meant may be stricter than the next one.
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		p, err := Load(path)
		return p, path, err
	}
	return spec.Profile{}, "", nil
}

func parse(data []byte) (spec.Profile, error) {
	if len(data) > MaxProfileSize {
		return spec.Profile{}, fmt.Errorf("larger than %d MiB", MaxProfileSize>>20)
	}
	custom, err := decode(bytes.TrimPrefix(data, []byte("\ufeff")))
	if err != nil {
		return spec.Profile{}, err
	}
	checked, err := json.Marshal(custom)
	return spec.NewProfile(spec.ProfileData{Custom: checked}), err
}

// decode is stricter than moby's LoadProfile, which takes a misspelt key for
// no key, and a profile with no keys for "do not filter".
func decode(data []byte) (*moby.Seccomp, error) {
	var s moby.Seccomp
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.DisallowUnknownFields()
	if err := dec.Decode(&s); err != nil {
		return nil, jsonError(data, err)
	}
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("line %d: text after the end of the profile", lineAt(data, dec.InputOffset()))
	}
	if err := repeatedKey(data); err != nil {
		return nil, err
	}
	if err := check(&s); err != nil {
		return nil, err
	}
	return &s, nil
}

func jsonError(data []byte, err error) error {
	if errors.Is(err, io.EOF) {
		return errors.New("it is empty")
	}
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d: %w", lineAt(data, e.Offset), err)
	}
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if e.Field == "" {
			return fmt.Errorf("want a JSON object, not a JSON %s", e.Value)
		}
		key := e.Field[strings.LastIndexByte(e.Field, '.')+1:]
		return fmt.Errorf("line %d: %q cannot be a JSON %s", lineAt(data, e.Offset), key, e.Value)
	}
	if key, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		if at := bytes.Index(data, []byte(key)); at >= 0 {
			return fmt.Errorf("line %d: unknown key %s", lineAt(data, int64(at)), key)
		}
		return fmt.Errorf("unknown key %s", key)
	}
	return err
}

// repeatedKey rejects valid JSON that gives a key twice, where a second
// "syscalls" would silently replace the first.
func repeatedKey(data []byte) error {
	type level struct {
		keys    map[string]bool // nil in an array
		inValue bool
	}
	stack := []level{{}}
	dec := json.NewDecoder(bytes.NewReader(data))
	for {
		token, err := dec.Token()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		top := &stack[len(stack)-1]
		if key, ok := token.(string); ok && top.keys != nil && !top.inValue {
			if top.keys[strings.ToLower(key)] {
				return fmt.Errorf("line %d: key %q is given twice", lineAt(data, dec.InputOffset()), key)
			}
			top.keys[strings.ToLower(key)], top.inValue = true, true
			continue
		}
		top.inValue = false
		switch token {
		case json.Delim('{'):
			stack = append(stack, level{keys: map[string]bool{}})
		case json.Delim('['):
			stack = append(stack, level{})
		case json.Delim('}'), json.Delim(']'):
			stack = stack[:len(stack)-1]
		}
	}
}

func lineAt(data []byte, offset int64) int {
	return 1 + bytes.Count(data[:min(offset, int64(len(data)))], []byte("\n"))
}
