package cgroup

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/host"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// TestMain lets a test see what Find does in a process that starts elsewhere.
func TestMain(m *testing.M) {
	finders := map[string]func(Limits) (*Parent, error){"find": Find, "find-ready": FindReady}
	if len(os.Args) < 2 || finders[os.Args[1]] == nil {
		os.Exit(m.Run())
	}
	l := every
	l.Parent = strings.Join(os.Args[2:], "")
	p, err := finders[os.Args[1]](l)
	if err != nil {
		fmt.Println("refused:", err)
		return
	}
	fmt.Println("found:", p)
}

// expect runs cmd, whose $SELF is this program, and looks for each of want.
func expect(t *testing.T, cmd *exec.Cmd, want ...string) {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	cmd.Env = append(os.Environ(), "SELF="+self)
	out, err := cmd.CombinedOutput()
	for _, w := range want {
		if err != nil || !strings.Contains(string(out), w) {
			t.Errorf("want %q, got %v: %s", w, err, out)
		}
	}
}

func TestArrangingAV2Group(t *testing.T) {
	if p := parent(t, every); len(p.places) != 1 || !p.places[0].v2 {
		testenv.Lacks(t, "cgroup-v2", p.String())
	}
	home := func(t *testing.T) *Group { return create(t, Limits{Memory: 256 << 20, CPUs: 2, PIDs: 64}) }
	untouched := func(t *testing.T, g *Group) {
		t.Helper()
		if enabled, err := read(g.Path(), "cgroup.subtree_control"); err != nil || strings.TrimSpace(enabled) != "" || len(children(g.Path())) > 0 {
			t.Errorf("the group was changed: %q, %v, %v", enabled, children(g.Path()), err)
		}
	}
	t.Run("alone with its children", func(t *testing.T) {
		g := home(t)
		expect(t, shell(g, `sleep 60 >/dev/null 2>&1 & exec "$SELF" find`), "found: cgroup v2 (memory, cpu, pids) beneath "+g.Path()+"\n")
		if moved, err := processes(g.Path() + "/" + callerLeaf); len(moved) != 1 {
			t.Errorf("the caller's leaf holds %v, %v", moved, err)
		}
	})
	t.Run("with a stranger", func(t *testing.T) {
		g := home(t)
		expect(t, shell(g, `"$SELF" find; true`), "refused:", "shares its group", remedyDelegate(host.Observe()))
		untouched(t, g)
	})
	t.Run("delegated, twice", func(t *testing.T) {
		g := home(t)
		must(t, unix.Setxattr(g.Path(), "user.delegate", []byte("1"), 0))
		expect(t, shell(g, `"$SELF" find >/dev/null; "$SELF" find-ready; true`), "found:", g.Path()+"\n")
	})
	t.Run("unasked", func(t *testing.T) {
		g := home(t)
		expect(t, shell(g, `exec "$SELF" find-ready`), "refused:")
		untouched(t, g)
	})
	t.Run("named and empty", func(t *testing.T) {
		g := home(t)
		expect(t, exec.Command("/bin/sh", "-c", `"$SELF" find "$0"`, g.Path()), "found:", g.Path()+"\n")
	})
	t.Run("named and occupied", func(t *testing.T) {
		g := home(t)
		started(t, shell(g, "echo up; exec sleep 60"))
		expect(t, exec.Command("/bin/sh", "-c", `"$SELF" find "$0"`, g.Path()), "refused:", "name an empty group")
		untouched(t, g)
	})
	t.Run("without the controllers", func(t *testing.T) {
		g := home(t)
		inner := leaf(t, g)
		must(t, write(g.Path(), "cgroup.subtree_control", "-cpu"))
		expect(t, shell(inner, `exec "$SELF" find`), "refused:", "has no cpu controller")
	})
}

func TestNamedParent(t *testing.T) {
	outer := create(t, Limits{PIDs: 16})
	all, err := readLayout()
	must(t, err)
	name := path.Join(all.holder(pids).home(), path.Base(outer.places[0].dir))

	inner := create(t, Limits{PIDs: 4, Parent: name})
	if got := path.Dir(inner.places[0].dir); got != outer.places[0].dir {
		t.Errorf("made beneath %s, want %s", got, outer.places[0].dir)
	}
	_, err = Find(Limits{PIDs: 4, Parent: name + "/misspelt"})
	if !errors.Is(err, spec.ErrUnsupported) || !strings.Contains(err.Error(), "misspelt") {
		t.Errorf("a missing parent: %v", err)
	}
	if _, err := parent(t, Limits{PIDs: 4}).Create(every); err == nil {
		t.Error("limits were accepted that the parent cannot enforce")
	}
}

// TestSystemd follows each remedy under a real systemd, which only the lab's
// guest offers for this purpose.
func TestSystemd(t *testing.T) {
	if os.Getenv("SANDBOX_LAB_HOST") != "systemd" {
		testenv.Lacks(t, "lab-host", "run the lab with -host systemd")
	}
	const (
		service = `systemd-run -q --wait --pipe -E SELF `
		login   = service + `-p User=nobody -p PAMName=login `
		asUser  = "systemd-run --user --scope -p Delegate=yes"
		asRoot  = "systemd-run --scope -p Delegate=yes"
	)
	for _, c := range []struct{ name, script, want string }{
		{"root's service", service + `"$SELF" find`, asRoot},
		{"root's delegated service", service + `-p Delegate=yes "$SELF" find`, "found:"},
		{"root's remedy", asRoot + ` sh -c '"$SELF" find; true'`, "found:"},
		{"a user's service", service + `-p User=nobody "$SELF" find`, asUser},
		{"a user's delegated service", service + `-p User=nobody -p Delegate=yes "$SELF" find`, "found:"},
		{"a login", login + `"$SELF" find`, asUser},
		{"a terminal's scope", login + `systemd-run --user --scope -u terminal sh -c '"$SELF" find; true'`, asUser},
		{"a user's remedy", login + asUser + ` sh -c '"$SELF" find; true'`, "found:"},
	} {
		t.Run(c.name, func(t *testing.T) { expect(t, exec.Command("/bin/sh", "-c", c.script), c.want) })
	}
}
