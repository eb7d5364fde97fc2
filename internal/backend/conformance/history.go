package conformance

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

// These cases cover Checkpoint, Restore, Resume, OpenAt and Sync, and rootfs.Commits beside them.

// Scripts for the file f in the workspace, the home and the temporary directory.
const (
	writeEverywhere = `for d in . ~ "${TMPDIR:-/tmp}"; do echo $1 >"$d/f"; done`
	readEverywhere  = `echo $(cat f ~/f "${TMPDIR:-/tmp}/f")`
)

// history runs on each kind of workspace that the backend has.
func (f *fixture) history(t *testing.T) {
	if f.NoHistory {
		sb := f.New(t, sandbox.WithWorkspace(t.TempDir(), rootfs.CopyOnWrite()))
		_, err := testbox.Open(t, sb).Checkpoint(t.Context())
		wantConflict(t, "Checkpoint", err)
		return
	}
	for name, option := range f.workspaceKinds() {
		t.Run(name, func(t *testing.T) {
			dir := testbox.MakeTree(t, map[string]string{"f": "host\n", "text": "1\n2\n3\n4\n5\n"})
			sb := f.New(t, sandbox.WithWorkspace(dir, option), sandbox.WithStateDir(t.TempDir()))
			t.Run("undo and fork", func(t *testing.T) { undoAndFork(t, sb) })
			if !f.VirtualMachine { // saving its memory is slow, so one test of its own covers this
				t.Run("reopen", func(t *testing.T) { reopen(t, sb) })
			}
			t.Run("open files", func(t *testing.T) { openAcrossHistory(t, sb, dir) })
			t.Run("beside a person", func(t *testing.T) { f.besideAPerson(t, sb, dir) })
		})
	}
}

// opened returns a function that checks the result of an opening. The session closes with the test.
func opened(t *testing.T) func(*sandbox.Session, error) *sandbox.Session {
	return func(s *sandbox.Session, err error) *sandbox.Session {
		t.Helper()
		must(t, err)
		t.Cleanup(func() { must(t, s.Close()) })
		return s
	}
}

func checkpoint(t *testing.T, s *sandbox.Session) *sandbox.Checkpoint {
	t.Helper()
	cp, err := s.Checkpoint(t.Context())
	must(t, err)
	t.Cleanup(func() { must(t, cp.Close()) })
	return cp
}

func undoAndFork(t *testing.T, sb *sandbox.Sandbox) {
	s := testbox.Open(t, sb)
	testbox.Output(t, s, writeEverywhere, "one")
	cp := checkpoint(t, s)
	testbox.Output(t, s, writeEverywhere+"; rm text; mkdir later", "two")

	fork := opened(t)(sb.Resume(t.Context(), cp))
	testbox.WantOutput(t, fork, "one one one", readEverywhere+"; "+writeEverywhere, "fork")
	wantChanges(t, fork.Changes, "modified f")
	testbox.WantOutput(t, s, "two two two", readEverywhere)

	running, _ := testbox.StartReady(context.WithoutCancel(t.Context()), t, s, sandbox.Shell(`echo ready; exec sleep 300`))
	must(t, s.Restore(t.Context(), cp))
	if res, _ := testbox.Wait(t, running); res != nil && res.ExitCode == 0 {
		t.Errorf("a process that Restore ended: %+v", res)
	}
	testbox.WantOutput(t, s, "one one one", readEverywhere)
	wantChanges(t, s.Changes, "modified f")

	must(t, s.Close())
	if _, err := s.Checkpoint(t.Context()); !errors.Is(err, sandbox.ErrClosed) {
		t.Errorf("Checkpoint after Close: %v", err)
	}
}

func reopen(t *testing.T, sb *sandbox.Sandbox) {
	dir, saved := filepath.Join(t.TempDir(), "session"), filepath.Join(t.TempDir(), "saved")
	s := opened(t)(sb.OpenAt(t.Context(), dir))
	testbox.Output(t, s, writeEverywhere, "one")
	must(t, checkpoint(t, s).Save(t.Context(), saved))
	testbox.Output(t, s, writeEverywhere+"; rm text", "two")
	if _, err := sb.OpenAt(t.Context(), dir); err == nil {
		t.Error("the session was opened twice")
	}
	must(t, s.Close())

	s = opened(t)(sb.OpenAt(t.Context(), dir))
	testbox.WantOutput(t, s, "two two two", readEverywhere)
	wantChanges(t, s.Changes, "modified f, deleted text")
	cp, err := sandbox.LoadCheckpoint(saved)
	must(t, err)
	must(t, errors.Join(s.Restore(t.Context(), cp), cp.Close(), s.Close()))

	s = opened(t)(sb.OpenAt(t.Context(), dir))
	testbox.WantOutput(t, s, "one one one", readEverywhere)
	wantChanges(t, s.Changes, "modified f")
}

func (f *fixture) besideAPerson(t *testing.T, sb *sandbox.Sandbox, dir string) {
	s := testbox.Open(t, sb)
	testbox.Output(t, s, `printf 'first\n2\n3\n4\n5\n' >text`)
	testbox.AddFiles(t, dir, map[string]string{"f": "saved\n", "new/g": "added\n", "text": "1\n2\n3\n4\nlast\n"})
	must(t, s.Sync(t.Context()))
	testbox.WantOutput(t, s, "saved added first 2 3 4 5", `echo $(cat f new/g text)`)

	changes := wantChanges(t, s.Changes, "modified text")
	if _, ok := errors.AsType[*rootfs.ConflictError](changes.Apply(t.Context())); !ok {
		t.Error("Apply did not report the conflict")
	}
	err := changes.Apply(t.Context(), rootfs.Merge())
	if f.VirtualMachine { // the host does not have the file that both sides began with
		if _, ok := errors.AsType[*rootfs.ConflictError](err); !ok {
			t.Errorf("Apply with Merge: %v", err)
		}
		return
	}
	must(t, err)
	if got := testbox.HostFile(dir + "/text"); got != "first\n2\n3\n4\nlast\n" {
		t.Errorf("the merged file holds %q", got)
	}
	wantChanges(t, s.Changes, "")
	must(t, s.Sync(t.Context()))
	testbox.WantOutput(t, s, "first 2 3 4 last", `echo $(cat text)`)
}

// commits checks that git's history comes back from a copy, in a clone and in a linked worktree.
func (f *fixture) commits(t *testing.T) {
	if f.VirtualMachine || f.NoHistory { // the first may have no git, and the second cannot sync
		return
	}
	testenv.Slow(t)
	testenv.Program(t, "git")
	const git = `git() { command git -c user.name=t -c user.email=t@example.test "$@"; }; set -e; `
	onHost := func(dir, script string) string {
		t.Helper()
		cmd := exec.Command("sh", "-c", git+script)
		cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", script, err, out)
		}
		return strings.Join(strings.Fields(string(out)), " ")
	}
	for _, name := range []string{"clone", "linked"} {
		top := testbox.MakeTree(t, map[string]string{"clone/f": "0\n"})
		onHost(top+"/clone", `git init -q; git add f; git commit -qm first; git worktree add -q ../linked`)
		dir := top + "/" + name
		s := testbox.Open(t, f.New(t, sandbox.WithWorkspace(dir, rootfs.Copy(), rootfs.Commits())))
		for round := range 2 {
			testbox.Output(t, s, git+`echo in >>f; git commit -qam inside; git config core.pager planted`)
			changes, err := s.Changes(t.Context())
			must(t, err)
			must(t, errors.Join(changes.Apply(t.Context()), changes.Close()))
			got := onHost(dir, `echo out >>f; git commit -qam host; git log --format=%s; git fsck --no-dangling; git status --short
				git config core.pager || true; find .. -name '*.lock' -o -name '*sandbox-*'`)
			if want := strings.Repeat("host inside ", round+1) + "first"; got != want {
				t.Errorf("in the %s, the host has %q, want %q", name, got, want)
			}
			must(t, s.Sync(t.Context()))
		}
	}
}
