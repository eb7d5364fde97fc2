package main

import (
	"bufio"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// cacheUser has a warm cache for npm and for cargo, and none for Go.
func cacheUser(t *testing.T) *user {
	u := userWith(t)
	testbox.AddFiles(t, u.home, map[string]string{".npm/host": "host ", ".cargo/registry/": "", "bin/go": "#!/bin/sh\n", "bin/npm": "#!/bin/sh\n"})
	u.env = append(u.env, "PATH="+u.home+"/bin:/usr/bin:/bin")
	t.Cleanup(func() { u.runScript("true", "--fresh-caches") }) // an overlay leaves directories of mode 0
	return u
}

const (
	fillCaches = `mkdir -p ~/.cache/unlisted ~/.npm ~/go/pkg/mod && for d in .cache/unlisted .npm go/pkg/mod; do printf 'kept ' >~/$d/mine; done; echo >~/other`
	readCaches = `cat ~/.cache/unlisted/mine ~/.npm/mine ~/go/pkg/mod/mine ~/other 2>/dev/null; true`
)

func TestCachesStayWarmForOneWorkspace(t *testing.T) {
	for name, flags := range map[string][]string{"namespaces": nil, "copy-on-write": {"--cow"}, "landlock": {"--without", "namespaces"}} {
		t.Run(name, func(t *testing.T) {
			if flags != nil {
				testenv.Slow(t)
			}
			u := cacheUser(t)
			u.runScript(fillCaches, flags...).want(0)
			u.runScript(readCaches, flags...).prints("kept kept kept ")
			for _, name := range []string{".npm/mine", "go", ".cache/unlisted"} {
				if _, err := os.Lstat(filepath.Join(u.home, name)); err == nil {
					t.Errorf("the host has ~/%s", name)
				}
			}
			other := append([]string{"-w", t.TempDir()}, flags...)
			u.runScript(readCaches, other...).prints("")
			u.runScript("true", append(other, "--fresh-caches")...).want(0)

			u.runScript(readCaches+"; "+fillCaches, append(flags, "--fresh-caches")...).prints("")
			u.runScript(readCaches, flags...).prints("")
		})
	}
}

func TestWarmCachesShowWhatTheHostAdds(t *testing.T) {
	testenv.Slow(t)
	u := cacheUser(t)
	u.runScript(fillCaches + `; mkdir ~/.cargo/bin && echo planted >~/.cargo/bin/cargo && printf crate >~/.cargo/registry/mine`).want(0)
	testbox.AddFiles(t, u.home, map[string]string{".npm/later": "later ", ".cache/pnpm/later": "new "})
	u.runScript(`cat ~/.npm/host ~/.npm/later ~/.npm/mine ~/.cache/pnpm/later ~/.cargo/registry/mine ~/.cargo/bin/cargo 2>/dev/null; true`).prints("host later kept new crate")
}

func TestTwoRunsAtOnceBothHaveCaches(t *testing.T) {
	testenv.Slow(t)
	u := cacheUser(t)
	first := u.command("run", "-c", fillCaches+"; echo ready; cat")
	stdin, err := first.StdinPipe()
	must(t, err)
	stdout, err := first.StdoutPipe()
	must(t, err)
	must(t, first.Start())
	_, err = bufio.NewReader(stdout).ReadString('\n')
	must(t, err)
	u.runScript(`cat ~/.npm/host ~/.cache/unlisted/mine && echo >~/.npm/second`).want(0).prints("host kept ")
	u.runScript("true", "--fresh-caches").want(0, "another run is using")
	must(t, stdin.Close())
	must(t, first.Wait())
	u.runScript(readCaches).prints("kept kept kept ")
}

// What a command leaves among the caches must not lead a later run's set-up out of them.
func TestCachesCannotLeadToTheHost(t *testing.T) {
	testenv.Slow(t)
	u := cacheUser(t)
	outside := testbox.MakeTree(t, map[string]string{"private": "hunter2"})
	u.runScript(`cd /.sandbox/caches && rm -r go .cache && ln -s "$OUT" go && ln -s "$OUT" .cache`, "-e", "OUT="+outside).want(0)
	u.runScript(`cat ~/.cache/private ~/go/private 2>/dev/null; ` + fillCaches).want(0).prints("")
	if entries, _ := os.ReadDir(outside); len(entries) != 1 {
		t.Errorf("the host's directory has %v", entries)
	}
}

func TestSecondGoBuildCompilesNothing(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	u := userWith(t)
	u.env = append(u.env, "PATH="+filepath.Dir(testenv.Program(t, "go"))+":/usr/bin:/bin")
	t.Cleanup(func() { u.runScript("true", "--fresh-caches") })
	u.write("go.mod", "module warm\n")
	u.write("warm.go", "package warm\n\nfunc F() int { return 1 }\n")
	for _, compiles := range []bool{true, false} {
		if o := u.runScript("go build -x . 2>&1").want(0); strings.Contains(o.stdout, "/compile ") != compiles {
			t.Errorf("compiles should be %v: %s", compiles, o)
		}
	}
}

func (u *user) runScript(script string, flags ...string) outcome {
	return u.run(append([]string{"-c", script}, flags...)...)
}

// Without overlays, Maven's cache is the host's while there is no network, and else the session's own.
func TestSessionGoesFromTheHostsCacheToItsOwn(t *testing.T) {
	testenv.Slow(t)
	u := cacheUser(t)
	testbox.AddFiles(t, u.home, map[string]string{".m2/repository/jar": "host"})
	offline := []string{"--session", "s", "--without", "namespaces"}
	u.runScript(`cat ~/.m2/repository/jar`, offline...).want(0).prints("host")
	u.runScript(`mkdir -p ~/.m2/repository && printf own >~/.m2/repository/jar`, append(offline, "--allow", "maven.test")...).want(0)
	u.runScript(`cat ~/.m2/repository/jar`, offline...).want(0).prints("own")
}

// Under copy-on-write nothing refuses a set-id mode, and the caches are on the host's disk.
func TestCachesHoldNoSetIDFileOfRoots(t *testing.T) {
	testenv.Root(t)
	u := cacheUser(t)
	u.runScript(`for f in ~/.cache/t ~/.npm/t; do echo >$f && chmod u+s $f; done`, "--cow").want(0)
	u.shell(`find ~/.cache -name t -perm -4000 | wc -l; find ~/.cache -perm -4000 -user 0`).want(0).prints("2\n")

	testenv.Program(t, "setpriv") // without CAP_SYS_ADMIN, commands borrow the ids of the workspace's owner
	u.shell(`setpriv --bounding-set -sys_admin "$0" run --cow -c 'mkdir -p ~/.cache; echo >~/.cache/u && chmod u+s ~/.cache/u' && find ~/.cache -perm -4000 -user 0`).want(0).prints("")
}
