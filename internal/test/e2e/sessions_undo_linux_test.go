package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
	"github.com/sandbox/sandbox/internal/layer/rootfs/changes"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/namespaces"
	"github.com/sandbox/sandbox/rootfs"
)

// stepper runs scripts as steps of a Set, so that each has a checkpoint before and after it.
type stepper struct {
	*agenttools.Set
	t *testing.T
}

func newStepper(t *testing.T, opts ...sandbox.Option) stepper {
	return stepper{agenttools.New(openSession(t, newSandbox(t, opts...))), t}
}

func cowAt(dir string) sandbox.Option { return sandbox.WithWorkspace(dir, rootfs.CopyOnWrite()) }

// writeHeavy writes enough for the next checkpoint to freeze the upper directories, and not copy them.
const writeHeavy = "head -c 400000 /dev/urandom >heavy; "

func (s stepper) try(script string) (res *sandbox.Result) {
	s.t.Helper()
	reply, err := s.Step(s.t.Context(), script, func(ctx context.Context) (err error) {
		res, err = s.Session().Run(ctx, sandbox.Shell(script))
		return err
	})
	if err != nil || len(reply.Notes) > 0 {
		s.t.Fatalf("%s: %v %v", script, reply.Notes, err)
	}
	return res
}

func (s stepper) prints(script, want string) {
	s.t.Helper()
	res := s.try(script)
	if got := strings.Join(strings.Fields(string(res.Stdout)), " "); got != want || res.ExitCode != 0 || len(res.Denials) > 0 {
		s.t.Fatalf("%s: got %q, exit code %d, %s %v; want %q", script, got, res.ExitCode, res.Stderr, res.Denials, want)
	}
}

func (s stepper) undoes(script string) {
	s.t.Helper()
	reply, err := s.Undo(s.t.Context())
	if err != nil || !strings.HasPrefix(reply.Text, "took back "+script) {
		s.t.Fatalf("undo: got %q, %v; want it to take back %q", reply, err, script)
	}
}

// footprint returns the number of entries beneath dir, and the size of the files.
func footprint(dir string) (entries int, bytes int64) {
	_ = filepath.WalkDir(dir, func(_ string, d fs.DirEntry, _ error) error {
		entries++
		if info, err := d.Info(); err == nil && info.Mode().IsRegular() {
			bytes += info.Size()
		}
		return nil
	})
	return entries, bytes
}

func TestCheckpointOfNothingNewAddsNothing(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	eachSetUp(t, func(t *testing.T, kind workspaceKind, busy bool) {
		state := it.TempDir(t)
		p := newProject(t, kind, "echo 0 >file; echo 0 >other", sandbox.WithStateDir(state))
		s := p.open()
		s.keepBusy(busy)
		output(t, s, "echo 1 >file; echo 1 >~/file")
		time.Sleep(30 * time.Millisecond) // until a Sync can trust the host's timestamps
		s.sync()
		s.checkpoint()
		s.sync() // which starts the next journal
		entries, _ := footprint(state)
		const sandboxStart = "cut -d' ' -f22 /proc/1/stat 2>/dev/null; stat -c %d ."
		began := output(t, s, sandboxStart)
		for range 5 {
			s.sync()
			s.checkpoint()
		}
		if now, _ := footprint(state); now != entries || output(t, s, sandboxStart) != began {
			t.Errorf("the state directory went from %d entries to %d, or the sandbox is a new one", entries, now)
		}

		// Such a checkpoint still knows of the last Sync, even once it is saved.
		p.person("echo theirs >>other")
		s.sync()
		fork := p.resume(saveAndLoad(t, s.checkpoint(), filepath.Join(it.TempDir(t), "saved")))
		output(t, fork, "echo ours >>other")
		set, err := fork.Changes(t.Context())
		it.Must(t, err)
		defer set.Close()
		it.Must(t, set.Apply(t.Context()))
		p.hostPrints("cat file other", "1 0 theirs ours")
	})
}

func TestSyncNoticesEachNewReasonForAMask(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	testenv.Program(t, "git")
	for name, c := range map[string]struct{ before, change, file string }{
		"new file":       {"true", "echo SECRET >.env.local", ".env.local"},
		"git's settings": {"true", "git remote add origin https://me:SECRET@example.com/r", ".git/config"},
		"the index":      {"echo SECRET >.env; git add .env", "git rm -q --cached .env", ".env"},
		"a link at home": {"echo //r.example/:_authToken=SECRET >rc", `ln -s "$PWD/rc" ~/.npmrc`, "rc"},
	} {
		t.Run(name, func(t *testing.T) {
			dir, home := it.TempDir(t), it.TempDir(t)
			t.Setenv("HOME", home)
			onHost(t, dir, "git init -q; "+c.before)
			s := newStepper(t, cowAt(dir), sandbox.WithToolchains())
			time.Sleep(30 * time.Millisecond) // so that the next Sync keeps its view
			s.prints("true", "")
			if c.before != "true" {
				s.prints("grep -c SECRET "+c.file, "1")
			}
			onHost(t, dir, `HOME="$1"; `+c.change, home)
			if res := s.try("cat " + c.file); res.ExitCode != 0 || strings.Contains(string(res.Stdout), "SECRET") {
				t.Errorf("got %s%s", res.Stdout, res.Stderr)
			}
		})
	}
}

func TestCommandsCannotTellThatStepsAreMarked(t *testing.T) {
	for name, c := range map[string]struct{ make, check, want string }{
		"hard link":          {"echo 1 >a; ln a b", "echo 2 >>a; cat b", "1 2"},
		"hard link at home":  {"echo 1 >~/a; ln ~/a ~/b", "echo 2 >>~/a; cat ~/b", "1 2"},
		"top directory":      {"chmod 711 .", "stat -c %a .", "711"},
		"shared memory":      {"echo 1 >/dev/shm/a", "cat /dev/shm/a", "1"},
		"System V queue":     {"ipcmk -Q >/dev/null", "grep -c . /proc/sysvipc/msg", "2"},
		"System V memory":    {"ipcmk -M 1 >/dev/null", "grep -c . /proc/sysvipc/shm", "2"},
		"System V semaphore": {"ipcmk -S 1 >/dev/null", "grep -c . /proc/sysvipc/sem", "2"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStepper(t, cowAt(makeTree(t, nil)))
			if strings.HasPrefix(c.make, "ipcmk") {
				needInside(t, s.Session(), "ipcmk")
			}
			s.prints(writeHeavy+c.make, "")
			s.prints(c.check, c.want)
		})
	}
}

func TestLimitsCoverWhatCheckpointsHold(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	const limit = 8 << 20
	for name, c := range map[string]struct {
		dir string
		opt sandbox.Option
	}{
		"workspace": {".", sandbox.WithDiskLimit(limit)},
		"tmp":       {"/tmp", sandbox.WithNamespaces(namespaces.TempSize(limit))},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStepper(t, cowAt(makeTree(t, nil)), c.opt)
			write := func(name string) string { return "head -c 3M /dev/urandom >" + c.dir + "/" + name }
			s.prints("mkdir "+c.dir+"/d; "+write("d/1"), "")
			s.prints(write("2"), "")
			s.prints(write("2"), "") // which replaces a frozen file
			if res := s.try(write("3")); len(res.Denials) == 0 {
				t.Fatal("three files passed the limit unnoticed")
			}
			s.try("rm -r " + c.dir + "/3 " + c.dir + "/d")
			s.prints(write("4"), "")
		})
	}
	t.Run("history", func(t *testing.T) {
		state := it.TempDir(t)
		s := newStepper(t, cowAt(makeTree(t, nil)), sandbox.WithDiskLimit(2<<20), sandbox.WithStateDir(state))
		for range 16 {
			s.prints("head -c 1M /dev/urandom >file", "")
			if _, bytes := footprint(state); bytes > 7<<20 {
				t.Fatalf("the state directory has %d KiB", bytes>>10)
			}
		}
		s.undoes("head")
	})
}

func init() {
	roles["keep-steps"] = func(args []string) error {
		ctx := context.Background()
		sb, err := sandbox.New(cowAt(args[0]), sandbox.WithStateDir(args[1]))
		if err != nil {
			return err
		}
		session, err := sb.Open(ctx)
		if err != nil {
			return err
		}
		dir, _, err := session.Keep(ctx)
		set := agenttools.New(session)
		for _, script := range args[2:] {
			if err == nil && script == "undo" {
				_, err = set.Undo(ctx)
			} else if err == nil {
				_, err = set.Shell(ctx, agenttools.ShellArgs{Command: script})
			}
		}
		if err != nil {
			return err
		}
		fmt.Println(dir)
		_, err = os.Stdin.Read(make([]byte, 1))
		return err
	}
}

func TestKeptStepsOutlastAKill(t *testing.T) {
	testenv.Slow(t)
	dir, state := makeTree(t, map[string]string{"gone": "x"}), it.TempDir(t)
	cmd := roleOnHost("keep-steps", dir, state,
		writeHeavy+"mkdir d e; echo 1 >d/a; echo 1 >d/b; echo 1 >e/a; chmod 555 d", writeHeavy+"echo 2 >d/a; rm -r e gone; mkdir e; echo 2 >e/b",
		writeHeavy+"echo undone >d/b", "undo", "echo 3 >small", "echo undone >small", "undo", writeHeavy+"echo 4 >>e/b", "echo 5 >last")
	_, err := cmd.StdinPipe()
	it.Must(t, err)
	out, err := cmd.StdoutPipe()
	it.Must(t, err)
	it.Must(t, cmd.Start())
	kept, err := bufio.NewReader(out).ReadString('\n')
	_, _ = cmd.Process.Kill(), cmd.Wait()
	it.Must(t, err)
	kept = strings.TrimSpace(kept)
	hostPrints(t, kept, "cd checkpointed/workspace; cat d/* e/* small ../../workspace/last", "2 1 2 4 3 5")

	sweep := roleOnHost("keep-steps", dir, state)
	_ = sweep.Run() // its New sweeps, and it then fails to read its input
	hostPrints(t, kept, "ls; cd workspace; cat d/* e/* small last; test -c gone && chmod 755 d", "workspace 2 1 2 4 3 5")
}

func TestKeepCopiesOnlyWhatIsNew(t *testing.T) {
	s := newStepper(t, cowAt(makeTree(t, nil)))
	dir, release, err := s.Session().Keep(t.Context())
	it.Must(t, err)
	defer release()
	s.prints(writeHeavy+"echo 1 >first", "")
	const identity = "stat -c %i.%z checkpointed/workspace/first"
	before := onHost(t, dir, identity)
	s.prints(writeHeavy, "")
	s.prints("echo 2 >second", "")
	s.undoes("echo 2")
	if after := onHost(t, dir, identity); after != before {
		t.Errorf("the kept file was %s, and is now %s", before, after)
	}
}

func TestTimesOfWritesOutlastCopies(t *testing.T) {
	s := newStepper(t, cowAt(makeTree(t, map[string]string{"file": "whole", "gone": "x", "dir/a": "x", "other": "x"})))
	now := func() time.Time {
		at := time.Now()
		changes.AwaitFileClock(at)
		return at
	}
	start := now()
	output(t, s.Session(), "echo half >file; rm -r gone dir; mkdir dir")
	end := now()
	s.prints("echo y >other", "")
	s.undoes("echo y") // which goes on from copies of the files
	set, err := s.Session().Changes(t.Context())
	it.Must(t, err)
	defer set.Close()
	inner := (*changes.Set)(set)
	if got := inner.WrittenBetween(start, end); fmt.Sprint(got) != "[file]" || !inner.WrittenSince(start) || inner.WrittenSince(end) {
		t.Errorf("written between: %v; since the start: %v; since the end: %v", got, inner.WrittenSince(start), inner.WrittenSince(end))
	}
}

func TestHostsEditJustAfterASyncIsAConflict(t *testing.T) {
	dir := makeTree(t, nil)
	s := openSession(t, newSandbox(t, cowAt(dir)))
	var late []string
	for i := range 20 { // most rounds fit in one tick of the clock that stamps files
		before, after := fmt.Sprintf("before%02d", i), fmt.Sprintf("after%02d", i)
		it.Must(t, errors.Join(os.WriteFile(filepath.Join(dir, before), nil, 0o644), s.Sync(t.Context()), os.WriteFile(filepath.Join(dir, after), nil, 0o644)))
		output(t, s, `echo x | tee "$1" "$2"`, before, after)
		late = append(late, after)
	}
	set, err := s.Changes(t.Context())
	it.Must(t, err)
	defer set.Close()
	if conflict, _ := errors.AsType[*rootfs.ConflictError](set.Apply(t.Context())); conflict == nil || !slices.Equal(conflict.Paths, late) {
		t.Errorf("got %v", conflict)
	}
}

func TestUndoOfGitsWork(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	testenv.Program(t, "git")
	const commit = "git -c user.name=a -c user.email=a@example.com commit -qam"
	dir := makeTree(t, map[string]string{"file": "0\n"})
	onHost(t, dir, "git init -q; git add .; "+commit+" first")
	s := newStepper(t, sandbox.WithWorkspace(dir, rootfs.CopyOnWrite(), rootfs.Commits()))
	s.prints("echo 1 >file", "")
	s.prints(commit+" second", "")
	s.prints("touch file; git status --short", "")
	s.undoes("git -c")
	s.prints("git log --format=%s; git status --short", "first M file")
	s.undoes("echo 1")
}

func TestUndoInAnImage(t *testing.T) {
	testenv.Slow(t)
	img, _ := pulledImage(t, v1.Config{WorkingDir: "/app"}, []it.Entry{it.File("app/.gitignore", "out\n"), it.File("app/main", "0\n")})
	for name, opts := range map[string]options{"alone": nil, "workspace in it": {sandbox.WithWorkspace("/app", rootfs.InImage())}} {
		t.Run(name, func(t *testing.T) {
			s := newStepper(t, append(opts, sandbox.WithOverlay(img))...)
			s.prints("echo 1 >main", "")
			s.prints("echo tool >/bin/tool", "")
			s.prints("mkdir -p out ~/.cache; echo x | tee out/x ~/.cache/x /tmp/x", "x")
			s.undoes("echo tool")
			s.prints("cat main; test ! -e /bin/tool", "1")
			s.prints("echo 1 >main; touch /bin/busybox", "")
			s.undoes("echo 1 >main\n")
			s.prints("cat main", "0")
		})
	}
}

func TestMicroVMUndo(t *testing.T) {
	dir := makeTree(t, map[string]string{"file": "0\n", "other": "0\n", ".gitignore": "deps\n", "deps/a": "x"})
	s := newStepper(t, microVM(t), sandbox.WithWorkspace(dir))
	s.prints("echo 1 >file", "")
	s.prints("rm -r deps", "")
	s.prints("mkdir -p ~/.cache __pycache__; echo x | tee ~/.cache/x __pycache__/x /tmp/x", "x")
	onHost(t, dir, "echo theirs >other")
	s.undoes("rm -r deps")
	s.prints("cat file other deps/a", "1 theirs x")
	s.undoes("echo 1")
	s.prints("cat file other", "0 theirs")
}
