package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestMissingCredentialsAreExplained(t *testing.T) {
	u := userWith(t)
	u.write(u.home+"/.npmrc", "registry=https://npm.test/\n//npm.test/:_authToken=hunter2\n")
	const fails = "echo npm error code E401 >&2; exit 1"
	u.run("true").want(0).silent()
	u.run("--explain", "-c", fails).want(1, "npm.test may answer 401")
	for text, want := range map[string]bool{"npm error code E401": true, "reading https://a.test/: 401 Unauthorized": true, "main.go:401: no": false} {
		if got := (&tail{data: []byte(text)}).looksUnauthorized(); got != want {
			t.Errorf("%q gets the hint: %v", text, got)
		}
	}
}

func TestSettingsAdviseFlags(t *testing.T) {
	u := userWith(t)
	u.write(u.home+"/.npmrc", "registry=http://localhost:4873/\n")
	u.run("--explain", "true").want(0, "--host-port 4873")
	u.run("--explain", "--host-port", "4873", "true").want(0).silent()
	cmd := u.command("run", "true")
	cmd.Env = append(cmd.Env, "CFLAGS=-O2 -DNAME=text")
	u.finish(cmd).want(0, "--env CFLAGS")
}

func TestKeptCommitsKeepTheirLFSFiles(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	testenv.Program(t, "git-lfs")
	u := userWith(t)
	onHost := func(script string) string {
		cmd := exec.Command("sh", "-ec", script)
		cmd.Dir, cmd.Env = u.dir, []string{"HOME=" + u.home, "PATH=" + os.Getenv("PATH")}
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", script, err, out)
		}
		return string(out)
	}
	u.write(u.home+"/.gitconfig", "[user]\nname = a\nemail = a@example.test\n")
	onHost(`git lfs install --skip-repo; git init -q; git lfs track '*.bin'; git add -A; git commit -qm first`)
	o := u.run("--apply", "--state-dir", t.TempDir(), "-c", "echo one >a.bin; git add -A; git commit -qm a; echo two >a.bin").want(0, "git lfs fetch")
	for line := range strings.Lines(o.stderr) {
		if _, advice, ok := strings.Cut(line, ": git "); ok {
			onHost("git " + advice)
		}
	}
	if got := onHost(`git show refs/sandbox/last-commit:a.bin | git lfs smudge`); got != "one\n" {
		t.Errorf("the kept commit has %q", got)
	}
}
