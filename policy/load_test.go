package policy

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

func sample(t testing.TB) string {
	t.Helper()
	data, err := os.ReadFile("testdata/every-key.toml")
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func mustParse(t *testing.T, file string) *Policy {
	t.Helper()
	p, err := Parse([]byte(file), "/project/ci")
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	file := sample(t)
	crlf := strings.ReplaceAll(file, "\n", "\r\n")
	wide := func(order binary.AppendByteOrder) string {
		var data []byte
		for _, unit := range utf16.Encode([]rune("\ufeff" + crlf)) {
			data = order.AppendUint16(data, unit)
		}
		return string(data)
	}
	variants := map[string]string{
		"BOM": "\ufeff" + file, "CRLF": crlf, "UTF-16LE": wide(binary.LittleEndian), "UTF-16BE": wide(binary.BigEndian),
		"no last newline": strings.TrimSpace(file), "single quotes": strings.ReplaceAll(file, `"`, "'"),
		"indented": strings.ReplaceAll(file, "\n", " \n\t"),
	}
	for _, size := range []string{`"512MiB"`, `"512MB"`, `"512m"`, `"512Mi"`, `"512 MiB"`, `"0.5G"`, `"536870912"`, `536_870_912`} {
		variants[size] = strings.Replace(file, `"512M"`, size, 1)
	}
	want := mustParse(t, file)
	if want.Limits.Memory != 512<<20 || want.Limits.Grace != Duration(1500*time.Millisecond) {
		t.Errorf("limits %+v", want.Limits)
	}
	for name, variant := range variants {
		if got, err := Parse([]byte(variant), "/project/ci"); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestPathsStartAtTheFile(t *testing.T) {
	dir, home := t.TempDir(), t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	path := filepath.Join(dir, "policy.toml")
	if err := os.WriteFile(path, []byte(strings.Replace(sample(t), "in_image = true", "", 1)), 0o644); err != nil {
		t.Fatal(err)
	}
	p, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	in := func(name string) string { return filepath.Join(dir, name) }
	for _, c := range [][2]string{
		{p.Workspace.Path, in("..")}, {p.Workspace.At, "/app"}, {p.StateDir, in("state")},
		{p.Files.ReadOnly[0], filepath.Join(home, "data")}, {p.Files.ReadWrite[0], in("out")}, {p.Files.Hidden[0], in("../secrets")},
		{p.Network.UpstreamCA[0], in("ca.pem")}, {p.Image.Ref, "debian:13"}, {p.Image.Store, in("images")},
		{p.Seccomp.Profile, in("profile.json")}, {p.Landlock.ReadWrite[0], in("scratch")}, {p.VM.Bundle, in("vm")},
		{p.VM.Firecracker, in("bin/firecracker")}, {p.VM.Jailer, "jailer"}, {p.VM.CacheDir, filepath.Join(home, "snapshots")},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
	for ref, want := range map[string]string{"./root": in("root"), "a.tar.gz": in("a.tar.gz"), "a.tar:b": in("a.tar:b"), "r.test/a": "r.test/a"} {
		if p, err := Parse([]byte("version = 1\nimage.ref = '"+ref+"'"), dir); err != nil || p.Image.Ref != want {
			t.Errorf("%s: got %+v, %v", ref, p, err)
		}
	}
}

var badFiles = map[string]string{
	"":                                      "no version",
	"[limits]\npids = 1":                    "no version",
	"version = 0":                           "line 1: version 0 does not exist",
	"new = 1\nversion = 2":                  "line 2: version 2 is newer",
	`version = "1"`:                         "line 1: version: want a whole number",
	`{"version": 1}`:                        "line 1: not valid toml",
	"version: 1":                            "line 1: not valid toml",
	"V[limits]\nmemroy = '1G'":              `line 3: unknown key "limits.memroy"; the keys here are memory, cpus`,
	"V[limits]\nMemory = '1G'":              `line 3: unknown key "limits.Memory"; write memory`,
	"V[files]\nread-only = []":              "write read_only",
	"V'limits.pids' = 1":                    "line 2: unknown key",
	"Vpids = 1":                             "pids belongs under [limits]",
	"V[limits]\nenv = []":                   "env belongs above the first [header]",
	"V\r\n\r\n[limit]":                      `line 4: unknown key "limit"`,
	"Vlimits = {pids = 1, cpu = 1}":         `line 2: unknown key "limits.cpu"`,
	"V[limits]\npids = 1\npids = 2":         "line 4: not valid toml: key pids is already defined",
	"V[limits]\n[files]\n[limits]":          "line 4",
	"V[limits]\nmemory = 512M":              "line 3: not valid toml: strings must be quoted",
	"V[limits]\nmemory = 'lots'":            `line 3: limits.memory: "lots" is not a size`,
	"V[limits]\nmemory = '1e30'":            "not a size",
	"V[limits]\nmemory = '1,5G'":            "not a size",
	"V[limits]\nmemory = true":              "line 3: limits.memory: want a size",
	"V[limits]\ntimeout = 30":               "line 3: limits.timeout: want a duration",
	"V[limits]\ntimeout = '30'":             "not a duration",
	"V[limits]\npids = -1":                  "negative",
	"Vwithout = [\n'seccomp',\n'x',\n]":     `line 4: without: "x" is not one of namespaces`,
	"Venv = 'A=1'":                          "line 2: env: want a list",
	"Vuser = “app”":                         "line 2: not valid TOML: unexpected character U+201C",
	"Vuser =\u00a0'app'":                    "U+00A0",
	"Vimage.ref = ''":                       "is empty",
	"Vlandlock.bind_tcp = [70000]":          "line 2",
	"V[network.secrets]":                    "write [[network.secrets]]",
	"V[[network]]":                          "single brackets",
	"V[network.resolve]\na.b = '1'":         "quote a name",
	"V[[network.secrets]]\nvalue = 'hush'":  "never the value",
	"Venv = [['A']]":                        "line 2: env: want text",
	"Venv = " + strings.Repeat("[", 500000): "line 2",
}

func TestBadFiles(t *testing.T) {
	for file, want := range badFiles {
		if rest, ok := strings.CutPrefix(file, "V"); ok {
			file = "version = 1\n" + rest
		}
		_, err := Parse([]byte(file), ".")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.60q: got %v, want %q", file, err, want)
		}
		if len(file) < 1000 && validate(t, file) == nil {
			t.Errorf("the schema takes %q", file)
		}
	}
}

func TestSizeLimit(t *testing.T) {
	file := "version = 1\n#" + strings.Repeat("x", maxFileSize-13)
	mustParse(t, file)
	if _, err := Parse([]byte(file+"x"), "."); err == nil || !strings.Contains(err.Error(), "1 MiB") {
		t.Errorf("got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample(f))
	for file := range badFiles {
		f.Add(strings.Replace(file[:min(len(file), 100)], "V", "version = 1\n", 1))
	}
	f.Fuzz(func(t *testing.T, file string) {
		p, err := Parse([]byte(file), "/project")
		if err != nil {
			if len(err.Error()) > 1000 {
				t.Errorf("an error of %d bytes", len(err.Error()))
			}
			return
		}
		if p.Version != Version || p.Limits.Memory < 0 || p.Limits.Timeout < 0 {
			t.Errorf("loaded %+v", p)
		}
		for _, path := range p.Files.ReadWrite {
			if !filepath.IsAbs(path) {
				t.Errorf("%q is relative", path)
			}
		}
	})
}
