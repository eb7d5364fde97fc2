package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// Every layer works here, but no command can run in this directory.
func TestDoctorFailsWhereRunDoes(t *testing.T) {
	testenv.Slow(t)
	u := userWith(t)
	const inRemoved = `mkdir gone && cd gone && rmdir ../gone && exec "$0" "$@"`
	u.shell(inRemoved, "run", "true").want(125)
	if o := u.shell(inRemoved, "doctor").want(1); strings.Contains(o.stdout, "work here") || strings.Contains(o.stdout, " enforced  ") {
		t.Errorf("got %v", o)
	}
	o := u.shell(inRemoved, "doctor", "--json").want(1)
	if v := decode[verdict](o); v.OK || v.Error == "" || decode[sandbox.Report](o).Layer(sandbox.Seccomp).Enforced {
		t.Errorf("got %v", o)
	}
}

func TestDoctorInTheHomeDirectory(t *testing.T) {
	testenv.Slow(t)
	u := userWith(t)
	u.dir = u.home
	if o := u.sandbox("doctor").want(0); !strings.Contains(o.stdout, "your home directory") || !strings.Contains(o.stdout, "--no-workspace` works") {
		t.Errorf("got %v", o)
	}
	if left, _ := os.ReadDir(u.home); len(left) > 0 {
		t.Errorf("doctor left %v", left)
	}
}

func TestDoctorPrintsTheProfileOfItsOwnFile(t *testing.T) {
	testenv.Slow(t)
	u := newUser(t)
	binary, err := os.ReadFile(self())
	must(t, err)
	program := u.write(`a b/*"{x}`, string(binary))
	must(t, os.Chmod(filepath.Dir(program), 0o777))
	must(t, os.Symlink(program, u.dir+"/link"))
	o := u.shell("./link doctor --apparmor-profile").want(0, "users other than root can write")
	if !strings.Contains(o.stdout, `/a\x20b/\x2a\x22\x7bx\x7d" flags=(unconfined) {`) || strings.Contains(o.stdout, "other than root") {
		t.Errorf("got %v", o)
	}
	u.sandbox("doctor", "--apparmor-profile", "--json").want(125, "no other flag")
}
