package main

import (
	"os"
	"testing"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestCommitsLand(t *testing.T) {
	testenv.Slow(t)
	const identity = "export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@example.test GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@example.test; "
	const work = identity + "git checkout -qb topic && echo new > edited && git stash -q && git stash pop -q && git commit -qam inside"
	const check = "git fsck 2>&1 --no-dangling && git status --short && git log --format=%s topic"
	for name, land := range map[string]func(u *user){
		"direct": func(u *user) {
			u.run("-c", work).want(128, "--commits")
			u.run("--commits", "-c", work).want(0)
		},
		"apply": func(u *user) {
			u.run("--commits", "--apply", "--state-dir", u.t.TempDir(), "-c", work).want(0).silent()
		},
		"remembered": func(u *user) {
			u.in("s", work, "--commits").want(0)
			u.session("apply", "s").want(0).silent()
			u.session("rm", "s").want(0)
		},
		"afterwards": func(u *user) {
			u.in("s", work).want(0)
			u.session("apply", "s").want(0, "sandbox session apply --commits s")
			u.session("rm", "s").want(125, "commits or branches")
			u.session("apply", "--commits", "s").want(0).silent()
			u.session("rm", "s").want(0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			u := sessionUser(t)
			u.shell(initRepository).want(0)
			land(u)
			u.shell(check).want(0).prints("inside\nfirst\n")
		})
	}
}

func TestOnlyCommitsThatDidNotLandAreKept(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	const commit = "git -c user.name=t -c user.email=t@example.test commit -qam inside --allow-empty"
	u, state := projectWithFiles(t), t.TempDir()
	u.shell("git init -q; git add .; git commit -qm first").want(0)
	wantCommits := func(count string) {
		t.Helper()
		u.shell("git status --short; git rev-list --count HEAD").want(0).prints(count + "\n")
	}
	u.run("--commits", "-c", "echo z >>edited; "+commit).want(0).silent()
	u.run("--commits", "--apply", "--state-dir", state, "-c", "echo z >>edited; "+commit+"; git gc -q").want(0).silent()
	wantCommits("3")
	if kept, _ := os.ReadDir(state); len(kept) > 0 {
		t.Errorf("%v was kept, although all has landed", kept)
	}

	// Commits that were not applied are left out, and there is no patch without files.
	kept := named(t, u.run("--commits", "--apply", "--state-dir", state, "-c", commit+"; false").want(1, "git fetch").stderr, state)
	u.shell(`git --git-dir="$1" rev-list --count --all`, kept).want(0).prints("4\n")
	wantCommits("3")
}
