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
	// Without /proc, the executable's location is unknown.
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
		// A dangling symlink or an unreadable directory is an error, because the
		// profile that was meant may be stricter than the next one in the search.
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

// decode reads and checks a profile. It is stricter than moby's LoadProfile, which
// ignores a misspelt key, and takes a profile without keys to mean "do not filter".
func decode(data []byte) (*moby.Seccomp, error) {
	var s moby.Seccomp
	dec := strictDecoder(data)
	if err := dec.Decode(&s); err != nil {
		return nil, jsonError(data, err)
	}
	_, err := dec.Token()
	if !errors.Is(err, io.EOF) {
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

func strictDecoder(data []byte) *json.Decoder {
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.DisallowUnknownFields()
	return dec
}

// jsonError describes the decoder's error for the author of the profile, with a
// line number where there is one.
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
	if key, ok := unknownKey(data); ok {
		return fmt.Errorf("line %d: unknown key %q", lineAt(data, key.offset), key.name)
	}
	return err
}

// unknownKey finds the first key that a profile may not have. encoding/json has no
// error type for that, so each key is decoded by itself, with the value null: an
// unknown key is one that the strict decoder refuses and the ordinary one accepts.
func unknownKey(data []byte) (jsonKey, bool) {
	if !json.Valid(data) {
		return jsonKey{}, false
	}
	for key := range jsonKeys(data) {
		alone := key.alone()
		if err := strictDecoder(alone).Decode(new(moby.Seccomp)); err != nil {
			return key, json.Unmarshal(alone, new(moby.Seccomp)) == nil
		}
	}
	return jsonKey{}, false
}

// repeatedKey rejects valid JSON that gives a key twice in one object, where a second
// "syscalls" would silently replace the first. Like the decoder, it ignores case.
func repeatedKey(data []byte) error {
	type objectKey struct {
		object int64
		name   string
	}
	seen := map[objectKey]bool{}
	for key := range jsonKeys(data) {
		id := objectKey{key.within[len(key.within)-1].offset, strings.ToLower(key.name)}
		if seen[id] {
			return fmt.Errorf("line %d: key %q is given twice", lineAt(data, key.offset), key.name)
		}
		seen[id] = true
	}
	return nil
}

func lineAt(data []byte, offset int64) int {
	return 1 + bytes.Count(data[:min(offset, int64(len(data)))], []byte("\n"))
}
