package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// withoutOption are the keys that no option stands for.
var withoutOption = []string{
	"version",         // describes the file
	"fresh_caches",    // belongs to the sandbox command
	"limits.grace",    // belongs to a Cmd
	"network.publish", // belongs to a Session
	"workspace.merge", // belongs to an Apply
}

// The test changes one key at a time in the sample file, which has every key, and
// compares what the resulting options do.
func TestEveryKeyReachesAnOption(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("API_KEY", "key")
	for name, content := range map[string]string{
		"ca.pem": "-----BEGIN CERTIFICATE-----", "profile.json": `{"defaultAction": "SCMP_ACT_ERRNO", "syscalls": [{"names": ["read"], "action": "SCMP_ACT_ALLOW"}]}`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	load := func() *Policy {
		p, err := Parse([]byte(sample(t)), dir)
		if err != nil {
			t.Fatal(err)
		}
		// As sampled, these would hide the other workspace keys, and ask a registry.
		p.Workspace.None, p.Workspace.InImage, p.Workspace.Copy, p.Image.Ref = false, false, false, dir
		return p
	}
	before, err := effect(t, load())
	if err != nil {
		t.Fatal(err)
	}
	for key := range leaves(load()) {
		p := load()
		if field := leaves(p)[key]; field.Kind() == reflect.Bool {
			field.SetBool(!field.Bool())
		} else {
			field.SetZero()
		}
		after, err := effect(t, p)
		reaches := err != nil || after != before
		if want := !slices.Contains(withoutOption, key); reaches != want {
			t.Errorf("%s reaches an option: %v, want %v; a key needs a value in testdata/every-key.toml, and a line in Policy.Options", key, reaches, want)
		}
	}
}

// leaves returns the field behind each key of p. In a list of tables, that is the
// field of the first table.
func leaves(p *Policy) map[string]reflect.Value {
	fields := map[string]reflect.Value{}
	var walk func(key string, v reflect.Value)
	walk = func(key string, v reflect.Value) {
		switch {
		case v.Kind() == reflect.Struct:
			for f, value := range v.Fields() {
				if word := f.Tag.Get("toml"); word != "" {
					walk(strings.TrimPrefix(key+"."+word, "."), value)
				}
			}
		case v.Kind() == reflect.Slice && v.Len() > 0 && v.Index(0).Kind() == reflect.Struct:
			walk(key, v.Index(0))
		default:
			fields[key] = v
		}
	}
	walk("", reflect.ValueOf(p).Elem())
	return fields
}

// effect describes the settings that p's options make, for the sandbox and for
// the opening of its image.
func effect(t *testing.T, p *Policy) (string, error) {
	opts, err := p.Options(t.Context())
	if err != nil {
		return "", err
	}
	ofSandbox, err := apply(opts)
	if err != nil {
		return "", err
	}
	ofImage, err := apply(p.Image.options())
	return ofSandbox + ofImage, err
}

// apply calls options on a zero value of their package's private settings.
func apply[S any, O ~func(*S) error](opts []O) (string, error) {
	settings := new(S)
	for _, opt := range opts {
		if err := opt(settings); err != nil {
			return "", err
		}
	}
	return describe(reflect.ValueOf(settings)), nil
}

// describe prints a value without the addresses that fmt gives pointers and functions.
func describe(v reflect.Value) string {
	var parts []string
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return "&" + describe(v.Elem())
	case reflect.Func:
		return fmt.Sprint(v.IsNil())
	case reflect.Struct:
		for _, field := range v.Fields() {
			parts = append(parts, describe(field))
		}
	case reflect.Slice:
		for i := range v.Len() {
			parts = append(parts, describe(v.Index(i)))
		}
	default:
		return fmt.Sprint(v)
	}
	return fmt.Sprint(parts)
}
