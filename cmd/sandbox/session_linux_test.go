package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// sessionUser is a user with a project, whose sessions are removed after the test.
func sessionUser(t *testing.T) *user {
	t.Helper()
	u := projectWithFiles(t)
	u.home = imagetest.TempDir(t)
	u.env = append(u.env, "HOME="+u.home)
	return u
}

func (u *user) sessions() string { return filepath.Join(u.home, ".local/state/sandbox/sessions") }

// in runs a script in a session.
func (u *user) in(session, script string, flags ...string) outcome {
	u.t.Helper()
	return u.run(append([]string{"--session", session, "-c", script}, flags...)...)
}

// elsewhere returns the same user in an unrelated directory.
func (u *user) elsewhere() *user {
	other := *u
	other.dir = u.t.TempDir()
	return &other
}

// session runs a session command, away from the project.
func (u *user) session(args ...string) outcome {
	u.t.Helper()
	return u.elsewhere().sandbox(append([]string{"session"}, args...)...)
}

// wantChanges checks the paths that a session has changed, separated by spaces.
func (u *user) wantChanges(session, want string, flags ...string) {
	u.t.Helper()
	var paths []string
	for _, c := range decode[additions](u.session(append([]string{"diff", session, "--json"}, flags...)...).want(0)).Changes {
		paths = append(paths, c.Path)
	}
	if got := strings.Join(paths, " "); got != want {
		u.t.Errorf("session %s has changed %q, want %q", session, got, want)
	}
}

// eachKind runs test with the flag for each way to keep writes out of the workspace.
func eachKind(t *testing.T, test func(u *user, kind string)) {
	for _, kind := range []string{"--cow", "--copy"} {
		t.Run(kind, func(t *testing.T) { test(sessionUser(t), kind) })
	}
}

func TestSessionFromFirstRunToRemoval(t *testing.T) {
	testenv.Heavy(t)
	eachKind(t, func(u *user, kind string) {
		u.session("list", "--json").want(0).prints("[]\n")
		u.in("job", edits+"; echo h > ~/h; echo t > /tmp/t", kind).want(0).prints("noise\n").silent()
		u.wantEdited(false)
		u.in("job", "cat edited added ~/h /tmp/t; rm added ~/h; exit 3").want(3).prints("new\nadded\nh\nt\n")
		u.session("undo", "job").want(0)
		u.in("job", "cat ~/h").want(0).prints("h\n")
		u.wantChanges("job", "added edited removed")

		list := decode[[]sessionInfo](u.session("list", "--json"))
		if len(list) != 1 || list[0].Name != "job" || list[0].Workspace != u.dir || list[0].Undo != 2 || list[0].InUse {
			u.t.Errorf("listed %+v", list)
		}
		u.session("rm", "job").want(125, `not applied: changes to "added"`, "--force")
		u.session("apply", "job").want(0).prints("applied 3 changes to " + u.dir + "\n").silent()
		u.wantEdited(true)
		u.session("diff", "job").want(0).prints("")
		u.session("undo", "job").want(125, "no run to undo")
		u.session("rm", "job").want(0).silent()
		wantNames(u.t, u.sessions(), "")
	})
}

func TestUndoReachesItsDepth(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	u := sessionUser(t)
	const runs = undoDepth + 2
	for i := 1; i <= runs; i++ {
		u.in("s", fmt.Sprintf("echo %d > n", i)).want(0)
	}
	u.run("--session", "s", "no-such-program").want(127) // which is no run to undo
	if saved, _ := os.ReadDir(u.sessions() + "/s/files/checkpoints"); len(saved) != undoDepth {
		t.Errorf("%d checkpoints are on disk", len(saved))
	}
	for i := runs - 1; i >= runs-undoDepth; i-- {
		u.session("undo", "s").want(0)
		if o := u.session("diff", "s").want(0); !strings.HasSuffix(o.stdout, fmt.Sprintf("\n+%d\n", i)) {
			t.Fatalf("want the work of run %d from %v", i, o)
		}
	}
	u.session("undo", "s").want(125, "no run to undo")
}

func TestForksAreIndependent(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	eachKind(t, func(u *user, kind string) {
		u.write("secret", "private\n")
		u.in("base", "echo base > shared", kind, "--hide", "secret").want(0)
		u.session("fork", "base", "a").want(0).silent()
		u.session("fork", "base", "b").want(0)
		u.session("fork", "base", "b").want(125, "already exists")
		u.session("fork", "base", "base").want(125, "already exists")
		u.session("rm", "-f", "base").want(0)
		u.session("undo", "a").want(125, "no run to undo")

		u.in("a", "cat shared secret; echo a > edited; touch a").want(0).prints("base\n")
		u.in("b", "cat edited; echo b > edited; touch b").want(0).prints("old\n")
		u.wantChanges("a", "a edited shared")
		u.session("apply", "a").want(0)
		u.wantFile("edited", "a\n")
		// The second fork keeps its own version, and its next run takes in the rest.
		u.in("b", "cat edited; ls a").want(0).prints("b\na\n")
		u.session("apply", "b").want(125, `"edited"`, "stay in session b")
		u.session("apply", "b", "typo").want(125, `no change at "typo"`)
		u.session("undo", "b").want(0)
		u.session("apply", "b", "b").want(0)
		u.wantFile("edited", "a\n")
		u.wantChanges("b", "edited")
	})
}

func TestSessionKeepsItsMasks(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	u := sessionUser(t)
	names := []string{"plain", "deep/a.key", "conf/b.pem", "one/c", "deep/two", "caf\xe9"}
	for _, name := range names {
		u.write(name, "private\n")
	}
	read := "cat " + strings.Join(names, " ")
	u.in("s", read).want(0).prints(strings.Repeat("private\n", len(names)))
	u.in("s", read, "--hide", "plain,*.key,conf/*.pem,{one/c,two}", "--hide", "caf\xe9").want(0).prints("")
	u.in("s", read).want(0).prints("").silent()
	u.session("undo", "s").want(0)
	u.session("undo", "s").want(0)
	u.elsewhere().in("s", read).want(0, "works in "+u.dir).prints("")
	u.in("s", read, "--unmask", "plain").want(0, "hides "+u.dir+"/plain, but this run shows it").prints("private\n")
	u.in("s", read).want(0).prints("")
}

func TestSessionAppliesAnUnmaskedFile(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	u := sessionUser(t)
	u.write(".env", "A=1\n")
	u.in("s", "echo B=2 >> .env", "--unmask", ".env").want(0)
	u.in("s", "cat .env").want(0).prints("")
	u.session("apply", "s").want(0)
	u.wantFile(".env", "A=1\nB=2\n")
}

func TestSessionKeepsItsWorkspace(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	u := sessionUser(t)
	other := u.elsewhere()
	other.write("edited", "other\n")
	link := filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(u.dir, link))
	u.in("s", "touch mine", "-w", link).want(0)
	must(t, os.Remove(link))
	must(t, os.Symlink(other.dir, link))

	other.in("s", "cat edited").want(0, "not in the current directory").prints("old\n")
	other.in("s", "cat edited", "-w", u.dir).want(0).prints("old\n").silent()
	u.in("s", "cat edited", "-w", link).want(125, "has the workspace "+u.dir)
	u.in("s", "true", "--no-workspace").want(125, "has the workspace")
	u.in("s", "true", "--copy").want(125, "without --copy")
	u.in("s", "true", "--image", other.dir).want(125, "with no image")

	must(t, os.Rename(u.dir, u.dir+".moved"))
	u.session("diff", "s").want(125, "workspace is gone")
	u.session("rm", "s").want(125, "workspace is gone", "--force")
	must(t, os.Symlink(other.dir, u.dir))
	u.session("apply", "s").want(125, "through a symlink")
	must(t, os.Remove(u.dir))
	must(t, os.Rename(u.dir+".moved", u.dir))
	u.wantChanges("s", "mine")
}

func TestSessionStoresNoSecretAndInheritsNoGrant(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	u := sessionUser(t)
	const value = "s3cr3t-v4lue"
	u.env = append(u.env, "API_KEY="+value, "PASSED="+value)
	outside := u.write(t.TempDir()+"/outside", "granted\n")
	look := `echo "${API_KEY:+a}${PASSED:+b}${SET:+c}"; cat "` + outside + `" # ` + value
	u.in("s", look, "--secret", "API_KEY@api.example.test", "-e", "PASSED", "-e", "SET="+value, "--ro", outside).want(0).prints("abc\ngranted\n")
	u.in("s", look).want(1).prints("\n")
	read := 0
	must(t, filepath.WalkDir(u.sessions(), func(path string, entry fs.DirEntry, _ error) error {
		if entry.Type().IsRegular() {
			data, _ := os.ReadFile(path)
			read += len(data)
			if strings.Contains(string(data), value) {
				t.Errorf("%s holds the secret", path)
			}
		}
		return nil
	}))
	if read == 0 {
		t.Error("found no record")
	}
}

func TestCommandCannotReachTheSessions(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	u := sessionUser(t)
	u.in("s", "true").want(0)
	record := u.sessions() + "/s/" + recordFile
	u.run("--ro", u.home, "test", "-r", record).want(0)
	u.run("--session", "s", "--ro", u.home, "test", "-e", record).want(1)
	u.in("s", "true", "--rw", u.home).want(125, "set XDG_STATE_HOME")
	u.in("wide", "true", "-w", u.home).want(125, "set XDG_STATE_HOME")
	wantNames(t, u.sessions(), "s")
}

func TestSessionMistakes(t *testing.T) {
	testenv.Heavy(t)
	u := newUser(t)
	for _, name := range []string{"", "..", ".x", "a/b", "-f", "a b", "é", "a\x1b", strings.Repeat("n", maxNameLength+1)} {
		u.run("--session="+name, "true").want(125, "cannot name a session")
		u.sandbox("session", "rm", "-f", "--", name).want(125, "cannot name a session")
	}
	for _, args := range [][]string{{"diff", "x"}, {"apply", "x"}, {"undo", "x"}, {"fork", "x", "y"}, {"rm", "x"}} {
		u.session(args...).want(125, "there is no session x")
		u.session(args[0]).want(125, "use `sandbox session "+args[0]+" NAME")
	}
	u.session("apply", "x", "../up").want(125, "relative to the workspace")
	u.in("failed", "true", "--vm", "bundle").want(125, "cannot go with --vm")
	u.in("failed", "true", "--ro", "/no/such/path").want(125, "/no/such/path")
	wantNames(t, u.sessions(), "")

	state := t.TempDir()
	u.env = append(u.env, "XDG_STATE_HOME="+state)
	for content, want := range map[string]string{
		`{"version": 2, "undo": "new"}`: "format version 2", `{"version": 1, "hid`: "damaged", "{}": "damaged", "": "damaged",
	} {
		u.write(state+"/sandbox/sessions/bad/"+recordFile, content)
		u.in("bad", "true").want(125, want)
		u.session("list").want(0, want)
		u.session("rm", "bad").want(125, want, "--force")
		u.session("rm", "--force", "bad").want(0)
	}
}

func TestSessionInUseAndKilled(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	eachKind(t, func(u *user, kind string) {
		u.in("s", "echo 1 > first", kind).want(0)
		running := u.pause("echo 2 > second", "--session", "s")
		u.in("s", "true").want(125, "session s is in use")
		u.session("rm", "-f", "s").want(125, "session s is in use")
		if list := decode[[]sessionInfo](u.session("list", "--json")); len(list) != 1 || !list[0].InUse {
			u.t.Errorf("listed %+v", list)
		}
		must(u.t, running.Process.Kill())
		running.finish()
		u.run("true").want(0) // which sweeps what dead processes have left
		u.wantChanges("s", "first second")
		u.session("undo", "s").want(0)
		u.wantChanges("s", "first")
	})
}

func TestSessionKeepsWorkInsteadOfAPatch(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	u, state := sessionUser(t), t.TempDir()
	u.in("s", edits+"; exit 3", "--apply", "--state-dir", state).want(3, "not applied", "stay in session s")
	u.wantEdited(false)
	if o := u.in("s", "true", "--diff").want(0); !strings.Contains(o.stdout, "+added\n") {
		t.Errorf("no earlier work in %v", o)
	}
	if j := decode[additions](u.in("s", "true", "--apply", "--json").want(0)); j.Session != "s" || !*j.Applied || len(j.Changes) != 3 {
		t.Errorf("%+v", j)
	}
	u.wantEdited(true)
	wantNames(t, state, "")
}

func TestSessionInAnImage(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	imagetest.EachCaller(t, func(t *testing.T) {
		u := sessionUser(t)
		registry := imagetest.Registry(t, nil)
		push := func(marker string) string {
			layer := imagetest.Tar(t, append(imagetest.Busybox(t), imagetest.File("marker", marker))...)
			return imagetest.Push(t, registry, "tools:1", imagetest.Image(t, v1.Config{Env: []string{"PATH=/bin"}}, layer))
		}
		ref := push("first\n")
		// chown fails for a caller who has only one id.
		u.in("s", "echo more >> /marker; mkdir -p /opt/x/y; chmod 700 /opt/x; chown -R 7:7 /opt/x; "+edits, "--image", ref).want(0)
		u.in("s", "rm /marker").want(0)
		u.session("undo", "s").want(0)

		push("second\n")
		u.sandbox("image", "pull", ref).want(0)
		u.sandbox("image", "prune").want(0)
		u.in("s", "cat /marker", "--image", ref).want(0).prints("first\nmore\n")
		u.in("s", "true", "--image", t.TempDir()).want(125, "has the image "+ref)

		saved := filepath.Join(imagetest.TempDir(t), "saved")
		u.session("fork", "s", "f").want(0)
		u.in("f", "false", "--save", saved).want(1, "stay in session f")
		u.in("f", "true", "--save", saved, "--apply").want(0)
		u.wantEdited(true)
		u.run("--image", saved, "cat", "/marker").prints("first\nmore\n")
		u.session("rm", "-f", "s", "f").want(0).silent()
		wantNames(t, u.sessions(), "")
	})
}

func TestSessionWithoutNamespaces(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	for _, weak := range [][]string{{"--without", "namespaces"}, {"--copy", "--disabled"}} {
		u := sessionUser(t)
		u.in("s", edits, weak...).want(0)
		u.in("s", "rm edited", weak...).want(0)
		u.in("s", "true").want(125, weak[1]+", which each run has to repeat")
		u.wantEdited(false)
		u.session("undo", "s").want(0)
		u.session("apply", "s").want(0)
		u.wantEdited(true)
	}
}
