package agenttools_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/rootfs"
)

// These tests have a person save files that the model is working on.

const (
	fiveLines = "1\n2\n3\n4\n5\n"
	changedF  = "the user has changed f since you read it"
	readAgain = "read it again"
)

// save dates the file itself, because the kernel's clock can lag behind the Set's.
func (d desk) save(name, text string) {
	d.t.Helper()
	name = filepath.Join(d.dir, name)
	if err := errors.Join(os.WriteFile(name, []byte(text), 0o644), os.Chtimes(name, time.Now(), time.Now())); err != nil {
		d.t.Fatal(err)
	}
}

func (d desk) shell(command string) string {
	return told(d.Shell(d.t.Context(), agenttools.ShellArgs{Command: command}))
}

func (d desk) diff(paths ...string) string {
	return told(d.Diff(d.t.Context(), agenttools.DiffArgs{Paths: paths}))
}

func (d desk) undo() string { return told(d.Undo(d.t.Context())) }

// says wants each text in a reply, except that one that starts with "!" must not be there.
func (d desk) says(got string, texts ...string) {
	d.t.Helper()
	for _, text := range texts {
		if text, avoid := strings.CutPrefix(text, "!"); strings.Contains(got, text) == avoid {
			d.t.Errorf("got %.900q; want %q in it: %v", got, text, !avoid)
		}
	}
}

func eachCopy(t *testing.T, test func(d desk)) {
	for name, how := range map[string]rootfs.WorkspaceOption{"overlay": rootfs.CopyOnWrite(), "copy": rootfs.Copy()} {
		t.Run(name, func(t *testing.T) {
			dir := testbox.MakeTree(t, map[string]string{"f": fiveLines, "g": fiveLines, "d/h": "h\n", "local": fiveLines, ".gitignore": "local\n"})
			test(deskAt(t, dir, sandbox.WithWorkspace(dir, how)))
		})
	}
}

func TestBothSidesChangeAFile(t *testing.T) {
	eachCopy(t, func(d desk) {
		const both = "the user has changed f too"
		d.is(d.replace("f", "1", "one"), "edited f at line 1")
		d.is(d.read("f"), "one\n2\n3\n4\n5\n")
		d.save("f", "1\n2\n3\n4\nfive\n")
		d.says(d.diff(), "-1\n+one\n", "!five", "!+5", both, "asks for a merge")
		d.says(d.read("f"), both, "asks for a merge")
		d.says(d.replace("f", "5", "V"), both, "cannot be merged")
		d.says(d.diff("f"), "-5\n+V\n", "!five", "cannot be merged")
		d.is(d.diff("g"), "no changes")

		// Those reads did not show the person's line, so it is still guarded once it arrives.
		d.undo()
		d.undo()
		d.fails(d.write("f", "x\n"), readAgain)
		d.is(d.read("f"), "1\n2\n3\n4\nfive\n")

		d.shell("sed -i s/1/one/ g; echo model >new")
		d.save("g", fiveLines+"6\n")
		d.save("new", "person\n")
		d.says(d.read("g"), "the user has changed g too")
		d.says(d.diff(), "!-6", "the patch for new starts from the user's version")
	})
}

func TestEveryToolTellsOfASaveOnce(t *testing.T) {
	d := newCopyDesk(t, map[string]string{"f": "", "g": "g\n", "unread": ""})
	ctx, text := t.Context(), ""
	job, err := d.Shell(ctx, agenttools.ShellArgs{Command: "true", Background: true})
	if err != nil {
		t.Fatal(err)
	}
	d.read("f")
	for _, call := range []func() string{
		func() string { return d.shell("true") },
		func() string { return d.read("g") },
		func() string { return d.write("new", "x") },
		func() string { return d.replace("f", "absent", "x") },
		func() string { return d.diff() },
		func() string { return d.grep(agenttools.GrepArgs{Pattern: "g"}) },
		func() string { return told(d.JobOutput(ctx, agenttools.JobOutputArgs{Job: job.Job})) },
		func() string { return told(d.JobKill(ctx, agenttools.JobKillArgs{Job: job.Job})) },
		func() string { return told(d.Step(ctx, "own", func(context.Context) error { return nil })) },
		d.undo,
	} {
		text += "more\n"
		d.save("f", text)
		d.save("unread", text)
		d.fails(d.read("missing"), "no such file") // an error does not use the note up
		d.says(call(), changedF, "!unread", "!dropped")
		d.save("f", text)
		d.says(d.shell("true"), "!the user")
	}
	if err := os.Remove(d.dir + "/f"); err != nil {
		t.Fatal(err)
	}
	d.says(d.shell("true"), changedF)

	d.write("g", "applied\n")
	project{terminal{d.Set, t}, d.dir}.apply()
	d.says(d.shell("true"), "!the user")
}

func TestCommandDropsASave(t *testing.T) {
	eachCopy(t, func(d desk) {
		const dropped = "has dropped the user's edit from f; undo brings it back"
		for _, c := range []struct{ saved, command, want string }{
			{fiveLines + "mine\n", "echo new >f", dropped},
			{fiveLines + "mine\n", "seq 5 >f", dropped},
			{fiveLines + "mine\n", "rm f", dropped},
			{"1\n2\n", "seq 6 >f", dropped},
			{fiveLines + "mine\n", "sed -i s/1/one/ f", "!dropped"},
		} {
			d.save("f", fiveLines)
			d.read("f")
			d.save("f", c.saved)
			d.says(d.shell(c.command), changedF, c.want)
			d.says(d.shell("true"), "!the user")
			d.undo()
			d.is(d.read("f"), c.saved)
		}
		d.read("local")
		d.save("local", "mine\n")
		d.says(d.shell("echo new >local"), "may have dropped the user's edit from local")

		// The save never reached a file that the session had changed, so undo has nothing to bring back.
		d.replace("g", "1", "one")
		d.save("g", fiveLines+"mine\n")
		d.says(d.shell("echo new >g"), "changed g too", "!dropped")
	})
}

func TestOnlyAWholeReadShowsASave(t *testing.T) {
	d := newCopyDesk(t, map[string]string{"f": fiveLines})
	lines := func(first, count int) { d.page(agenttools.ReadFileArgs{Path: "f", Line: first, Lines: count}) }
	lines(1, 1)
	d.save("f", fiveLines+"6\n")
	lines(1, 2)
	d.fails(d.write("f", "x"), readAgain)
	lines(4, 9)
	d.fails(d.write("f", "x"), readAgain)
	d.save("f", "I\n2\n3\n4\n5\n6\n") // the pages so far are of another version
	lines(3, 1)
	d.fails(d.write("f", "x"), readAgain)
	lines(4, 9)
	lines(1, 2)
	d.is(d.write("f", "x"), "wrote 1 bytes to f")
}

func TestReopenedSessionGuardsEarlierSaves(t *testing.T) {
	dir, at := testbox.MakeTree(t, map[string]string{"f": "a\n", "g": "a\n", "old": "a\n"}), filepath.Join(t.TempDir(), "session")
	sb := testbox.New(t, sandbox.WithWorkspace(dir, rootfs.CopyOnWrite()))
	open := func() desk {
		s, err := sb.OpenAt(t.Context(), at)
		if err != nil {
			t.Fatal(err)
		}
		return desk{agenttools.New(s), t, dir}
	}
	d := open()
	d.read("f")
	d.read("g")
	d.save("g", "a\nbefore the last sync\n")
	d.shell("true")
	if err := d.Session().Close(); err != nil {
		t.Fatal(err)
	}
	d.save("f", "a\nwhile it was closed\n")
	d = open()
	for _, name := range []string{"f", "g"} {
		d.fails(d.write(name, "b\n"), readAgain)
		d.read(name)
		d.is(d.write(name, "b\n"), "wrote 2 bytes to "+name)
	}
	d.is(d.write("old", "b\n"), "wrote 2 bytes to old")
}

func TestDiffPaths(t *testing.T) {
	eachCopy(t, func(d desk) {
		d.shell("echo more >>f; rm -r d")
		top := d.Session().Workdir()
		d.says(d.diff(top+"/f"), "+more", "!d/h", "![")
		d.says(d.diff(top), "+more", "d/h", "![")
		d.says(d.diff("./d/", "f"), "+more", "d/h", "![")
		d.is(d.diff("g"), "no changes")
		d.says(d.diff("*.go", "g"), "no changes\n[there is no file or directory *.go;")
		d.says(d.diff("f", "f/x"), "+more", "no file or directory f/x;")
		for _, outside := range []string{"/etc", "../x", "~/x"} {
			d.fails(d.diff(outside), "is outside the workspace")
		}
		d.fails(d.diff(""), "path is empty")
	})
}
