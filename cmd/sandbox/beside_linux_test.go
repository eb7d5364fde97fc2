package main

import (
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

// These tests have a person edit the workspace while a session or a command works there.

const (
	initRepository = "git init -qb main && git add . && git commit -qm first"
	// hostSaves replaces a file by a rename, as an editor does, adds one, and commits.
	hostSaves = "echo saved > tmp && mv tmp edited && echo g > g && git add . && git commit -qm second"
	readBack  = "cat edited g; git log -1 --format=%s"
	fiveLines = "1\n2\n3\n4\n5\n"
)

func TestEachRunSeesThePersonsEdits(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	eachKind(t, func(u *user, kind string) {
		u.shell(initRepository).want(0)
		u.in("s", "touch mine; "+readBack, kind).prints("old\nfirst\n")
		u.shell(hostSaves).want(0)
		u.in("s", readBack).want(0).prints("saved\ng\nsecond\n")
		u.wantChanges("s", "mine")
	})
}

func TestEachToolCallSeesThePersonsEdits(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	eachKind(t, func(u *user, kind string) {
		u.shell(initRepository).want(0)
		a := u.agent(kind, "--apply")
		a.call("run", arguments{"command": "echo mine > mine; " + readBack}, false, "old\nfirst")
		u.shell(hostSaves).want(0)
		a.call("read_file", arguments{"path": "edited"}, false, "saved\n")
		a.call("run", arguments{"command": readBack + "; echo more >> edited"}, false, "saved\ng\nsecond")
		must(u.t, a.Close())
		u.wantFile("edited", "saved\nmore\n")
		u.wantFile("mine", "mine\n")
	})
}

func TestMCPSession(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	u, state := sessionUser(t), t.TempDir()
	for _, name := range []string{"first", "second"} {
		a := u.agent("--session", "s", "--state-dir", state)
		a.call("write_file", arguments{"path": name, "content": "text\n"}, false)
		a.call("diff", nil, false, "b/first")
		must(t, a.Close())
	}
	must(t, u.agent("--session", "s").Close()) // a server that was never called is no run to undo
	wantNames(t, state, "")
	u.wantChanges("s", "first second")
	u.session("undo", "s").want(0)
	must(t, u.agent("--session", "s", "--apply").Close())
	u.wantFile("first", "text\n")
	u.wantFile("second", "")
}

func TestAnAppliedPathIsNoLongerAChange(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	eachKind(t, func(u *user, kind string) {
		u.write("a", fiveLines)
		u.in("s", "sed -i s/1/one/ a", kind, "--apply").want(0)
		u.shell("sed -i s/5/five/ a").want(0)
		u.wantChanges("s", "")
		u.in("s", "echo b > b").want(0)
		u.wantChanges("s", "b")
		u.session("apply", "s").want(0)
		u.wantFile("a", "one\n2\n3\n4\nfive\n")
		u.wantFile("b", "b\n")
	})
}

func TestSessionMergesEditsToDifferentLines(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	eachKind(t, func(u *user, kind string) {
		u.write("a", fiveLines)
		u.in("s", "sed -i s/1/one/ a", kind).want(0)
		u.shell("sed -i s/1/uno/ a").want(0)
		u.session("apply", "s", "--merge").want(125, `"a"`, "stay in session s")
		u.shell("sed -i 's/uno/1/; s/5/five/' a").want(0)
		u.session("apply", "s").want(125, `"a"`, "--merge")
		if o := u.session("diff", "s", "--merge").want(0); !strings.Contains(o.stdout, "+one") || strings.Contains(o.stdout, "-five") {
			u.t.Errorf("not the merged change: %v", o)
		}
		u.session("apply", "s", "--merge").want(0)
		u.wantFile("a", "one\n2\n3\n4\nfive\n")
		u.in("s", "cat a").want(0).prints("one\n2\n3\n4\nfive\n")
		u.wantChanges("s", "")
	})
}

func TestRunMergesEditsToDifferentLines(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	eachKind(t, func(u *user, kind string) {
		u.write("a", fiveLines)
		// While a command runs, the common version is read a moment after its write.
		running := u.pause("sed -i s/1/one/ a; sleep 1", kind, "--apply", "--merge")
		u.shell("sed -i s/5/five/ a").want(0)
		running.resume()
		running.finish().want(0)
		u.wantFile("a", "one\n2\n3\n4\nfive\n")
	})
}

func TestDirectoryRenames(t *testing.T) {
	testenv.Slow(t)
	eachKind(t, func(u *user, kind string) {
		u.write("docs/page", "text\n")
		u.shell(initRepository).want(0)
		u.run(kind, "-c", "git mv docs manual").want(0)
		u.in("s", "git mv docs manual", kind).want(0)
		u.in("s", "git mv manual guide").want(0)
		u.session("apply", "s").want(0)
		u.wantFile("guide/page", "text\n")
		u.wantFile("docs/page", "")
	})
}

func TestKeptPatchSparesThePersonsEdits(t *testing.T) {
	testenv.Slow(t)
	eachKind(t, func(u *user, kind string) {
		state := u.t.TempDir()
		u.write("a", fiveLines)
		u.write("b", fiveLines)
		c := u.rawClient(kind, "--state-dir", state)
		c.ask(runCall(1, "sed -i s/1/one/ a b"))
		u.shell("sed -i s/5/five/ a; sed -i s/1/uno/ b").want(0)
		if said := c.leave(); strings.Count(said, `would undo your own changes to "b":`) != 1 {
			u.t.Errorf("no warning about b alone: %s", said)
		}
		u.shell(`git apply --exclude b "$1"`, keptPatch(u.t, state)).want(0)
		u.wantFile("a", "one\n2\n3\n4\nfive\n")
	})
}

func TestNoPatchIsKeptOfEditsThatThePersonHasMadeToo(t *testing.T) {
	testenv.Slow(t)
	u, state := sessionUser(t), t.TempDir()
	u.write("a", fiveLines)
	c := u.rawClient("--cow", "--state-dir", state)
	c.ask(runCall(1, "sed -i s/1/one/ a"))
	u.shell("sed -i 's/1/one/; s/5/five/' a").want(0)
	if said := c.leave(); !strings.Contains(said, "already has the changes") {
		t.Errorf("got %s", said)
	}
	wantNames(t, state, "")
}

func TestPrintedPatchSaysWhatItWouldUndo(t *testing.T) {
	testenv.Slow(t)
	u := sessionUser(t)
	u.write("a", fiveLines)
	u.in("s", "sed -i s/1/one/ a; echo b > b").want(0)
	u.session("diff", "s").want(0).silent()
	u.shell("sed -i s/5/five/ a").want(0)
	u.session("diff", "s").want(0, `would undo your own changes to "a":`, "--merge")
	u.session("diff", "s", "--merge").want(0).silent()
	u.session("diff", "s", "b").want(0).silent()
	u.shell("rm a").want(0)
	u.session("diff", "s", "--merge").want(0, `would undo your own changes to "a":`)
}
