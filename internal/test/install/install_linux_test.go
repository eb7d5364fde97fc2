// Package install_test builds a user's module against this one in every build mode
// that Go offers. It is a package of its own because, with an empty build cache,
// that takes much of the time that go test allows one package.
package install_test

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/helper/wire"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestInstallFromAGitURL(t *testing.T) {
	u := newUser(t)
	testenv.Program(t, "git")
	repo := t.TempDir()
	u.with("GIT_DIR="+repo, "GIT_CONFIG_GLOBAL=/dev/null").run(t, "sh", "-ec", `cd "$1"; git init -q --bare; export GIT_WORK_TREE=.
		git add .; git -c user.name=t -c user.email=t@example.test commit -qm all; git tag v0.1.0`, "sh", u.checkout)
	u = u.with("GOMODCACHE="+t.TempDir(), "GOBIN="+u.dir+"/bin", "GONOPROXY="+module, "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repo+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)

	u.run(t, "go", "get", module+"@v0.1.0")
	u.wantWorking(t, u.build(t, "user"))

	u.run(t, "go", "install", module+"/cmd/sandbox@v0.1.0")
	if got := u.run(t, u.dir+"/bin/sandbox", "run", "--no-toolchains", "--", "head", "-1", "go.mod"); got != "module example.test/user\n" {
		t.Errorf("the installed command printed %q", got)
	}
}

func TestInstallByReplaceInEveryKindOfBinary(t *testing.T) {
	u := newUser(t)
	u.run(t, "go", "mod", "edit", "-replace", module+"="+u.checkout)
	u.run(t, "go", "get", module+"@v0.0.0")
	static := u.build(t, "static")

	t.Run("static", func(t *testing.T) { u.wantWorking(t, static) })
	t.Run("mode 0700", func(t *testing.T) { u.wantWorking(t, u.copy(t, static, 0o700)) })
	t.Run("deleted", func(t *testing.T) { u.wantWorking(t, u.copy(t, static, 0o755), "delete yourself") })
	t.Run("set-id", func(t *testing.T) { u.testSetID(t, u.copy(t, static, 0o755)) })

	withC := func(name string, test func(t *testing.T, u user)) {
		t.Run(name, func(t *testing.T) {
			testenv.Program(t, "gcc")
			test(t, u.with("CGO_ENABLED=1"))
		})
	}
	withC("cgo", func(t *testing.T, u user) { u.wantWorking(t, u.build(t, "cgo")) })
	withC("race and cover", func(t *testing.T, u user) {
		u.wantWorking(t, u.build(t, "race", "-race", "-cover", "-coverpkg", "example.test/user/...,"+module+"/..."))
	})
	// PIE and c-shared compile packages with the same flags, so they share the build
	// cache.
	withC("PIE", func(t *testing.T, u user) { u.wantWorking(t, u.build(t, "pie", "-buildmode=pie")) })
	withC("c-shared", func(t *testing.T, u user) {
		u.run(t, "gcc", "-o", "bin/c-host", "c/host.c", u.build(t, "libuser.so", "-buildmode=c-shared"))
		u.wantUnsupported(t, "c-shared", u.dir+"/bin/c-host")
	})
	withC("plugin", func(t *testing.T, u user) {
		host, plugin := u.build(t, "host", "./host"), u.build(t, "user.so", "-buildmode=plugin")
		for _, thread := range []string{"main", "other"} {
			u.wantUnsupported(t, "plugin", host, plugin, thread)
		}
	})
}

func (u user) testSetID(t *testing.T, binary string) {
	testenv.Root(t)
	var fs unix.Statfs_t
	if nnp, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0); nnp == 1 || unix.Statfs(binary, &fs) != nil || fs.Flags&unix.ST_NOSUID != 0 {
		testenv.Lacks(t, "set-id", "set-id bits have no effect here")
	}
	// The file is set-gid to a group without rights, so it can never grant a privilege.
	if err := errors.Join(os.Chown(binary, -1, 65534), os.Chmod(binary, 0o750|os.ModeSetgid)); err != nil {
		t.Fatal(err)
	}
	u.wantUnsupported(t, "set-id", binary)
	for _, part := range []string{wire.ArgForker, wire.ArgStandIn} {
		cmd := &exec.Cmd{Path: binary, Args: []string{part}}
		if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 125 || !strings.Contains(string(out), "refusing") {
			t.Errorf("as %s: %v, %q", part, cmd.ProcessState, out)
		}
	}
}
