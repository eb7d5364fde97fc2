package install_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/sandboxtest"
)

const module = "github.com/sandbox/sandbox"

// user is a developer whose own module, outside this checkout, imports the library.
// The user has no network.
type user struct {
	dir, checkout string
	env           []string
	works         string // what the program prints on this host
}

func newUser(t *testing.T) user {
	testenv.Slow(t)
	testenv.Heavy(t)
	testenv.Program(t, "go")
	layers := sandboxtest.Run(t, testbox.New(t), sandbox.Command("true")).Layers
	u := user{dir: t.TempDir(), works: fmt.Sprintf("run %v wrap <nil>\n", layers)}
	u.checkout, _ = filepath.Abs("../../..")
	if mod, _ := os.ReadFile(u.checkout + "/go.mod"); !strings.HasPrefix(string(mod), "module "+module+"\n") {
		testenv.Lacks(t, "checkout", "the test runs away from its sources")
	}
	if err := errors.Join(os.CopyFS(u.dir, os.DirFS("testdata/user")),
		os.WriteFile(u.dir+"/go.mod", []byte("module example.test/user\n\ngo 1.26.0\n"), 0o644)); err != nil {
		t.Fatal(err)
	}
	u.env = append(os.Environ(), "GOPROXY=off", "GOSUMDB=off", "GOPRIVATE=", "GONOPROXY=none", "GOTOOLCHAIN=local", "GOWORK=off",
		"GOFLAGS=-buildvcs=false -modcacherw", "CGO_ENABLED=0", "GOCOVERDIR="+t.TempDir())
	for _, args := range [][]string{{"mod", "graph"}, {"list", "-deps", "./cmd/sandbox"}} {
		cmd := exec.Command("go", args...)
		cmd.Dir, cmd.Env = u.checkout, u.env
		if _, err := cmd.Output(); err != nil {
			testenv.Lacks(t, "module-cache", "run `go mod download` first: "+err.Error())
		}
	}
	cache := strings.TrimSpace(u.run(t, "go", "env", "GOMODCACHE"))
	return u.with("GOPROXY=file://" + filepath.Join(cache, "cache", "download"))
}

func (u user) with(env ...string) user {
	u.env = append(u.env[:len(u.env):len(u.env)], env...)
	return u
}

func (u user) run(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir, cmd.Env = u.dir, u.env
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", args, err, out)
	}
	return string(out)
}

func (u user) build(t *testing.T, name string, flags ...string) string {
	t.Helper()
	path := filepath.Join(u.dir, "bin", name)
	u.run(t, append([]string{"go", "build", "-o", path, "-ldflags", "-X 'example.test/user/app.Marks=" + u.dir + "/marks'"}, flags...)...)
	return path
}

func (u user) wantWorking(t *testing.T, args ...string) {
	t.Helper()
	// The importer's init appends to this file. Anyone may write it, so a helper that
	// ran that init would leave a mark whatever its user.
	marks := u.dir + "/marks"
	if err := errors.Join(os.WriteFile(marks, nil, 0o666), os.Chmod(marks, 0o666)); err != nil {
		t.Fatal(err)
	}
	if got := u.run(t, args...); got != u.works {
		t.Errorf("got %q, want %q", got, u.works)
	}
	if got, _ := os.ReadFile(marks); string(got) != "init " {
		t.Errorf("the importer's init left %q, want one mark", got)
	}
}

func (u user) wantUnsupported(t *testing.T, cause string, args ...string) {
	t.Helper()
	if got := u.run(t, args...); !strings.HasPrefix(got, "true sandbox: ") || !strings.Contains(got, cause) {
		t.Errorf("got %q, want ErrUnsupported and %q", got, cause)
	}
}

func (u user) copy(t *testing.T, binary string, mode os.FileMode) string {
	t.Helper()
	path := t.TempDir() + "/copy"
	// cp makes the copy. If this process wrote the file, a child forked meanwhile could
	// inherit the descriptor, and executing the file would fail with ETXTBSY.
	u.run(t, "cp", binary, path)
	if err := os.Chmod(path, mode); err != nil {
		t.Fatal(err)
	}
	return path
}
