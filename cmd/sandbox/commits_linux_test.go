package main

import (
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
