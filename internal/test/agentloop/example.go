package agentloop

import (
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/test/testbox"
)

const module = "github.com/sandbox/sandbox"

// CheckFiveLines fails the test if more than five lines of a program use this project.
func CheckFiveLines(t *testing.T, file string) {
	t.Helper()
	source, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	if lines := ourLines(t, string(source)); len(lines) == 0 || len(lines) > 5 {
		t.Errorf("lines %v of %s are ours, want from one to five", lines, file)
	}
}

// CheckManual runs in an adapter's example directory. It fails the test unless each Go snippet of
// the manual that names the package is quoted from compiled code: main.go, or the adapter's examples.
func CheckManual(t *testing.T, pkg string) {
	t.Helper()
	squeeze := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	code, found := squeeze(testbox.HostFile("main.go")+testbox.HostFile("../example_test.go")), false
	for _, m := range regexp.MustCompile("(?ms)^```go\n(.*?)^```$").FindAllStringSubmatch(testbox.HostFile("../../../docs/adapters.md"), -1) {
		if strings.Contains(m[1], pkg+".") {
			found = true
			if !strings.Contains(code, squeeze(m[1])) {
				t.Errorf("no example has this snippet of the manual:\n%s", m[1])
			}
		}
	}
	if !found {
		t.Errorf("the manual has no snippet for %s", pkg)
	}
}

// ourLines returns the lines that name one of this project's packages, or a variable that holds
// what a call of one returned. Errors do not count, and neither does the final response of a model.
func ourLines(t *testing.T, source string) []int {
	fset := token.NewFileSet()
	file, err := parser.ParseFile(fset, "main.go", source, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	ours := map[string]bool{}
	for _, spec := range file.Imports {
		if imported, _ := strconv.Unquote(spec.Path.Value); strings.HasPrefix(imported, module) {
			name := path.Base(imported)
			if spec.Name != nil {
				name = spec.Name.Name
			} else if path.Base(path.Dir(imported)) == "contrib" {
				name += "tools"
			}
			ours[name] = true
		}
	}
	lines := map[int]bool{}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.ImportSpec:
			return false
		case *ast.AssignStmt:
			if call, ok := node.Rhs[0].(*ast.CallExpr); ok && ours[firstName(call)] {
				for _, target := range node.Lhs {
					if name := firstName(target); !slices.Contains([]string{"_", "err", "response"}, name) {
						ours[name] = true
					}
				}
			}
		case *ast.Ident:
			if ours[node.Name] {
				lines[fset.Position(node.Pos()).Line] = true
			}
		}
		return true
	})
	return slices.Sorted(maps.Keys(lines))
}

// firstName returns the a of a.b().c.
func firstName(expr ast.Expr) (name string) {
	ast.Inspect(expr, func(node ast.Node) bool {
		if ident, ok := node.(*ast.Ident); ok && name == "" {
			name = ident.Name
		}
		return name == ""
	})
	return name
}
