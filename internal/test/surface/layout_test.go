package surface

import (
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// importGraph maps each package of this repository to the packages of this
// repository that its non-test files import. A package is named by its directory,
// and the root package is ".".
type importGraph map[string][]string

// readImports reads the files of every operating system, which `go list` would not.
func readImports(t *testing.T) importGraph {
	graph := importGraph{}
	err := fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && name != "." && (entry.Name() == "testdata" || entry.Name()[0] == '.') {
			return fs.SkipDir
		}
		if path.Ext(name) != ".go" {
			return nil
		}
		dir := path.Dir(name)
		imports := graph[dir]
		if !strings.HasSuffix(name, "_test.go") {
			file, err := parser.ParseFile(token.NewFileSet(), path.Join(root, name), nil, parser.ImportsOnly)
			if err != nil {
				return err
			}
			for _, spec := range file.Imports {
				imported, _ := strconv.Unquote(spec.Path.Value)
				if within(imported, module) {
					imports = append(imports, path.Clean("."+strings.TrimPrefix(imported, module)))
				}
			}
		}
		slices.Sort(imports)
		graph[dir] = slices.Compact(imports)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return graph
}

// within reports whether pkg is dir or lies beneath it.
func within(pkg, dir string) bool { return pkg == dir || strings.HasPrefix(pkg, dir+"/") }

// chain returns a chain of imports from pkg to a package within dir, or nil.
func (g importGraph) chain(pkg, dir string) []string {
	for _, next := range g[pkg] {
		if within(next, dir) {
			return []string{pkg, next}
		}
		if rest := g.chain(next, dir); rest != nil {
			return append([]string{pkg}, rest...)
		}
	}
	return nil
}

func TestImportRules(t *testing.T) {
	graph := readImports(t)
	packages := slices.Sorted(maps.Keys(graph))

	// forbid fails if a package within from imports one within to, even indirectly.
	forbid := func(t *testing.T, from, to string) {
		found := false
		for _, pkg := range packages {
			if !within(pkg, from) {
				continue
			}
			found = true
			if chain := graph.chain(pkg, to); chain != nil {
				t.Error(strings.Join(chain, " imports "))
			}
		}
		if !found {
			t.Errorf("there is no package within %s", from)
		}
	}

	// spec may use the plain data of a public settings package, such as cgroup.Limits.
	t.Run("spec imports no machinery", func(t *testing.T) { forbid(t, "internal/spec", "internal") })

	t.Run("nothing beneath the backends imports one", func(t *testing.T) {
		for _, from := range []string{"internal/layer", "internal/sys", "internal/helper"} {
			forbid(t, from, "internal/backend")
		}
	})

	t.Run("only the root chooses a backend", func(t *testing.T) {
		for backend, want := range map[string][]string{
			"internal/backend/microvm":    {"."},
			"internal/backend/unconfined": {"."},
			// Inside a microVM, the guest program confines commands with the native backend.
			"internal/backend/native": {".", "internal/backend/microvm/guest"},
		} {
			importers := slices.DeleteFunc(slices.Clone(packages), func(pkg string) bool { return !slices.Contains(graph[pkg], backend) })
			if !slices.Equal(importers, want) {
				t.Errorf("%s is imported by %q, want %q", backend, importers, want)
			}
		}
	})
}

// The entries of internal are the first thing that a reader learns of the design.
// A new package belongs beneath one of them.
func TestInternalHasFewEntries(t *testing.T) {
	entries, err := os.ReadDir(root + "/internal")
	if err != nil {
		t.Fatal(err)
	}
	if len(entries) > 9 {
		t.Errorf("internal has %d entries, want at most 9: %v", len(entries), entries)
	}
}
