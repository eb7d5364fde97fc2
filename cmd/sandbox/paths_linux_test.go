package main

import (
	"strings"
	"testing"
)

func TestTildeInEveryPathFlag(t *testing.T) {
	u := userWith(t)
	u.write(u.home+"/p.toml", "version = 1\nenv = [\"A=from the file\"]\n")
	u.run("--policy=~/p.toml", "-c", `echo $A`).want(0).prints("from the file\n")

	u.write(u.home+"/file", "")
	build := []string{"vm", "build", "--image=~/image", "--guest=~/file"}
	for _, args := range [][]string{
		{"run", "--seccomp-profile=~/missing", "true"},
		{"run", "--allow=a.test", "--upstream-ca=~/missing", "true"},
		{"run", "--image=~/missing.tar", "true"},
		{"run", "--image=~/file", "--store=~/file/missing", "true"},
		{"mcp", "--policy=~/missing"},
		{"image", "pull", "~/missing.tar"},
		{"image", "pull", "--store=~/file/missing", "~/file"},
		{"image", "list", "--store=~/file/missing"},
		{"image", "prune", "--store=~/file/missing"},
		append(build, "--kernel=~/missing", "out"),
		append(build, "--kernel=~/file", "out"),
	} {
		if o := u.sandbox(args...); o.status == 0 || !strings.Contains(o.stderr, u.home+"/") {
			t.Errorf("want an error that names the home directory from %v", o)
		}
	}
	u.shell(`ls -A`).prints("")
}
