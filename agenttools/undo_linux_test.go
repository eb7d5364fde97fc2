package agenttools_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

// project is a Set over a small workspace, which the test also edits as a person would.
type project struct {
	terminal
	dir string
}

func projectTree(t *testing.T) string {
	return testbox.MakeTree(t, map[string]string{
		"a.txt": "a0\n", "b.txt": "b0\n", "src/c.txt": "c0\n", ".gitignore": "node_modules/\ntarget\n", "node_modules/x/i.js": "x\n",
	})
}

func newProject(t *testing.T, how rootfs.WorkspaceOption, opts ...sandbox.Option) project {
	dir := projectTree(t)
	return project{newTerminal(t, testbox.New(t, append(opts, sandbox.WithWorkspace(dir, how))...)), dir}
}

// eachHistory runs a test with each way to keep checkpoints on the host.
func eachHistory(t *testing.T, test func(p project)) {
	t.Run("overlay", func(t *testing.T) { test(newProject(t, rootfs.CopyOnWrite())) })
	t.Run("copy", func(t *testing.T) { test(newProject(t, rootfs.Copy())) })
	t.Run("no namespaces", func(t *testing.T) { test(newProject(t, rootfs.CopyOnWrite(), sandbox.Without(sandbox.Namespaces))) })
	t.Run("disabled", func(t *testing.T) { test(newProject(t, rootfs.Copy(), sandbox.Disabled())) })
	t.Run("lasting", func(t *testing.T) {
		dir, at := projectTree(t), filepath.Join(t.TempDir(), "session")
		s, err := testbox.New(t, sandbox.WithWorkspace(dir, rootfs.CopyOnWrite())).OpenAt(t.Context(), at)
		if err != nil {
			t.Fatal(err)
		}
		test(project{terminal{agenttools.New(s), t}, dir})
	})
}

func (p project) write(name, content string) {
	p.t.Helper()
	if _, err := p.WriteFile(p.t.Context(), agenttools.WriteFileArgs{Path: name, Content: content}); err != nil {
		p.t.Fatal(err)
	}
}

func (p project) personWrites(name, content string) {
	testbox.AddFiles(p.t, p.dir, map[string]string{name: content})
}

// undo wants a reply whose first line has the call, and that has all of the rest.
func (p project) undo(call string, rest ...string) string {
	p.t.Helper()
	reply, err := p.Undo(p.t.Context())
	if first, _, _ := strings.Cut(reply.Text, "\n"); err != nil || !strings.Contains(first, call) {
		p.t.Fatalf("undo: got %q, %v; want it to take back %q", reply, err, call)
	}
	for _, want := range rest {
		if !strings.Contains(reply.String(), want) {
			p.t.Errorf("undo: got %q, want %q in it", reply, want)
		}
	}
	return reply.String()
}

func (p project) cannotUndo(why string) {
	p.t.Helper()
	if reply, err := p.Undo(p.t.Context()); err == nil || !strings.Contains(err.Error(), why) {
		p.t.Fatalf("undo: got %q, %v; want an error with %q", reply, err, why)
	}
}

func (p project) apply() {
	p.t.Helper()
	changes, err := p.Session().Changes(p.t.Context())
	if err == nil {
		defer changes.Close()
		err = changes.Apply(p.t.Context())
	}
	if err != nil {
		p.t.Fatal(err)
	}
}

const testRun = `mkdir -p ~/.cache/go ~/.config/go src/__pycache__ .pytest_cache target/debug; rm -f target/debug/*
for d in ~/.cache/go ~/.config/go src/__pycache__ .pytest_cache target/debug "${TMPDIR:-/tmp}"; do echo x >"$(mktemp "$d/XXXXXX")"; done`

func TestUndoTakesBackTheEditBeforeATestRun(t *testing.T) {
	eachHistory(t, func(p project) {
		p.run("echo y >node_modules/y.js")
		p.write("a.txt", "a1\n")
		p.run(testRun)
		p.run(testRun)
		p.undo("write_file a.txt", "changed back: a.txt", "shell `mkdir", "background processes were ended")
		p.want("cat a.txt node_modules/y.js; ls src", "a0\ny\nc.txt\n")
		p.write("b.txt", "b1\n")
		if diff, err := p.Diff(p.t.Context(), agenttools.DiffArgs{}); err != nil || !strings.Contains(diff.Text, "+b1") || strings.Count(diff.Text, "diff --git") != 1 {
			p.t.Errorf("diff: %s, %v", diff, err)
		}
		p.undo("write_file b.txt")
		// With only by-products left, each call is a step.
		p.run(testRun)
		p.undo("shell `mkdir")
		p.undo("echo y", "node_modules/y.js")
		p.cannotUndo("nothing to undo")
	})
}

func TestWhatIsAStep(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	eachHistory(t, func(p project) {
		p.write("a.txt", "a1\n")
		for command, file := range map[string]string{
			"rm -rf node_modules": "node_modules/", "echo x >~/notes": "~/notes", "echo x >~/.profile": "~/.profile", "mkdir new": "new/",
			"chmod +x b.txt": "b.txt", "echo a2 >a.txt": "a.txt", "mv src lib": "lib/", "ln -s a.txt link": "link",
			"rm -r src; mkdir src": "src/c.txt", "rm b.txt; exit 3": "b.txt", "echo x >'a\nb'": `"a\nb"`,
		} {
			p.run(command)
			p.run(testRun)
			p.undo(command[:5], file)
		}
		for _, command := range []string{"true", "cd src; X=1; cd ..", "touch b.txt", "echo b0 >b.txt", "echo x >new; rm new", "cp a.txt t; mv t a.txt"} {
			p.run(command)
		}
		if _, err := p.EditFile(p.t.Context(), agenttools.EditFileArgs{Path: "b.txt", OldText: "absent", NewText: "x"}); err == nil {
			p.t.Error("an edit without a match succeeded")
		}
		if reply := p.undo("write_file a.txt"); strings.Contains(reply, "these calls") {
			p.t.Errorf("a call that changed nothing was named: %s", reply)
		}
		p.want("cat a.txt b.txt src/c.txt node_modules/x/i.js", "a0\nb0\nc0\nx\n")
		p.cannotUndo("nothing to undo")
	})
}

func TestUndoKeepsThePersonsEdits(t *testing.T) {
	eachHistory(t, func(p project) {
		p.write("a.txt", "a1\n")
		p.write("a.txt", "a0\n")
		p.write("b.txt", "b1\n")
		p.personWrites("a.txt", "theirs\n")
		p.personWrites("src/c.txt", "theirs too\n")
		p.personWrites("new.txt", "new\n")
		p.undo("b.txt", "changed back: b.txt\n")
		p.want("cat a.txt b.txt src/c.txt new.txt", "theirs\nb0\ntheirs too\nnew\n")
		p.undo("a.txt", "the user has edited")
		p.want("cat a.txt", "theirs\n")
		p.undo("a.txt")
		p.want("cat a.txt src/c.txt new.txt", "theirs\ntheirs too\nnew\n")
		if _, err := p.ReadFile(p.t.Context(), agenttools.ReadFileArgs{Path: "a.txt"}); err != nil {
			p.t.Fatal(err)
		}
		p.write("a.txt", "on top\n")
		p.apply()
	})
}

func TestUndoAfterTheCallersOwnCalls(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	eachHistory(t, func(p project) {
		ctx := p.t.Context()
		p.write("a.txt", "a1\n")
		cp, err := p.Session().Checkpoint(ctx)
		if err != nil {
			p.t.Fatal(err)
		}
		defer cp.Close()
		testbox.Output(p.t, p.Session(), "echo x >callers")
		p.cannotUndo("outside these tools")
		p.undo("a.txt", "callers")

		p.write("b.txt", "b1\n")
		if err := p.Session().Restore(ctx, cp); err != nil {
			p.t.Fatal(err)
		}
		p.cannotUndo("restored")
		p.write("a.txt", "a2\n")
		p.apply()
		p.cannotUndo("applied")
		p.write("a.txt", "a3\n")
		p.undo("a.txt")
		p.want("cat a.txt b.txt", "a2\nb0\n")
	})
}

func TestUndoBesideAJob(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	eachHistory(t, func(p project) {
		job := p.with(agenttools.ShellArgs{Command: "while :; do echo x >>server.log; sleep 0.01; done", Background: true}).Job
		testbox.Eventually(p.t, "the job's first line", func() bool {
			_, err := p.Session().Stat(p.t.Context(), "server.log")
			return err == nil
		})
		p.write("a.txt", "a1\n")
		p.undo("write_file a.txt")
		if out, err := p.JobOutput(p.t.Context(), agenttools.JobOutputArgs{Job: job, WaitSeconds: 30}); err != nil || out.Result == nil {
			p.t.Errorf("the job after the undo: %s, %v", out, err)
		}
		p.undo("shell `while", "server.log")
		p.cannotUndo("nothing to undo")
	})
}

func TestUndoAmongParallelCalls(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	eachHistory(t, func(p project) {
		ctx := p.t.Context()
		var calls sync.WaitGroup
		for i := range 4 {
			calls.Go(func() {
				name := fmt.Sprint("file", i)
				_, errWrite := p.WriteFile(ctx, agenttools.WriteFileArgs{Path: name, Content: "x"})
				_, errShell := p.Shell(ctx, agenttools.ShellArgs{Command: "echo y >>shared"})
				_, errDiff := p.Diff(ctx, agenttools.DiffArgs{})
				_, errUndo := p.Undo(ctx)
				if err := errors.Join(errWrite, errShell, errDiff); err != nil || errUndo != nil && !strings.Contains(errUndo.Error(), "nothing to undo") {
					p.t.Error(err, errUndo)
				}
			})
		}
		calls.Wait()
		for range 8 {
			_, _ = p.Undo(ctx)
		}
		p.want("ls", "a.txt\nb.txt\nnode_modules\nsrc\n")
	})
}

func TestUndoDepth(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	p := newProject(t, rootfs.CopyOnWrite())
	for i := range 22 {
		p.write("a.txt", fmt.Sprintln(i))
	}
	for range 20 {
		p.undo("a.txt")
	}
	p.want("cat a.txt", "1\n")
	p.cannotUndo("too far back")

	p.write("b.txt", "b1\n")
	for i := range 25 {
		p.run(fmt.Sprintf("echo %d >/tmp/x", i))
	}
	p.undo("write_file b.txt", "and 20 more")
}

func TestUndoWithoutAWorkspace(t *testing.T) {
	restores := make(chan sandbox.Event, 1)
	p := project{terminal: newTerminal(t, testbox.New(t, sandbox.WithObserver(func(e sandbox.Event) {
		if e.Kind == sandbox.EventRestore {
			restores <- e
		}
	})))}
	p.run("X=1")
	p.write("notes", "x")
	p.run("X=2; cd /tmp")
	p.undo("write_file notes", "~/notes", "variables went back")
	p.want("echo $X; ls", "1\n")
	if e := <-restores; e.Session != p.Session().ID() {
		t.Errorf("got %+v", e)
	}
}

func TestStep(t *testing.T) {
	p := newProject(t, rootfs.CopyOnWrite())
	failure := errors.New("failed halfway")
	_, err := p.Step(t.Context(), "format a.txt", func(ctx context.Context) error {
		return errors.Join(p.Session().WriteFile(ctx, "a.txt", []byte("formatted"), 0o644), failure)
	})
	if !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
	p.undo("format a.txt", "changed back: a.txt")
}

func TestNoUndoInADirectWorkspace(t *testing.T) {
	dir := projectTree(t)
	p := project{newTerminal(t, testbox.New(t, sandbox.WithWorkspace(dir))), dir}
	if out := p.run("echo a1 >a.txt"); strings.Contains(out.String(), "undone") {
		t.Error(out)
	}
	p.cannotUndo("written directly")
}

func TestUndoSaysWhenACheckpointHasFailed(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	p := newProject(t, rootfs.CopyOnWrite())
	p.write("a.txt", "a1\n")
	// Beside a process a checkpoint has to copy, which it cannot at this depth.
	testbox.Output(t, p.Session(), `sleep 1000 >/dev/null 2>&1 & mkdir -p "$1"`, "deep"+strings.Repeat("/d", 520))
	if out := p.run("echo b1 >b.txt"); !strings.Contains(out.String(), "cannot be undone") {
		t.Errorf("got %.300s", out)
	}
	p.cannotUndo("call undo again")
	testbox.WantOutput(t, p.Session(), "b1", "cat b.txt")
	p.undo("write_file a.txt", "echo b1")
	p.want("cat a.txt b.txt", "a0\nb0\n")
}

func TestHistoryIsFreedAtClose(t *testing.T) {
	state := t.TempDir()
	sb := testbox.New(t, sandbox.WithWorkspace(projectTree(t), rootfs.CopyOnWrite()), sandbox.WithStateDir(state))
	p := project{terminal: newTerminal(t, sb)}
	p.write("a.txt", "a1\n")
	p.write("a.txt", "a2\n")
	if err := sb.Close(); err != nil {
		t.Fatal(err)
	}
	if left, _ := os.ReadDir(state); len(left) > 0 {
		t.Errorf("left: %v", left)
	}
	if _, err := p.Undo(t.Context()); !errors.Is(err, sandbox.ErrClosed) {
		t.Errorf("got %v", err)
	}
}

func TestDiffPages(t *testing.T) {
	sb := testbox.New(t, sandbox.WithWorkspace(projectTree(t), rootfs.CopyOnWrite()))
	p := project{terminal: newTerminal(t, sb, agenttools.WithOutputLimit(100))}
	diff := func(args agenttools.DiffArgs) agenttools.Reply {
		reply, err := p.Diff(t.Context(), args)
		if err != nil {
			t.Fatal(err)
		}
		return reply
	}
	p.run("echo x >target")
	if reply := diff(agenttools.DiffArgs{}); reply.String() != "no changes" {
		t.Errorf("got %s", reply)
	}
	p.run("seq 100 >a.txt; echo b1 >b.txt")
	whole := ""
	for more := true; more; {
		reply := diff(agenttools.DiffArgs{Paths: []string{"a.txt"}, Offset: len(whole)})
		whole, more = whole+reply.Text, len(reply.Notes) > 0
		if len(reply.Text) > 200 || more && !strings.HasSuffix(reply.Notes[0], fmt.Sprint("offset ", len(whole))) {
			t.Fatalf("got %s", reply)
		}
	}
	if !strings.HasSuffix(whole, "+99\n+100\n") || strings.Contains(whole, "b1") {
		t.Errorf("got %s", whole)
	}
	for _, args := range []agenttools.DiffArgs{{Offset: -1}, {Offset: 1 << 30}, {Paths: []string{"../" + strings.Repeat("x", 1<<20)}}} {
		if _, err := p.Diff(t.Context(), args); err == nil || len(err.Error()) > 1000 {
			t.Errorf("got %.100v", err)
		}
	}
}

// Each undo has to bring back the files from before its call, whichever way the checkpoints
// between were taken and merged.
func TestUndoOfRandomCommands(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	const listing = `find . ~/own -type f -exec cksum {} + | sort; find . ~/own -printf '%p %y %m %l\n' | sort`
	commands := []string{
		"echo $N >$A", "echo $N >>$A", "mkdir -p $A/$B", "rm -rf $A", "rm -rf $A; mkdir $A", "mv $A $B", "chmod 7$((N % 8))0 $A", "ln -s $N $A",
		"head -c 300000 /dev/urandom >$A", "cp -a $A $B", "echo $N >~/own/$A", "rm -rf ~/own/$A", "sleep 1000 >/dev/null 2>&1 &",
	}
	test := func(p project) {
		random := rand.New(rand.NewPCG(uint64(len(p.t.Name())), 1))
		name := func() string { return []string{"a.txt", "src", "src/c.txt", "src/d", "e", "e/src"}[random.IntN(6)] }
		testbox.Output(p.t, p.Session(), "mkdir ~/own")
		states := []string{testbox.Output(p.t, p.Session(), listing)}
		var done []string
		for n := range 40 {
			if len(states) > 15 || len(states) > 1 && random.IntN(4) == 0 {
				states, done = states[:len(states)-1], append(done, p.undo("shell"))
				if got := testbox.Output(p.t, p.Session(), listing); got != states[len(states)-1] {
					p.t.Fatalf("after\n%s\ngot  %s\nwant %s", strings.Join(done, "\n"), got, states[len(states)-1])
				}
				continue
			}
			done = append(done, fmt.Sprintf("N=%d A=%s B=%s; %s", n, name(), name(), commands[random.IntN(len(commands))]))
			p.run(done[len(done)-1])
			if now := testbox.Output(p.t, p.Session(), listing); now != states[len(states)-1] {
				states = append(states, now)
			}
		}
	}
	t.Run("overlay", func(t *testing.T) { test(newProject(t, rootfs.CopyOnWrite())) })
	t.Run("copy", func(t *testing.T) { test(newProject(t, rootfs.Copy())) })
}

func TestUndoAsksBeforeItTakesBackTheCallersOwnWrite(t *testing.T) {
	sh := newTerminal(t, testbox.New(t, sandbox.WithWorkspace(testbox.MakeTree(t, nil), rootfs.CopyOnWrite())))
	sh.want("touch models", "")
	testbox.Script(t, sh.Session(), "touch callers")
	if reply, err := sh.Undo(t.Context()); err == nil || !strings.Contains(err.Error(), "outside these tools") {
		t.Fatalf("got %s, %v", reply, err)
	}
	sh.want("ls", "callers\nmodels\n")
	if reply, err := sh.Undo(t.Context()); err != nil || !strings.Contains(reply.Text, "outside these tools") {
		t.Fatalf("got %s, %v", reply, err)
	}
	sh.want("ls", "")
}
