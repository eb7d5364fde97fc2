package main

import (
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// committer is a user whose project is a repository. One commit holds the file f
// and whatever the script makes.
func committer(t *testing.T, script string) *user {
	t.Helper()
	testenv.Program(t, "git")
	u := userWith(t, sandbox.Overlay)
	u.write(u.home+"/.gitconfig", "[user]\nname = t\nemail = t@example.test\n")
	u.shell(`set -e; git init -q; echo 1 >f; ` + script + `; git add -A; git commit -qm first`).want(0)
	return u
}

// commitAll edits f, commits everything in both usual ways, and prints what the
// commits changed.
const commitAll = `echo 2 >>f && git commit -qam x && echo 3 >>f && git add -A && git commit -qm y && git diff --name-only HEAD~2 HEAD`

var waysToCommit = []string{"--writable-git", "--cow"}

func TestTrackedEnvFileIsNotCommittedEmpty(t *testing.T) {
	testenv.Slow(t)
	for _, flag := range waysToCommit {
		u := committer(t, `echo A=1 >.env.test; echo B=1 >.env`)
		u.run(flag, "-c", `git status --short && cat .env.test .env && `+commitAll).want(0).prints("A=1\nB=1\nf\n").silent()
		u.shell(`git status --short`).prints("")
	}
	u := committer(t, `echo B=1 >.env`)
	u.run("--apply", "-c", `echo B=2 >.env`).want(0)
	u.wantFile(".env", "B=2\n")
}

func TestLocalEditOfATrackedEnvFileStaysOut(t *testing.T) {
	testenv.Slow(t)
	for _, flag := range waysToCommit {
		u := committer(t, `echo A=1 >.env.test; chmod +x .env.test`)
		u.shell(`echo KEY=hunter2 >>.env.test`).want(0)
		u.run(flag, "-c", `git status --short && cat .env.test && ! (echo >.env.test) 2>/dev/null && `+commitAll).
			want(0, ".env.test", "--unmask").prints("A=1\nf\n")
		u.run(flag, "--explain", "-c", `echo x >>.env.test`).want(1, "placeholder for the host's file; --unmask")
		u.wantFile(".env.test", "A=1\nKEY=hunter2\n")
	}
}

func TestTrackedSettingsAreNotCommittedScrubbed(t *testing.T) {
	u := committer(t, `printf '[x]\ntoken = public\n' >shared.conf; git config include.path ../shared.conf`)
	u.run("--writable-git", "-c", commitAll).want(0).prints("f\n")
	u.shell(`echo 'password = hunter2' >>shared.conf`).want(0)
	u.run("--writable-git", "-c", `! grep hunter2 shared.conf && `+commitAll).want(0).prints("f\n")
}

func TestHiddenTrackedPathsAreNotCommittedEmpty(t *testing.T) {
	testenv.Slow(t)
	for _, flag := range waysToCommit {
		u := committer(t, `mkdir keys; echo k >keys/a; echo k >'my [1].key'; echo k >run.key; chmod +x run.key`)
		u.run(flag, "--hide", "keys", "--hide", "my [1].key", "--hide", "run.key", "-c", `cat *.key && ls -A keys && `+commitAll).
			want(0, "git tracks", "/keys", "run.key").prints("f\n")
		u.shell(`git status --short`).prints("")
	}
}

func TestUntrackedMasksAreNotAdded(t *testing.T) {
	testenv.Slow(t)
	for _, flag := range waysToCommit {
		u := committer(t, `true`)
		u.shell(`echo hunter2 | tee .env '#a [1].key '`).want(0)
		u.run(flag, "--hide", "#a [1].key ", "-c", commitAll).want(0).prints("f\n").silent()
		u.shell(`git status --short | wc -l`).prints("2\n")

		u.shell(`rm .git/info/exclude`).want(0)
		u.run(flag, "-c", `true`).want(0, ".env", "git add")
		u.write(".gitignore", ".env\n")
		u.run(flag, "-c", `true`).want(0).silent()
	}
}

func TestGrantThatWritesThroughIsSaid(t *testing.T) {
	u := userWith(t, sandbox.Overlay)
	u.write(".env.test", "A=1\n")
	u.run("--cow", "--rw", ".env.test", "-c", `echo x >>.env.test`).want(0, ".env.test", "for real", "--unmask")
	u.wantFile(".env.test", "A=1\nx\n")
	u.run("--rw", ".env.test", "-c", `true`).want(0).silent()
}

func TestUnmaskDoesNotWriteThrough(t *testing.T) {
	testenv.Slow(t)
	u := userWith(t, sandbox.Overlay)
	u.write(".env", "A=1\n")
	u.write(".env.prod", "hunter2\n")
	u.run("--cow", "--explain", "-c", `echo x >>.env`).want(1, "--unmask")
	o := u.run("--diff", "--unmask", ".env", "-c", `cat .env.prod && echo x >>.env`).want(0, ".env.prod")
	if !strings.HasSuffix(o.stdout, " A=1\n+x\n") {
		t.Errorf("the diff lacks the edit: %v", o)
	}
	u.wantFile(".env", "A=1\n")
	u.write("p.toml", "version = 1\n[files]\nunmasked = [\".env\"]\n")
	u.run("--apply", "--policy", "p.toml", "-c", `sed -i s/1/2/ .env`).want(0)
	u.wantFile(".env", "A=2\n")
}
