package toolchain

import (
	"bytes"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// Selector is a file that tells a version manager which versions to run. Without it, the manager
// would silently run another.
type Selector struct {
	// Path is where the manager finds it. Dir is the directory that it applies to, and is empty
	// for a file that the manager finds only beneath HOME.
	Path, Dir string
	// InHome is its name beneath HOME, or empty.
	InHome string
	// Source is Path with its symlinks resolved.
	Source string
	// Content is what selects versions. Whole says that the file has nothing else.
	Content []byte
	Whole   bool
	// Variables names those that the file sets, and that Content lacks.
	Variables []string
}

// miseFiles are the names of mise's settings in a directory. They may also set variables.
var miseFiles = []string{
	"mise.toml", ".mise.toml", "mise.local.toml", ".mise.local.toml", "mise/config.toml", ".mise/config.toml",
	".config/mise.toml", ".config/mise/config.toml",
}

func isSelector(name string) bool {
	return strings.HasPrefix(name, ".") && strings.HasSuffix(name, "-version") ||
		slices.Contains([]string{".tool-versions", ".nvmrc", "rust-toolchain", "rust-toolchain.toml"}, name)
}

// addSelectors finds the selectors in the directories above the workspace, and in the home.
func (f *finder) addSelectors() {
	if len(f.managers) == 0 {
		return
	}
	var dirs []string
	for dir := f.Workspace; len(dir) > 1; {
		dir = path.Dir(dir)
		dirs = append(dirs, dir)
	}
	home := f.resolve(f.home).path
	for i, dir := range append(dirs, home) {
		for _, name := range f.selectorsIn(dir) {
			s := Selector{Path: path.Join(dir, name), Dir: dir}
			if i == len(dirs) {
				s.Dir, s.InHome = "", name
			}
			f.addSelector(s)
		}
	}
	if !f.tools["mise"] {
		return
	}
	// mise keeps its record of trusted files beneath HOME. A sandbox trusts none of its commands anyway.
	f.Env = append(f.Env, "MISE_TRUSTED_CONFIG_PATHS=/")
	config := f.locate(place{"MISE_CONFIG_DIR", ".config/mise"})
	if file := os.Getenv("MISE_GLOBAL_CONFIG_FILE"); file != "" {
		f.addSelector(Selector{Path: file, InHome: ".config/mise/config.toml"})
		return
	}
	for _, dir := range []string{"", "/conf.d"} {
		for _, e := range list(config + dir) {
			if name := dir + "/" + e.Name(); path.Ext(name) == ".toml" {
				f.addSelector(Selector{Path: config + name, InHome: ".config/mise" + name})
			}
		}
	}
}

func (f *finder) selectorsIn(dir string) (names []string) {
	for _, e := range list(dir) {
		if isSelector(e.Name()) {
			names = append(names, e.Name())
		}
	}
	if f.tools["mise"] {
		names = append(names, miseFiles...)
	}
	return names
}

func (f *finder) addSelector(s Selector) {
	r := f.resolve(s.Path)
	if !r.isFile() || !f.trusted(r) || f.IsCredential(r.path) {
		return
	}
	s.Source, s.Content, s.Whole = r.path, slices.Clone(f.read(r, maxWrapper)), true
	if !isSelector(path.Base(s.Path)) {
		s.keepMiseVersions()
	}
	f.Selectors = append(f.Selectors, s)
}

// table is a table of a TOML file, whose values may have any type.
type table = map[string]any

// keepMiseVersions keeps the parts of mise's settings that select versions. Its variables and its
// tasks often hold credentials. A file that does not parse stays one, so that mise fails as it
// does outside.
func (s *Selector) keepMiseVersions() {
	var all table
	if toml.Unmarshal(bytes.TrimPrefix(s.Content, []byte("\ufeff")), &all) != nil {
		s.Content, s.Whole = []byte("the file on the host is not valid TOML\n"), false
		return
	}
	variables, _ := all["env"].(table)
	s.Variables, s.Whole = slices.Sorted(maps.Keys(variables)), !bytes.Contains(s.Content, []byte("#"))
	for key, value := range all {
		if !slices.Contains([]string{"tools", "alias", "tool_alias", "settings", "min_version"}, key) || !dropSecrets(value, &s.Whole) {
			delete(all, key)
			s.Whole = false
		}
	}
	s.Content, _ = toml.Marshal(all) // it encodes whatever it has decoded
}

// dropSecrets removes from a value's tables what could be a credential, and then clears whole. It
// reports whether the value may stay.
func dropSecrets(value any, whole *bool) bool {
	switch value := value.(type) {
	case string:
		return !strings.Contains(value, "://")
	case []any:
		return !slices.ContainsFunc(value, func(element any) bool { return !dropSecrets(element, whole) })
	case table:
		for key, element := range value {
			isTool := strings.ContainsAny(key, ":/") || strings.HasPrefix(key, "aws") && !strings.Contains(key, "_")
			if !isTool && (isSecretName(key) || strings.HasSuffix(key, "env") || key == "postinstall" || key == "headers") || !dropSecrets(element, whole) {
				delete(value, key)
				*whole = false
			}
		}
	}
	return true
}
