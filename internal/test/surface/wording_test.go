package surface

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

// mayHandleText lists the functions that may search or rewrite a message, as
// "directory.Function", each with the reason why no type can replace the text.
var mayHandleText = map[string]string{
	"internal/backend/microvm/proto.Printable": "it removes control characters from an untrusted guest's text, whatever the wording",
}

// Rewording a message must never change behaviour, so code tells errors, plan
// steps and gaps apart by their types, tags and ids.
func TestNoCodeDependsOnWording(t *testing.T) {
	testenv.Slow(t)
	fset := token.NewFileSet()
	packages, imports := listPackages(t, fset)
	checked := 0
	for _, p := range packages {
		// A package that imports testing is a test aid, and tests may check wording.
		if !within(p.ImportPath, module) || slices.Contains(p.Imports, "testing") {
			continue
		}
		var files []*ast.File
		for _, name := range p.GoFiles {
			file, err := parser.ParseFile(fset, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
			files = append(files, file)
		}
		checked++
		dir := path.Clean("." + strings.TrimPrefix(p.ImportPath, module))
		for _, use := range findTextUses(t, fset, imports, p.ImportPath, files) {
			if name := dir + "." + use.function; mayHandleText[name] == "" {
				t.Errorf("%s: %s depends on the text of a message: %s", fset.Position(use.expr.Pos()), name, types.ExprString(use.expr))
			}
		}
	}
	if checked == 0 {
		t.Error("no package was checked")
	}
}

func TestTextUsesAreFound(t *testing.T) {
	testenv.Slow(t)
	fset := token.NewFileSet()
	_, imports := listPackages(t, fset)
	for body, want := range map[string]int{
		`_ = err.Error() == "EOF"`:                                       1,
		`_ = s.Label != "pivot_root"`:                                    1,
		`switch s.Label { case "exec": }`:                                1,
		`_ = map[string]int{}[s.Label]`:                                  1,
		`_ = strings.Contains(fmt.Sprint(err), "denied")`:                1,
		`msg := "x: " + err.Error(); _ = strings.TrimPrefix(msg, "x")`:   1,
		`_ = regexp.MustCompile("a").ReplaceAllString(s.Label, "b")`:     1,
		`rewrite(err.Error())`:                                           1,
		`rewrite(s.Name)`:                                                0,
		`_ = s.Label == ""`:                                              0,
		`_ = strings.Split(err.Error(), "\n")`:                           0,
		`new(strings.Builder).WriteString(s.Label + ": " + err.Error())`: 0,
	} {
		file, err := parser.ParseFile(fset, "snippet", `package snippet
			import ("fmt"; "regexp"; "strings")
			var _, _ = fmt.Sprint, regexp.Compile
			type step struct{ Label, Name string }
			func rewrite(text string) string { return strings.ToUpper(text) }
			func f(err error, s step) { `+body+` }`, 0)
		if err != nil {
			t.Fatal(err)
		}
		if got := len(findTextUses(t, fset, imports, module+"/snippet", []*ast.File{file})); got != want {
			t.Errorf("%s: found %d uses, want %d", body, got, want)
		}
	}
}

// listedPackage is what `go list` says of a package.
type listedPackage struct {
	ImportPath, Dir, Export string
	GoFiles, Imports        []string
}

// listPackages returns the module's packages and their dependencies, as built for
// this system, and an importer of their compiled forms.
func listPackages(t *testing.T, fset *token.FileSet) ([]listedPackage, types.Importer) {
	cmd := exec.Command(testenv.Program(t, "go"), "list", "-export", "-deps", "-json=ImportPath,Dir,Export,GoFiles,Imports", "./...")
	cmd.Dir, cmd.Stderr = root, os.Stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	var packages []listedPackage
	exports := map[string]string{}
	for stream := json.NewDecoder(bytes.NewReader(out)); stream.More(); {
		var p listedPackage
		if err := stream.Decode(&p); err != nil {
			t.Fatal(err)
		}
		packages = append(packages, p)
		exports[p.ImportPath] = p.Export
	}
	return packages, importer.ForCompiler(fset, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
}
