package toolchain

import (
	"cmp"
	"encoding/xml"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// locateCache returns where the host has a cache, which the tool's settings may have moved.
func (f *finder) locateCache(c Cache) string {
	var moved string
	switch c.Name {
	case "go-mod":
		moved = cmp.Or(f.goSetting(c.Variable), f.goPath()+"/pkg/mod")
	case "go-build":
		moved = f.goSetting(c.Variable)
	case "npm":
		moved = f.npmSetting("cache", f.inHome(".npmrc"))
	case PnpmStore:
		moved = cmp.Or(f.npmSetting("store-dir", f.inHome(".npmrc"), f.hostPath(".config/pnpm/rc")), f.pnpmStore())
	case "maven":
		var settings struct {
			Repository string `xml:"localRepository"`
		}
		_ = xml.Unmarshal([]byte(f.settings(f.inHome(".m2/settings.xml"))), &settings) // package settings warns of a bad file
		moved = strings.TrimSpace(settings.Repository)
	case "gradle", "gradle-wrapper":
		if dir := os.Getenv("GRADLE_USER_HOME"); dir != "" {
			moved = dir + c.Usual[len(".gradle"):]
		}
	}
	for _, home := range []string{"~/", "${HOME}/", "${user.home}/"} {
		if rest, ok := strings.CutPrefix(moved, home); ok {
			moved = f.inHome(rest)
		}
	}
	return cmp.Or(moved, f.locate(place{c.Variable, c.Usual}))
}

func (f *finder) goPath() string {
	first, _, _ := strings.Cut(cmp.Or(f.goSetting("GOPATH"), f.inHome("go")), ":")
	return first
}

func (f *finder) goSetting(name string) string {
	return cmp.Or(os.Getenv(name), f.setting(f.locate(place{"GOENV", ".config/go/env"}), name))
}

func (f *finder) npmSetting(key string, files ...string) string {
	variable := "npm_config_" + strings.ReplaceAll(key, "-", "_")
	value := cmp.Or(os.Getenv(variable), os.Getenv(strings.ToUpper(variable)))
	for _, file := range files {
		value = cmp.Or(value, f.setting(file, key))
	}
	return value
}

// setting returns the last value of a key in a file of "key = value" lines.
func (f *finder) setting(file, key string) (value string) {
	for line := range strings.Lines(f.settings(file)) {
		if k, v, _ := strings.Cut(line, "="); strings.TrimSpace(k) == key {
			value = strings.Trim(strings.TrimSpace(v), `"'`)
		}
	}
	return value
}

// settings returns the text of a file, or "" if a command could have written it.
func (f *finder) settings(file string) string {
	r := f.resolve(file)
	if !f.trusted(r) {
		return ""
	}
	return strings.TrimPrefix(string(f.read(r, maxWrapper)), "\ufeff")
}

// pnpmStore repeats pnpm's choice. It makes hard links into the project, so if the home is on
// another file system it takes the highest directory of the project's own that it can write to.
func (f *finder) pnpmStore() string {
	store := f.locate(place{"PNPM_HOME", ".local/share/pnpm"}) + "/store"
	if !f.tools["pnpm"] || f.Workspace == "" || device(store) == device(f.Workspace) {
		return store
	}
	for dir := path.Dir(f.Workspace); device(dir) == device(f.Workspace); dir = path.Dir(dir) {
		if unix.Access(dir, unix.W_OK) == nil {
			store = path.Join(dir, ".pnpm-store")
		}
		if dir == "/" {
			break
		}
	}
	return store
}

// device returns the file system on which a path is, or would be made.
func device(name string) uint64 {
	var st unix.Stat_t
	for unix.Stat(name, &st) != nil && len(name) > 1 {
		name = path.Dir(name)
	}
	return uint64(st.Dev) //nolint:unconvert // narrower on some architectures
}
