package toolchain

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/rootfs/glob"
)

// libraryPaths are the variables that tell a loader, an interpreter or a compiler where to find
// code. If an element is missing, each goes on to the system's copy without a word.
var libraryPaths = []string{
	"LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "NODE_PATH", "PERL5LIB", "PERLLIB", "RUBYLIB", "GEM_HOME", "GEM_PATH", "CLASSPATH",
	"R_LIBS", "R_LIBS_USER", "R_LIBS_SITE", "ERL_LIBS", "OCAMLPATH", "CAML_LD_LIBRARY_PATH", "GI_TYPELIB_PATH",
	"CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "PKG_CONFIG_PATH", "PKG_CONFIG_LIBDIR", "CMAKE_PREFIX_PATH", "ACLOCAL_PATH",
}

// IsLibraryPath reports whether a variable of Found.Locations is searched for code.
func IsLibraryPath(variable string) bool { return slices.Contains(libraryPaths, variable) }

// elements splits a variable's list of paths.
func elements(variable, list string) []string {
	if variable == "LD_PRELOAD" {
		list = strings.ReplaceAll(list, " ", ":")
	}
	return strings.Split(list, ":")
}

// isArchive reports whether a search path's element is a file of code.
func isArchive(r *route) bool {
	return r.isFile() && (slices.Contains([]string{".so", ".jar", ".zip", ".egg", ".whl"}, path.Ext(r.path)) || strings.Contains(path.Base(r.path), ".so."))
}

// addLibraryPaths shows the places that libraries are found in without a run path.
func (f *finder) addLibraryPaths() {
	for _, variable := range libraryPaths {
		for _, name := range elements(variable, os.Getenv(variable)) {
			f.showLibrary(strings.TrimSuffix(name, "/*")) // Java's way to name each jar
		}
	}
	files, _ := filepath.Glob("/etc/ld.so.conf.d/*.conf")
	for _, name := range slices.Concat(files, []string{"/etc/ld.so.conf"}) {
		for line := range strings.Lines(string(f.read(f.resolve(name), maxWrapper))) {
			dir, _, _ := strings.Cut(line, "#")
			if dir = strings.TrimSpace(dir); !within(dir, f.System) {
				f.showNamed(dir)
			}
		}
	}
}

func (f *finder) showLibrary(name string) {
	if r := f.resolve(name); isArchive(r) && f.trusted(r) && f.showFile(r.path) {
		f.keepLinks(r)
	}
	if f.showNamed(name) == "" || path.Base(name) != "pkgconfig" {
		return
	}
	// These files only point to the headers and libraries of their prefix.
	prefix := path.Dir(path.Dir(path.Clean(name)))
	if path.Base(prefix) == "lib" { // as in lib/x86_64-linux-gnu/pkgconfig
		prefix = path.Dir(prefix)
	}
	for _, part := range []string{"/include", "/lib", "/lib64"} {
		f.showNamed(prefix + part)
	}
}

// addCompilers follows the compilers that variables name, and the directories in their flags.
func (f *finder) addCompilers() {
	for _, variable := range []string{"CC", "CXX", "FC", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "FFLAGS", "LDFLAGS"} {
		previous := ""
		for word := range strings.FieldsSeq(os.Getenv(variable)) {
			for _, option := range []string{"-I", "-L", "-isystem"} {
				if dir, ok := strings.CutPrefix(word, option); ok || previous == option {
					f.showNamed(dir)
				}
			}
			if r := f.resolve(word); r.isProgram() {
				f.follow(r)
			}
			previous = word
		}
	}
}

// userLibraries are the places beneath HOME that tools search with no variable to say so.
var userLibraries = []struct {
	pattern string
	// installs says that a package manager adds to it.
	installs bool
}{
	{".local/share/gem/ruby", true},
	{".gem/ruby", true},
	{"R/*-library", true},
	{".node_modules", false},
	{".local/share/fonts", false},
	{".fonts", false},
	{".config/fontconfig", false},
	{".terminfo", false},
}

func (f *finder) addUserLibraries() {
	for _, library := range userLibraries {
		parent := f.hostPath(path.Dir(library.pattern))
		if parent == "" {
			continue
		}
		dirs, _ := filepath.Glob(glob.Escape(parent) + "/" + path.Base(library.pattern))
		for _, dir := range dirs {
			shown := f.showNamed(dir)
			if shown == "" {
				continue
			}
			f.HomeLinks[path.Join(path.Dir(library.pattern), path.Base(dir))] = shown
			if library.installs {
				f.Places = append(f.Places, Place{Path: shown, Rewritten: true})
			}
		}
	}
}
