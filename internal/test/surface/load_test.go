package surface

import (
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

const (
	module = "github.com/sandbox/sandbox"
	root   = "../../.."
)

// library is the module's compiled packages, and all that they import.
type library struct {
	types.Importer
	all    []string
	public []string
}

func load(t *testing.T) library {
	cmd := exec.Command(testenv.Program(t, "go"), "list", "-export", "-deps", "-f", "{{.ImportPath}} {{.Name}} {{.Export}}", "./...")
	cmd.Dir, cmd.Stderr = root, os.Stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	var l library
	exports := map[string]string{}
	for line := range strings.Lines(string(out)) {
		f := strings.SplitN(strings.TrimSpace(line), " ", 3)
		if len(f) < 3 || f[1] == "main" || slices.Contains(strings.Split(f[0], "/"), "internal") {
			continue
		}
		exports[f[0]], l.all = f[2], append(l.all, f[0])
		if strings.HasPrefix(f[0], module) {
			l.public = append(l.public, f[0])
		}
	}
	l.Importer = importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	return l
}
