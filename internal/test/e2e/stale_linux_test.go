package e2e

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

// stage is a session and a person on one workspace.
type stage struct {
	*testing.T
	dir string
	sb  *sandbox.Sandbox
	s   *sandbox.Session
}

func newStage(t *testing.T, files map[string]string, hidden ...string) *stage {
	dir := filepath.Join(t.TempDir(), "workspace")
	it.Must(t, os.Mkdir(dir, 0o755))
	addFiles(t, dir, files)
	t.Chdir(dir)
	sb := newSandbox(t, sandbox.WithWorkspace(dir, rootfs.CopyOnWrite()), sandbox.WithHidden(hidden...))
	return &stage{t, dir, sb, openSession(t, sb)}
}

func (st *stage) inside(script string) { st.Helper(); output(st.T, st.s, script) }
func (st *stage) person(script string) { st.Helper(); scriptIn(st.T, st.dir, script, nil) }
func (st *stage) sync()                { st.Helper(); it.Must(st, st.s.Sync(st.Context())) }

func (st *stage) serveIn(dir string) {
	startReady(st.Context(), st.T, st.s, sandbox.Shell("cd "+dir+" && echo ready && exec sleep 1000"))
}

func (st *stage) apply(s *sandbox.Session) error {
	c, err := s.Changes(st.Context())
	it.Must(st, err)
	defer c.Close()
	return c.Apply(st.Context())
}

func (st *stage) fork() *sandbox.Session { return forkOf(st.T, st.sb, checkpointOf(st.T, st.s)) }

// In each case an overlay could show a stale d/f, or none, after the person has written it.
// Commands must then either see that edit or be kept from applying over it.
func TestStaleViewNeverOverwritesAnEdit(t *testing.T) {
	const replace = "mv d ../old; cp -r ../old d; echo person >>d/f"
	old := map[string]string{"d/f": "base\n", "d/g": "base\n", "d/key": "secret"}
	for name, c := range map[string]struct {
		files   map[string]string
		hidden  []string
		prepare func(*stage)
		stuck   bool
	}{
		"a process in an applied directory": {prepare: func(st *stage) {
			st.inside("mkdir d")
			st.serveIn("d")
			it.Must(st, st.apply(st.s))
			st.person("echo person >d/f")
		}},
		"a process in a replaced directory": {files: old, prepare: func(st *stage) {
			st.serveIn("d")
			st.person(replace)
		}},
		"a mask in a replaced directory": {files: old, hidden: []string{"d/key"}, stuck: true, prepare: func(st *stage) {
			st.serveIn("/")
			st.person(replace)
		}},
		"a directory that a shield has left": {files: old, stuck: true, prepare: func(st *stage) {
			fork := st.fork()
			st.serveIn("/")
			output(st.T, fork, "echo fork >d/g")
			it.Must(st, st.apply(fork))
			st.sync()
			st.serveIn("d")
			st.person(replace)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			st := newStage(t, c.files, c.hidden...)
			c.prepare(st)
			if err := st.s.Sync(t.Context()); (err != nil) != c.stuck {
				t.Fatalf("Sync returned %v", err)
			}
			st.inside("echo agent >>d/f")
			err := st.apply(st.s)
			if _, conflict := errors.AsType[*rootfs.ConflictError](err); conflict != c.stuck {
				t.Errorf("Apply returned %v", err)
			}
			if got := hostFile(st.dir + "/d/f"); !strings.Contains(got, "person") {
				t.Errorf("the host has %q", got)
			}
		})
	}
}

func TestBaselineIsKeptInDirectoriesThatBeganAsNew(t *testing.T) {
	testenv.Heavy(t)
	for _, applied := range []bool{false, true} {
		st := newStage(t, map[string]string{"a": ""})
		st.inside("mkdir d; echo 1 >d/a")
		if applied {
			it.Must(t, st.apply(st.s))
		}
		st.person("mkdir -p d/sub; echo base >d/sub/f")
		st.sync()
		st.inside("echo agent >>d/sub/f")
		st.person("echo person >>d/sub/f")
		st.sync()
		if _, conflict := errors.AsType[*rootfs.ConflictError](st.apply(st.s)); !conflict {
			t.Errorf("applied first: %t: no conflict, and the host has %q", applied, hostFile(st.dir+"/d/sub/f"))
		}
	}
}

func TestRunningCommandDoesNotSeeAnotherForksApply(t *testing.T) {
	st := newStage(t, map[string]string{"d/f": "base\n"})
	fork := st.fork()
	wait, release, err := os.Pipe()
	it.Must(t, err)
	defer wait.Close()
	cmd := sandbox.Shell("cat d/f >/dev/null; echo ready; cat; echo $(cat d/f; ls d)")
	cmd.Stdin = wait
	_, next := startReady(t.Context(), t, fork, cmd)
	st.inside("echo other >d/f; touch d/new")
	it.Must(t, st.apply(st.s))
	it.Must(t, release.Close())
	if got := strings.TrimSpace(next()); got != "base f" {
		t.Errorf("the fork saw %q", got)
	}
}

func TestMergedLayersListNoWhiteout(t *testing.T) {
	idleAndBusy(t, func(t *testing.T, occupy func(*sandbox.Session, string)) {
		st := newStage(t, map[string]string{"f": ""})
		occupy(st.s, ".")
		var last *sandbox.Checkpoint
		for _, script := range append([]string{"mkdir d; touch d/x d/y", "rm d/x"}, slices.Repeat([]string{"date >>f"}, 16)...) {
			st.inside(script)
			last = checkpointOf(t, st.s)
		}
		wantOutput(t, forkOf(t, st.sb, last), "y", "ls d")
	})
}

func TestChangesWorkAfterACancelledCheckpoint(t *testing.T) {
	testenv.Heavy(t)
	st := newStage(t, map[string]string{"f": ""})
	for i := range 10 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*time.Millisecond)
		cp, _ := st.s.Checkpoint(ctx) // either outcome is right
		cancel()
		it.Must(t, cp.Close())
		applyAllOf(t, st.s)
		st.inside("true")
	}
}

func TestCheckpointSeesWritesThroughAMapping(t *testing.T) {
	testenv.Program(t, "/usr/bin/python3")
	st := newStage(t, map[string]string{"f": ""})
	st.serveIn("/")
	st.inside("printf A | tee m /tmp/m; sleep 0.02")
	checkpointOf(t, st.s)
	st.inside(`for f in m /tmp/m; do /usr/bin/python3 -c 'import mmap, sys; f = open(sys.argv[1], "r+b"); m = mmap.mmap(f.fileno(), 0); m[0] += 1' $f; done`)
	wantOutput(t, st.fork(), "BB", "cat m /tmp/m")
}

func TestCheckpointInReachOfCommandsIsRefused(t *testing.T) {
	testenv.Heavy(t)
	st := newStage(t, map[string]string{"f": ""})
	st.inside("echo work >f")
	it.Must(t, checkpointOf(t, st.s).Save(t.Context(), st.dir+"/saved"))
	cp, err := sandbox.LoadCheckpoint(st.dir + "/saved")
	it.Must(t, err)
	defer cp.Close()
	_, err = st.sb.Resume(t.Context(), cp)
	for _, err := range []error{err, st.s.Restore(t.Context(), cp)} {
		if !errors.Is(err, sandbox.ErrConflict) {
			t.Errorf("got %v, want ErrConflict", err)
		}
	}
}

// git status rewrites the index inside, which must not keep the person's later commits out.
func TestGitStaysTruthfulBesideAPersonsCommits(t *testing.T) {
	testenv.Heavy(t)
	testenv.Program(t, "git")
	const git = "git -c user.name=a -c user.email=a@example.test "
	for _, workspace := range []string{"main", "linked"} {
		t.Run(workspace, func(t *testing.T) {
			top := t.TempDir()
			scriptIn(t, top, "git init -q main && cd main && echo 0 >f && git add f && "+git+"commit -qm 0 && git worktree add -q ../linked", nil)
			dir := filepath.Join(top, workspace)
			sb := newSandbox(t, sandbox.WithWorkspace(dir, rootfs.CopyOnWrite(), rootfs.Commits()))
			st := &stage{t, dir, sb, openSession(t, sb)}
			for i := range 3 {
				n := strconv.Itoa(i + 1)
				st.inside("touch f; git status")
				st.person("echo " + n + " >f && " + git + "commit -qam person" + n)
				st.sync()
				wantOutput(t, st.s, "person"+n, "git status --porcelain; git log -1 --format=%s")
				st.inside("echo " + n + " >g && git add g && " + git + "commit -qm agent")
				it.Must(t, st.apply(st.s))
				checkpointOf(t, st.s)
			}
			st.person(`git fsck 2>/dev/null && test -z "$(git status --porcelain)" && test $(git rev-list --count HEAD) = 7`)
		})
	}
}

func newGitStage(t *testing.T, opts ...rootfs.WorkspaceOption) *stage {
	testenv.Program(t, "git")
	dir := t.TempDir()
	scriptIn(t, dir, `git init -qb main . && git config user.name a && git config user.email a@example.test &&
		seq 9 | tee a >b && git add . && git commit -qm first`, nil)
	sb := newSandbox(t, sandbox.WithWorkspace(dir, append(opts, rootfs.Commits())...))
	return &stage{t, dir, sb, openSession(t, sb)}
}

func TestStagedWorkDoesNotUndoAPersonsCommit(t *testing.T) {
	testenv.Heavy(t)
	for name, kind := range map[string]rootfs.WorkspaceOption{"overlay": rootfs.CopyOnWrite(), "copy": rootfs.Copy()} {
		t.Run(name, func(t *testing.T) {
			st := newGitStage(t, kind)
			st.inside("echo agent >>b && git add b")
			st.person("echo person | tee -a a >new && git add . && git commit -qm person")
			st.sync()
			wantOutput(t, st.s, "M  b", "git status --porcelain")
			st.inside("git commit -qm agent")
			it.Must(t, st.apply(st.s))
			st.person(`test "$(git show --format= --name-only)$(git status --porcelain)" = b`)

			st.sync()
			st.inside("echo agent >>a && git add a")
			st.person("sed -i 1d a && git commit -qam again")
			st.sync()
			wantOutput(t, st.s, "UU a", "git status --porcelain")
			wantRefused(t, st.s, "git commit -m agent")
		})
	}
}

// These are the steps that docs/commits.md gives.
func TestCureForAConflictOfBranches(t *testing.T) {
	testenv.Heavy(t)
	st := newGitStage(t, rootfs.CopyOnWrite())
	began := output(t, st.s, "git rev-parse HEAD")
	st.inside("echo agent >>b && git commit -qam agent")
	st.person("echo person >>a && git commit -qam person")
	st.sync()
	if _, conflict := errors.AsType[*rootfs.ConflictError](st.apply(st.s)); !conflict {
		t.Fatal("no conflict")
	}
	st.inside("git branch mine && git status && git reset --keep " + began)
	st.sync()
	st.inside("git cherry-pick " + began + "..mine && git branch -D mine")
	it.Must(t, st.apply(st.s))
	st.person(`test "$(echo $(git log --format=%s) $(git status --porcelain -b))" = "agent person first ## main"`)
}

func TestRemovedCheckpointIsAnError(t *testing.T) {
	testenv.Heavy(t)
	st, saved := newStage(t, map[string]string{"f": ""}), filepath.Join(t.TempDir(), "saved")
	st.inside("echo work >f")
	it.Must(t, checkpointOf(t, st.s).Save(t.Context(), saved))
	cp, err := sandbox.LoadCheckpoint(saved)
	it.Must(t, err)
	defer cp.Close()
	fork := forkOf(t, st.sb, cp)
	it.Must(t, os.RemoveAll(saved))
	_, errResume := st.sb.Resume(t.Context(), cp)
	for _, err := range []error{errResume, st.s.Restore(t.Context(), cp), fork.Restore(t.Context(), cp)} {
		if !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("got %v, want ErrNotExist", err)
		}
	}
	wantOutput(t, st.s, "work", "cat f")
}

func TestShieldOverARemadeDirectory(t *testing.T) {
	testenv.Heavy(t)
	withAndWithoutProcess(t, func(t *testing.T, busy bool) {
		p := newProject(t, overlayKind, "mkdir d; echo old >d/f")
		s, other := p.open(), p.open()
		s.keepBusy(busy)
		other.prints("echo one >d/f", "")
		other.apply("modified d/f")
		s.prints("touch d/mine", "")
		other.prints("echo two >d/g", "")
		p.person("rm -r d")
		other.apply("added d, added d/g")
		s.checkpoint()
		s.prints("test ! -e d/g", "")
		s.sync()
		s.prints("cat d/g", "two")
	})
}
