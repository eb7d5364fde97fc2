package toolchain

import (
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
)

// addEditables shows the code that `pip install -e` has linked into the Pythons on PATH.
func (f *finder) addEditables() {
	for dir, prefix := range f.placed {
		if prefix == "" || !f.resolve(dir+"/python3").isProgram() {
			continue
		}
		sites, _ := filepath.Glob(glob.Escape(prefix) + "/lib/python3*/site-packages")
		for _, site := range sites {
			f.showEditables(site)
		}
	}
}

func (f *finder) showEditables(site string) {
	if r := f.resolve(site); !f.trusted(r) || f.sites[r.path] {
		return
	}
	f.sites[f.resolve(site).path] = true
	for _, e := range list(site) {
		switch name := e.Name(); {
		case path.Ext(name) == ".pth":
			for line := range strings.Lines(f.settings(site + "/" + name)) {
				f.showSources(strings.TrimSpace(line))
			}
		case strings.HasPrefix(name, "__editable__") && path.Ext(name) == ".py":
			// setuptools lists each package's quoted path on one line.
			_, rest, _ := strings.Cut(f.settings(site+"/"+name), "\nMAPPING")
			mapping, _, _ := strings.Cut(rest, "\n")
			for word := range strings.SplitSeq(mapping, "'") {
				f.showSources(word)
				f.showModule(word + ".py")
			}
		}
	}
}

// showSources shows a directory that Python imports from. Of a project's top, which has the
// user's other files too, it shows only the packages and modules.
func (f *finder) showSources(dir string) {
	r := f.resolve(dir)
	if !r.isDir() || !f.trusted(r) || f.tooWide(r.path) {
		return
	}
	has := func(name string) bool { return f.resolve(r.path+"/"+name).mode != 0 }
	if !has(".git") && !has("pyproject.toml") && !has("setup.py") {
		f.showNamed(dir)
		return
	}
	for _, e := range list(r.path) {
		if e.IsDir() && has(e.Name()+"/__init__.py") {
			f.showNamed(dir + "/" + e.Name())
		} else if path.Ext(e.Name()) == ".py" {
			f.showModule(dir + "/" + e.Name())
		}
	}
}

func (f *finder) showModule(name string) {
	if r := f.resolve(name); r.isFile() && path.Ext(r.path) == ".py" && f.trusted(r) && f.showFile(r.path) {
		f.keepLinks(r)
	}
}

// addEnvironments finds the workspace's virtual environments, which uv and Poetry use although they
// are not on PATH. If the interpreter is missing, they replace the environment with another Python's.
func (f *finder) addEnvironments() {
	if f.Workspace == "" {
		return
	}
	for _, name := range []string{".venv", "venv"} {
		dir := f.Workspace + "/" + name
		active := f.resolve(os.Getenv("VIRTUAL_ENV")).path == dir // and so on PATH
		if r := f.resolve(dir + "/bin/python"); r.isProgram() && !active {
			f.Environments = append(f.Environments, Program{Name: name, Needs: []string{r.path}})
		}
	}
}
