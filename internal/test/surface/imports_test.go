package surface

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

// rootModules is all that an importer of the root package links. None is for a
// command line, MCP or a registry.
var rootModules = []string{
	"github.com/bmatcuk/doublestar/v4",
	"github.com/cilium/ebpf",
	"github.com/erofs/go-erofs",
	"github.com/fxamacker/cbor/v2",
	"github.com/landlock-lsm/go-landlock",
	"github.com/moby/profiles/seccomp",
	"github.com/moby/sys/mountinfo",
	"github.com/moby/sys/user",
	"github.com/opencontainers/runtime-spec",
	"github.com/pelletier/go-toml/v2",
	"github.com/rogpeppe/go-internal",
	"github.com/x448/float16",
	"go.yaml.in/yaml/v3",
	"golang.org/x/net",
	"golang.org/x/sync",
	"golang.org/x/sys",
	"golang.org/x/text",
	"kernel.org/pub/linux/libs/security/libcap/psx",
	"mvdan.cc/sh/v3",
}

func TestRootImports(t *testing.T) {
	cmd := exec.Command(testenv.Program(t, "go"), "list", "-deps", "-f", "{{.ImportPath}} {{with .Module}}{{.Path}}{{end}}", module)
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux"), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	var modules []string
	for line := range strings.Lines(string(out)) {
		pkg, from, _ := strings.Cut(strings.TrimSpace(line), " ")
		if pkg == "testing" || pkg == "github.com/cilium/ebpf/rlimit" {
			t.Errorf("%s has an effect on every importer", pkg)
		}
		if from != "" && from != module {
			modules = append(modules, from)
		}
	}
	slices.Sort(modules)
	modules = slices.Compact(modules)
	if !slices.Equal(modules, rootModules) {
		t.Errorf("the root package links\n%s", strings.Join(modules, "\n"))
	}
}
