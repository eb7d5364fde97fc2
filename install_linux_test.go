package sandbox_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/testenv"
	"github.com/sandbox/sandbox/internal/wire"
)

const installModule = "github.com/sandbox/sandbox"

// installSources is a user's module. Its program runs a command through Run and
// through Wrap, and its init leaves a mark in the file that the linker names.
var installSources = map[string]string{
	"go.mod": "module example.test/user\n\ngo 1.26.0\n",
	"app/app.go": `package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"` + installModule + `"
)

var Marks string

func init() {
	if f, err := os.OpenFile(Marks, os.O_WRONLY|os.O_APPEND, 0); err == nil {
		f.WriteString("init ")
		f.Close()
	}
}

func Main() {
	sb, err := sandbox.New()
	if err != nil {
		fmt.Println(errors.Is(err, sandbox.ErrUnsupported), err)
		return
	}
	defer sb.Close()
	res, err := sb.Run(context.Background(), sandbox.Shell("printf run"))
	if err != nil {
		panic(err)
	}
	cmd := exec.Command("printf", "wrap")
	if err := sb.Wrap(cmd); err != nil {
		panic(err)
	}
	out, err := cmd.CombinedOutput()
	fmt.Printf("%s %v %s %v\n", res.Stdout, res.Layers, out, err)
}
`,
	"main.go": `package main

import (
	"os"

	"example.test/user/app"
)

func Main() { app.Main() }

func main() {
	if len(os.Args) > 1 {
		if err := os.Remove(os.Args[0]); err != nil {
			panic(err)
		}
	}
	Main()
}
`,
	"cgo.go": `package main

import "C"

//export CMain
func CMain() { Main() }
`,
	"testdata/host.c": "void CMain(void);\nint main(void) { CMain(); return 0; }\n",
	"host/main.go": `package main

import (
	"os"
	"plugin"
	"runtime"
)

// Keeps main on the main thread, and every other goroutine off it.
func init() { runtime.LockOSThread() }

func main() {
	if os.Args[2] == "main" {
		call()
		return
	}
	done := make(chan struct{})
	go func() { call(); close(done) }()
	<-done
}

func call() {
	p, err := plugin.Open(os.Args[1])
	if err != nil {
		panic(err)
	}
	f, err := p.Lookup("Main")
	if err != nil {
		panic(err)
	}
	f.(func())()
}
`,
}

// installUser is somebody with a module outside the checkout, and no network.
type installUser struct {
	dir, checkout string
	env           []string
	works         string // what the program prints on this host
}

func newInstallUser(t *testing.T) installUser {
	testenv.Heavy(t)
	testenv.Program(t, "go")
	u := installUser{dir: makeTree(t, installSources)}
	u.works = fmt.Sprintf("run %v wrap <nil>\n", runScript(t, newSandbox(t), "true").Layers)
	u.checkout, _ = os.Getwd()
	if !strings.HasPrefix(hostFile("go.mod"), "module "+installModule+"\n") {
		testenv.Lacks(t, "checkout", "the test runs away from its sources")
	}
	u.env = append(os.Environ(), "GOPROXY=off", "GOSUMDB=off", "GOPRIVATE=", "GONOPROXY=none", "GOTOOLCHAIN=local", "GOWORK=off",
		"GOFLAGS=-buildvcs=false -modcacherw", "CGO_ENABLED=0", "GOCOVERDIR="+t.TempDir())
	for _, args := range [][]string{{"mod", "graph"}, {"list", "-deps", "./cmd/sandbox"}} {
		cmd := exec.Command("go", args...)
		cmd.Env = u.env
		if _, err := cmd.Output(); err != nil {
			testenv.Lacks(t, "module-cache", "run `go mod download` first: "+err.Error())
		}
	}
	cache := strings.TrimSpace(u.run(t, "go", "env", "GOMODCACHE"))
	return u.with("GOPROXY=file://" + filepath.Join(cache, "cache", "download"))
}

func (u installUser) with(env ...string) installUser {
	u.env = append(u.env[:len(u.env):len(u.env)], env...)
	return u
}

func (u installUser) run(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir, cmd.Env = u.dir, u.env
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", args, err, out)
	}
	return string(out)
}

func (u installUser) build(t *testing.T, name string, flags ...string) string {
	t.Helper()
	path := filepath.Join(u.dir, "bin", name)
	u.run(t, append([]string{"go", "build", "-o", path, "-ldflags", "-X 'example.test/user/app.Marks=" + u.dir + "/marks'"}, flags...)...)
	return path
}

func (u installUser) wantWorking(t *testing.T, args ...string) {
	t.Helper()
	// Writable by all, so that no helper's change of user could hide a mark.
	marks := u.dir + "/marks"
	if err := errors.Join(os.WriteFile(marks, nil, 0o666), os.Chmod(marks, 0o666)); err != nil {
		t.Fatal(err)
	}
	if got := u.run(t, args...); got != u.works {
		t.Errorf("got %q, want %q", got, u.works)
	}
	if got := hostFile(marks); got != "init " {
		t.Errorf("the importer's init left %q, want one mark", got)
	}
}

func (u installUser) wantUnsupported(t *testing.T, cause string, args ...string) {
	t.Helper()
	if got := u.run(t, args...); !strings.HasPrefix(got, "true sandbox: ") || !strings.Contains(got, cause) {
		t.Errorf("got %q, want ErrUnsupported and %q", got, cause)
	}
}

func installCopy(t *testing.T, binary string, mode os.FileMode) string {
	t.Helper()
	path := t.TempDir() + "/copy"
	// By cp, since a child of a parallel test could inherit a file that we were writing.
	onHost(t, "/", `cp "$1" "$2"`, binary, path)
	if err := os.Chmod(path, mode); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestInstallFromAGitURL(t *testing.T) {
	u := newInstallUser(t)
	testenv.Program(t, "git")
	repo := t.TempDir()
	onHost(t, u.checkout, `export GIT_DIR="$1"; git init -q --bare; export GIT_WORK_TREE=.; git add .; git commit -qm all; git tag v0.1.0`, repo)
	u = u.with("GOMODCACHE="+t.TempDir(), "GOBIN="+u.dir+"/bin", "GONOPROXY="+installModule, "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repo+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+installModule)

	u.run(t, "go", "get", installModule+"@v0.1.0")
	u.wantWorking(t, u.build(t, "user"))

	u.run(t, "go", "install", installModule+"/cmd/sandbox@v0.1.0")
	if got := u.run(t, u.dir+"/bin/sandbox", "run", "--no-toolchains", "--", "head", "-1", "go.mod"); got != "module example.test/user\n" {
		t.Errorf("the installed command printed %q", got)
	}
}

func TestInstallByReplaceInEveryKindOfBinary(t *testing.T) {
	u := newInstallUser(t)
	u.run(t, "go", "mod", "edit", "-replace", installModule+"="+u.checkout)
	u.run(t, "go", "get", installModule+"@v0.0.0")
	static := u.build(t, "static")

	t.Run("static", func(t *testing.T) { u.wantWorking(t, static) })
	t.Run("mode 0700", func(t *testing.T) { u.wantWorking(t, installCopy(t, static, 0o700)) })
	t.Run("deleted", func(t *testing.T) { u.wantWorking(t, installCopy(t, static, 0o755), "delete yourself") })
	t.Run("set-id", func(t *testing.T) { u.testSetID(t, installCopy(t, static, 0o755)) })

	withC := func(name string, test func(t *testing.T, u installUser)) {
		t.Run(name, func(t *testing.T) {
			testenv.Program(t, "gcc")
			test(t, u.with("CGO_ENABLED=1"))
		})
	}
	withC("cgo", func(t *testing.T, u installUser) { u.wantWorking(t, u.build(t, "cgo")) })
	withC("race and cover", func(t *testing.T, u installUser) {
		u.wantWorking(t, u.build(t, "race", "-race", "-cover", "-coverpkg", "example.test/user/...,"+installModule+"/..."))
	})
	// These two compile their packages alike, and so share the work.
	withC("PIE", func(t *testing.T, u installUser) { u.wantWorking(t, u.build(t, "pie", "-buildmode=pie")) })
	withC("c-shared", func(t *testing.T, u installUser) {
		u.run(t, "gcc", "-o", "bin/c-host", "testdata/host.c", u.build(t, "libuser.so", "-buildmode=c-shared"))
		u.wantUnsupported(t, "c-shared", u.dir+"/bin/c-host")
	})
	withC("plugin", func(t *testing.T, u installUser) {
		host, plugin := u.build(t, "host", "./host"), u.build(t, "user.so", "-buildmode=plugin")
		for _, thread := range []string{"main", "other"} {
			u.wantUnsupported(t, "plugin", host, plugin, thread)
		}
	})
}

func (u installUser) testSetID(t *testing.T, binary string) {
	testenv.Root(t)
	var fs unix.Statfs_t
	if nnp, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0); nnp == 1 || unix.Statfs(binary, &fs) != nil || fs.Flags&unix.ST_NOSUID != 0 {
		testenv.Lacks(t, "set-id", "set-id bits have no effect here")
	}
	// To a group without rights, so that the file is never a way up.
	if err := errors.Join(os.Chown(binary, -1, 65534), os.Chmod(binary, 0o750|os.ModeSetgid)); err != nil {
		t.Fatal(err)
	}
	u.wantUnsupported(t, "set-id", binary)
	for _, part := range []string{wire.ArgHelper, wire.ArgWarden, wire.ArgProxy} {
		cmd := &exec.Cmd{Path: binary, Args: []string{part}}
		if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 125 || !strings.Contains(string(out), "refusing") {
			t.Errorf("as %s: %v, %q", part, cmd.ProcessState, out)
		}
	}
}
