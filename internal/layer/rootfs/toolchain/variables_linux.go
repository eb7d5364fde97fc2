package toolchain

import (
	"os"
	"slices"
	"strings"
)

// ownVariables name directories of which a sandbox has its own, or which it shows only in part.
var ownVariables = []string{"PATH", "HOME", "PWD", "OLDPWD", "TMPDIR", "TMP", "TEMP", "PYTHONUSERBASE"}

// addVariables finds the variables that tools are located or selected by. Their values are
// directories or versions, and so are not credentials.
func (f *finder) addVariables() {
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		switch {
		case slices.Contains(ownVariables, name) || strings.HasPrefix(name, "XDG_"):
		case f.selectsVersion(name):
			f.Env = append(f.Env, entry)
		case strings.Contains(value, "/") || IsLibraryPath(name):
			if dirs := f.directories(name, value); len(dirs) > 0 {
				f.Locations[name] = dirs
			}
		}
	}
}

// selectsVersion knows names such as RBENV_VERSION and ASDF_NODEJS_VERSION, which start with a
// tool's own.
func (f *finder) selectsVersion(name string) bool {
	if slices.Contains([]string{"GOTOOLCHAIN", "RUSTUP_TOOLCHAIN", "PYENV_VERSION", "MISE_ENV", "CONDA_DEFAULT_ENV"}, name) {
		return true
	}
	tool, _, _ := strings.Cut(name, "_")
	return strings.HasSuffix(name, "_VERSION") && f.tools[strings.ToLower(tool)]
}

// directories returns the elements of a list that are directories, or in a library path files of code.
func (f *finder) directories(name, list string) (dirs []string) {
	searched := IsLibraryPath(name)
	for _, dir := range elements(name, list) {
		relative := !strings.HasPrefix(dir, "/") && dir != "" && searched
		if r := f.resolve(strings.TrimSuffix(dir, "/*")); relative || r.isDir() && r.path != "/" || searched && isArchive(r) {
			f.keepLinksToShown(r)
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func (f *finder) keepLinksToShown(r *route) {
	if f.cover(r.path) != "" {
		f.keepLinks(r)
	}
}
