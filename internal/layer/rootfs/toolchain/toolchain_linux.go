package toolchain

import (
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/sys/pathname"
)

// Config describes the host. Its paths have their symlinks resolved, except for Homes.
type Config struct {
	// Homes lists the caller's home directory, first as HOME spells it.
	Homes []string
	// System lists the directories that every sandbox sees.
	System []string
	// Untrusted lists the directories that commands write to.
	Untrusted []string
	// Workspace is among Untrusted, or empty.
	Workspace string
	// IsCredential reports whether a path is, or lies in, a known place for credentials.
	IsCredential func(path string) bool
}

// Found is the result of Find. Paths are the host's.
type Found struct {
	// Places lists what to show, parents first.
	Places []Place
	// Links holds the target of each symlink on the way to a place.
	Links map[string]string
	// HomeLinks holds the paths that programs look for beneath HOME, by their names there.
	HomeLinks map[string]string
	// HomeFiles holds generated files, by their names beneath HOME.
	HomeFiles map[string][]byte
	// Secrets lists the paths in a place that look like credentials.
	Secrets []string
	// Closed lists the other files that might be private. A program may need one, so it has to fail
	// to read it rather than find it empty.
	Closed []string
	// Withheld lists the files that scripts source and do not get.
	Withheld []Withheld
	// Settings lists the files in a place that a tool needs, and that may hold credentials.
	Settings []string
	// Selectors lists the files outside the workspace that select a version, nearest first.
	Selectors []Selector
	// Caches lists the caches of the tools on PATH, whether or not they exist yet.
	Caches []Cache
	// Env holds the variables that commands always get.
	Env []string
	// Locations holds the variables that name directories. Commands get the visible ones.
	Locations map[string][]string
	// Path is the caller's PATH.
	Path []Entry
	// Environments lists the workspace's virtual environments that are not active.
	Environments []Program
}

// Place is a file or a directory that a program needs.
type Place struct {
	Path string
	// Rewritten says that a tool writes there as it runs, and fails if it cannot.
	Rewritten bool
}

// Entry is one element of PATH.
type Entry struct {
	// Dir is as PATH spells it, and may be relative or missing.
	Dir string
	// Programs lists those that a search of PATH finds here, and that need more than the
	// system's directories.
	Programs []Program
}

// Program is an executable file on PATH.
type Program struct {
	Name string
	// Needs lists the files without which it cannot start, beginning with its own.
	Needs []string
	// Shadows says that a later entry of PATH has another program of that name.
	Shadows bool
}

// finder holds the state of one Find.
type finder struct {
	Config
	Found
	home string

	routes   map[string]*route
	depth    int // of the symlinks that resolve is following
	shown    map[string]bool
	wide     map[string]bool
	placed   map[string]string   // by the directory of a program: what is shown for it, or ""
	needs    map[string][]string // by the files that have been read
	wrappers map[wrapperKey]bool
	sites    map[string]bool // of Python, once they have been read
	// tools holds the names of the programs on PATH, and of the version managers.
	tools    map[string]bool
	managers []string // their directories
	buffer   []byte
}

// Find reads the caller's environment and the host's files.
func Find(c Config) *Found {
	f := &finder{
		Config: c, routes: map[string]*route{}, shown: map[string]bool{}, placed: map[string]string{},
		needs: map[string][]string{}, wrappers: map[wrapperKey]bool{}, tools: make(map[string]bool, 2048),
		sites: map[string]bool{}, buffer: make([]byte, maxWrapper),
		Found: Found{
			Links: map[string]string{}, HomeLinks: map[string]string{}, HomeFiles: map[string][]byte{}, Locations: map[string][]string{},
		},
	}
	if len(c.Homes) > 0 {
		f.home = c.Homes[0]
	}
	f.wide = f.wideDirs()
	f.addKnownPlaces()
	f.addLibraryPaths()
	f.searchPath(os.Getenv("PATH"))
	f.addCompilers()
	f.addUserSites()
	f.addUserLibraries()
	f.addEditables()
	f.addEnvironments()
	f.addCaches()
	f.addSelectors()
	f.addVariables()
	for _, name := range slices.Sorted(maps.Keys(f.shown)) {
		f.Places = append(f.Places, Place{Path: name})
	}
	slices.SortStableFunc(f.Places, func(a, b Place) int { return strings.Compare(a.Path, b.Path) })
	return new(f.Found)
}

func within(name string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return pathname.Within(name, dir) })
}

// inHome returns a path beneath the caller's home, or "" if there is none.
func (f *finder) inHome(name string) string {
	if f.home == "" {
		return ""
	}
	return f.home + "/" + name
}
