package toolchain

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// wideInHome lists the directories of a home that hold many unrelated things.
var wideInHome = []string{
	".local", ".local/share", ".local/state", ".config", ".cache", "Desktop", "Documents", "Downloads",
}

// wideDirs returns the directories that would expose much more than a program, and so are never
// shown whole. One that holds the workspace is a project, or a directory of them.
func (f *finder) wideDirs() map[string]bool {
	dirs := []string{"/opt", "/var/tmp", "/var/lib", "/var/cache", "/srv", "/mnt", "/media", "/tmp", "/home", "/root", "/run/user", "/dev/shm"}
	for _, home := range f.Homes {
		for _, name := range wideInHome {
			dirs = append(dirs, home+"/"+name)
		}
	}
	for _, variable := range []string{"XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR", "TMPDIR"} {
		dirs = append(dirs, os.Getenv(variable))
	}
	wide := map[string]bool{"/": true}
	for _, dir := range slices.Concat(dirs, f.Untrusted) {
		for dir := f.resolve(dir).path; path.IsAbs(dir) && !wide[dir]; dir = path.Dir(dir) {
			wide[dir] = true
		}
	}
	return wide
}

// tooWide also covers other users' homes, and what each sandbox has its own of.
func (f *finder) tooWide(dir string) bool {
	parent := path.Dir(dir)
	return f.wide[dir] || parent == "/home" || parent == "/run/user" || f.IsCredential(dir) || within(dir, kernelDirs)
}

var kernelDirs = []string{"/proc", "/sys", "/dev"}

// cover returns the shown path at or above name, or "".
func (f *finder) cover(name string) string {
	for ; len(name) > 1; name = path.Dir(name) {
		if f.shown[name] {
			return name
		}
	}
	return ""
}

// showDir shows a resolved directory whole, and reports whether that is allowed.
func (f *finder) showDir(dir string) bool {
	if within(dir, f.System) || f.shown[dir] {
		return true
	}
	if f.tooWide(dir) || within(dir, f.Untrusted) {
		return false
	}
	f.shown[dir] = true
	f.findSecrets(dir, 0)
	return true
}

// showNamed shows a directory by any path to it, and returns the resolved one or "".
func (f *finder) showNamed(dir string) string {
	r := f.resolve(dir)
	if !r.isDir() || !f.trusted(r) || !f.showDir(r.path) {
		return ""
	}
	f.keepLinks(r)
	return r.path
}

// showFile shows one resolved file, and reports whether that is allowed. Some tools install
// themselves beside their credentials, as in ~/.docker/bin.
func (f *finder) showFile(name string) bool {
	if f.IsCredential(name) && path.Base(path.Dir(name)) != "bin" || within(name, kernelDirs) {
		return false
	}
	if !within(name, f.System) && f.cover(name) == "" {
		f.shown[name] = true
	}
	return true
}

// showPathDir shows a directory of PATH.
func (f *finder) showPathDir(dir string) {
	switch root := f.showAround(dir); {
	case root == "":
		f.showLoose(dir)
	case root != dir:
		f.findSecrets(dir, 0)
	}
	if path.Base(dir) == "shims" && !within(dir, f.System) {
		f.showManager(path.Dir(dir))
	}
}

// showLoose shows a directory of programs that is part of no installation, such as ~/bin. People
// drop other files there too, so of its files it shows only programs and code.
func (f *finder) showLoose(dir string) bool {
	if within(dir, f.System) || f.cover(dir) != "" {
		return true
	}
	if !f.showDir(dir) {
		return false
	}
	for _, e := range list(dir) {
		name := dir + "/" + e.Name()
		isCode := slices.Contains(codeTypes, path.Ext(name)) || strings.Contains(e.Name(), ".so.")
		if !e.Type().IsRegular() || isCode || f.resolve(name).isProgram() {
			continue
		}
		if _, isLibrary := f.shellLibrary(f.resolve(name)); !isLibrary {
			f.Closed = append(f.Closed, name)
		}
	}
	return true
}

// showProgram shows a program's installation, or else the file alone.
func (f *finder) showProgram(name string) bool {
	f.showAround(path.Dir(name))
	return f.showFile(name)
}

// showAround shows the installation that a directory of programs belongs to. It returns the
// installation, or "" if it sees none.
func (f *finder) showAround(dir string) string {
	root, ok := f.placed[dir]
	if !ok && !within(dir, f.System) && !within(dir, f.Untrusted) {
		root = f.showInstallation(dir)
	}
	f.placed[dir] = root
	return root
}

func (f *finder) showInstallation(dir string) string {
	// A package finds its dependencies in the same tree of packages.
	for _, tree := range []string{"/node_modules/", "/vendor/"} {
		if before, _, ok := strings.Cut(dir+"/", tree); ok && f.showDir(path.Clean(before+tree)) {
			return path.Clean(before + tree)
		}
	}
	prefix := dir
	if base := path.Base(dir); base == "bin" || base == "sbin" || base == "libexec" {
		prefix = path.Dir(dir)
	}
	has := func(name string) bool { return f.resolve(prefix+"/"+name).mode != 0 }
	installed := slices.ContainsFunc(supportNames, has) || pathname.Within(prefix, "/opt")
	if installed && !has(".git") && f.showDir(prefix) {
		return prefix
	}
	// A checkout, or a prefix such as ~/.local, has the user's own files beside these parts.
	// Many programs keep their data and their keys in the share of a wide prefix.
	for _, name := range supportNames {
		part := f.resolve(prefix + "/" + name)
		switch {
		case part.mode == 0 || slices.Contains(f.Homes, prefix) || f.tooWide(prefix) && !strings.HasPrefix(name, "lib"):
		case part.isDir():
			f.showNamed(prefix + "/" + name)
		case f.trusted(part):
			f.showFile(part.path)
		}
	}
	if prefix != dir && f.showLoose(dir) {
		return dir
	}
	return ""
}

// showManager shows the directory of a version manager, which has its shims beside the versions
// that they choose from. The manager looks for it beneath HOME, and rewrites the shims after each
// installation of a package.
func (f *finder) showManager(root string) {
	if within(root, f.managers) || !f.showDir(root) { // a manager's plug-in may have shims too
		return
	}
	f.managers = append(f.managers, root)
	f.tools[strings.TrimPrefix(path.Base(root), ".")] = true
	f.linkFromHome(root)
	if shims := f.resolve(root + "/shims"); shims.isDir() && len(shims.links) == 0 {
		f.Places = append(f.Places, Place{Path: shims.path, Rewritten: true})
	}
	// A version that was installed by other means is a symlink.
	for _, pattern := range []string{"/versions/*", "/installs/*/*"} {
		versions, _ := filepath.Glob(glob.Escape(root) + pattern)
		for _, version := range versions {
			if bin := f.resolve(version + "/bin"); bin.isDir() && f.trusted(bin) && f.cover(bin.path) == "" {
				f.keepLinks(bin)
				f.showAround(bin.path)
			}
		}
	}
}

// xdgHomes gives the default of each variable, beneath HOME. Commands get none of the variables.
var xdgHomes = [][2]string{{"XDG_DATA_HOME", ".local/share"}, {"XDG_CACHE_HOME", ".cache"}, {"XDG_CONFIG_HOME", ".config"}}

// hostPath returns where the caller has a path that is usually beneath HOME.
func (f *finder) hostPath(usual string) string {
	for _, xdg := range xdgHomes {
		if rest, ok := pathname.Cut(usual, xdg[1]); ok && path.IsAbs(os.Getenv(xdg[0])) {
			return path.Clean(os.Getenv(xdg[0])) + rest
		}
	}
	return f.inHome(usual)
}

// linkFromHome is for a resolved path that a program looks for beneath HOME. It does nothing if
// the path is elsewhere.
func (f *finder) linkFromHome(name string) {
	spellings := []string{name}
	for link := range f.Links { // a directory of the home may be on another disk
		if rest, ok := pathname.Cut(name, f.resolve(link).path); ok {
			spellings = append(spellings, link+rest)
		}
	}
	for _, spelling := range spellings {
		for _, usual := range []string{xdgHomes[0][1], xdgHomes[1][1], xdgHomes[2][1], ""} {
			if rest, ok := pathname.Cut(spelling, path.Clean(f.hostPath(usual))); ok && rest != "" {
				f.HomeLinks[path.Join(usual, rest[1:])] = name
				break
			}
		}
	}
}
