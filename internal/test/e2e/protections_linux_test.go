package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/landlock"
	"github.com/sandbox/sandbox/rootfs"
)

// These tests check that a command cannot leave files behind that weaken the next
// sandbox.

func TestScrubbingRevealsNothing(t *testing.T) {
	const secret = "token = x\nhunter2\n" // the first line makes it worth scrubbing
	t.Run("of a masked file", func(t *testing.T) {
		work := makeTree(t, map[string]string{".env": secret, "keys": secret, ".git/config": "->../.env", ".git/config.worktree": "->../keys"})
		wantOutput(t, newSandbox(t, sandbox.WithWorkspace(work), sandbox.WithHidden(work+"/keys")), "", `cat .env keys .git/config*`)
	})
	t.Run("of another user's file", func(t *testing.T) {
		testenv.Root(t)
		dir := makeTree(t, map[string]string{"ro/theirs": secret, "work/theirs": secret,
			"work/.git/config": "->../../ro/theirs", "work/.git/config.worktree": "->../theirs"})
		onHost(t, dir, `chown 1234:1234 */theirs && chmod 600 */theirs`)
		wantOutput(t, newSandbox(t, sandbox.WithWorkspace(dir+"/work"), sandbox.WithReadOnly(dir+"/ro")), "", `cat .git/config* 2>/dev/null; true`)
	})
}

func TestLockedDirectoryKeepsItsMasks(t *testing.T) {
	for _, locked := range []string{"deploy", ".git"} {
		work := makeTree(t, map[string]string{"deploy/key": "hunter2", ".git/config": "token = hunter2\n"})
		t.Cleanup(func() { _ = os.Chmod(work+"/"+locked, 0o700) })
		sb := newSandbox(t, sandbox.WithWorkspace(work, rootfs.WritableGit()), sandbox.WithHidden(work+"/deploy/key"))
		output(t, sb, `chmod 0 $1`, locked)
		res, err := sb.Run(t.Context(), sandbox.Shell(`chmod 700 deploy .git; cat deploy/key .git/config`))
		if os.Geteuid() == 0 {
			if err != nil || len(res.Stdout) > 0 {
				t.Errorf("%s: %+v, %v", locked, res, err)
			}
		} else if err == nil || !strings.Contains(err.Error(), work+"/"+locked+" is not readable") {
			t.Errorf("%s: %+v, %v", locked, res, err)
		}
	}
}

func TestWhatTheHostsGitRunsStaysReadOnly(t *testing.T) {
	testenv.Slow(t)
	dir := repositories(t) + "/clone"
	addFiles(t, dir, map[string]string{".husky/_/pre-commit": "", "shared.conf": "[include]\npath = more.conf\n", "more.conf": ""})
	onHost(t, dir, `
		git config core.hooksPath .husky/_ && git config include.path ../shared.conf
		git -c protocol.file.allow=always submodule add -q ../library unused && git commit -qm third
		git -C unused remote set-url origin https://me:hunter2@example.test/r && git submodule deinit -q unused`)
	scripts := []string{`touch .gitmodules`, `touch unused/.git`, `touch .husky/_/post-commit`, `touch shared.conf`, `touch more.conf`}
	sb := newSandbox(t, sandbox.WithWorkspace(dir))
	for _, script := range append(scripts, `mv .husky h`) {
		wantRefused(t, sb, script)
	}
	onHost(t, dir, `grep -rq hunter2 .git`)
	wantOutput(t, sb, "", `git status >/dev/null && touch .husky/other && ! grep -r hunter2 .git`)
	output(t, newSandbox(t, sandbox.WithWorkspace(dir, rootfs.WritableGit())), strings.Join(scripts, " && "))
}

func TestAnotherWorkspaceCannotPoseAsAGitDirectory(t *testing.T) {
	for name, files := range map[string]map[string]string{
		"their parent": {"worktrees/a/.git": "gitdir: ../b", "worktrees/b/gitdir": "../a/.git"},
		"a worktree":   {"worktrees/a/.git": "gitdir: ../b/worktrees/x", "worktrees/b/worktrees/x/gitdir": "../../../a/.git"},
		"a submodule":  {"worktrees/a/.git": "gitdir: ../b", "worktrees/b/config": "[core]\nworktree = ../a\n"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := makeTree(t, files)
			wantOutput(t, newSandbox(t, sandbox.WithWorkspace(dir+"/worktrees/a")), "a", `ls ..`)
		})
	}
}

func TestHostileContentIsBounded(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	envFiles, includes := map[string]string{}, map[string]string{}
	for i := range 1001 {
		envFiles[fmt.Sprint(".env.", i)] = ""
	}
	includes[".git/config"] = "[include]\n" + strings.Repeat("path = config\n", 100000)
	for want, files := range map[string]map[string]string{"1001 .env files": envFiles, "limit of 32 MiB": includes} {
		newSandbox(t)
		if _, err := sandbox.New(sandbox.WithWorkspace(makeTree(t, files))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestHiddenPathIsNeverIgnored(t *testing.T) {
	newSandbox(t)
	dir := makeTree(t, map[string]string{"key": ""})
	_, err := sandbox.New(sandbox.Without(sandbox.Namespaces), sandbox.WithLandlock(landlock.ReadOnly(dir)), sandbox.WithHidden(dir+"/key"))
	if !errors.Is(err, sandbox.ErrConflict) {
		t.Errorf("inside a Landlock path: %v", err)
	}
	for _, name := range []string{"/proc/cpuinfo", "/dev/urandom"} {
		if _, err := sandbox.New(sandbox.WithHidden(name)); err == nil || !strings.Contains(err.Error(), name+" cannot be hidden") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestWithoutTheMicroVMADryRunStaysOne(t *testing.T) {
	dir := t.TempDir()
	sb := newSandbox(t, sandbox.WithWorkspace(dir), sandbox.WithMicroVM(firecracker.Config{Bundle: dir}), sandbox.Without(sandbox.MicroVM))
	output(t, sb, `echo x >new`)
	if hostFile(dir+"/new") != "" {
		t.Error("the write reached the host")
	}
}

func TestToolchainsUnderALinkedHomeStayNarrow(t *testing.T) {
	dir := makeTree(t, map[string]string{"home": "->real", "real/.local/bin/zig": "#!/bin/sh\necho zig", "real/.local/share/diary": "hunter2"})
	t.Setenv("HOME", dir+"/home")
	t.Setenv("PATH", dir+"/home/.local/bin:/usr/bin:/bin")
	wantOutput(t, newSandbox(t, sandbox.WithToolchains()), "zig", `zig; cat "$1/real/.local/share/diary" 2>/dev/null; true`, dir)
}

func TestRootGrantsBeneathAClosedDirectory(t *testing.T) {
	testenv.Root(t)
	dir := makeTree(t, map[string]string{"user/work/f": "mine", "user/private": "hunter2"})
	onHost(t, dir, `chown -R 1234:1234 user && chmod 700 user`)
	sb := newSandbox(t, sandbox.WithReadOnly(dir), sandbox.WithWorkspace(dir+"/user/work"), sandbox.WithHidden(dir+"/user/private"))
	wantOutput(t, sb, "minework", `cat f && touch new && ls ..`)
}

func TestRootMasksTheOwnersCredentials(t *testing.T) {
	testenv.Root(t)
	home := makeTree(t, map[string]string{".ssh/id": "hunter2", "notes": "notes"})
	passwd := makeTree(t, map[string]string{"passwd": "user:x:1234:1234::" + home + ":/bin/sh\n"}) + "/passwd"
	onHost(t, home, `chown -R 1234:1234 .`)
	caller := callerProcess(t, "caller", "", home, t.TempDir(), `cat notes; ls .ssh`)
	withOwnMounts(t, caller, `mount --bind "$0" /etc/passwd`, passwd)
	if out, err := caller.CombinedOutput(); err != nil || string(out) != "notes" {
		t.Errorf("%q, %v", out, err)
	}
}

func init() {
	roles["use a device"] = func(args []string) error {
		for _, opts := range [][]sandbox.Option{
			{sandbox.WithReadOnly(args[0]), sandbox.Without(sandbox.Landlock)},
			{sandbox.WithReadWrite(args[0])},
			{sandbox.WithReadOnly(args[0])},
		} {
			sb, err := sandbox.New(opts...)
			if err != nil {
				return err
			}
			cmd := sandbox.Command("sh", "-c", `cat "$0" && printf r; echo >"$0" && printf w; echo`, args[0])
			cmd.Stdout = os.Stdout
			_, err = sb.Run(context.Background(), cmd)
			err = errors.Join(err, sb.Close())
			if err != nil {
				return err
			}
		}
		return nil
	}
}

func TestReadOnlyDeviceCannotBeWritten(t *testing.T) {
	newSandbox(t)
	if _, err := os.Stat("/dev/net"); err != nil {
		testenv.Lacks(t, "tun", "the test needs a directory in /dev to cover")
	}
	caller := roleOnHost("use a device", "/dev/net/sink")
	withOwnMounts(t, caller, `mount -t tmpfs none /dev/net && mknod -m 666 "$0" c 1 3`, "/dev/net/sink") // another /dev/null
	if out, err := caller.CombinedOutput(); err != nil || string(out) != "rw\nrw\nr\n" {
		t.Errorf("%q, %v", out, err)
	}
}

// withOwnMounts runs a script before cmd, in a mount namespace that the host does not see.
func withOwnMounts(t *testing.T, cmd *exec.Cmd, script, arg string) {
	testenv.Root(t)
	cmd.Path = testenv.Program(t, "unshare")
	cmd.Args = append([]string{"unshare", "--mount", "--propagation", "private", "sh", "-c", script + ` && exec "$@"`, arg}, cmd.Args...)
}
