package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/sandbox/sandbox"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

// workspaceKind is one way to keep a session's writes out of the host's directory.
type workspaceKind struct {
	name         string
	private      bool // it is a copy, not an overlay
	noNamespaces bool
}

var (
	overlayKind  = workspaceKind{name: "overlay"}
	copyKind     = workspaceKind{name: "copy", private: true}
	sessionKinds = []workspaceKind{overlayKind, copyKind, {name: "copy without namespaces", private: true, noNamespaces: true}}
)

func (k workspaceKind) options(dir string) []sandbox.Option {
	opts := []sandbox.Option{sandbox.WithWorkspace(dir, rootfs.CopyOnWrite())}
	if k.private {
		opts[0] = sandbox.WithWorkspace(dir, rootfs.Copy())
	}
	if k.noNamespaces {
		opts = append(opts, sandbox.Without(sandbox.Namespaces))
	}
	return opts
}

// eachWorkspaceKind runs test on each kind. It repeats the overlay as an ordinary user,
// whose mounts differ from root's.
func eachWorkspaceKind(t *testing.T, test func(t *testing.T, kind workspaceKind)) {
	t.Run(overlayKind.name, func(t *testing.T) { it.EachCaller(t, func(t *testing.T) { test(t, overlayKind) }) })
	for _, kind := range sessionKinds[1:] {
		t.Run(kind.name, func(t *testing.T) { test(t, kind) })
	}
}

// withAndWithoutProcess runs test without and with a background process. Checkpoint and Sync
// work differently in the two cases.
func withAndWithoutProcess(t *testing.T, test func(t *testing.T, busy bool)) {
	t.Run("idle", func(t *testing.T) { test(t, false) })
	t.Run("busy", func(t *testing.T) { test(t, true) })
}

// project is a host directory, with a sandbox over it.
type project struct {
	t                *testing.T
	top, host, state string
	sb               *sandbox.Sandbox
}

// newProject fills the host directory by running script in it.
func newProject(t *testing.T, kind workspaceKind, script string, opts ...sandbox.Option) project {
	t.Helper()
	return newProjectIn(t, it.TempDir(t), kind, script, opts...)
}

func newProjectIn(t *testing.T, top string, kind workspaceKind, script string, opts ...sandbox.Option) project {
	t.Helper()
	p := project{t: t, top: top, host: top + "/host", state: top + "/state"}
	it.Must(t, os.Mkdir(p.host, 0o755))
	p.person(script)
	p.sb = newSandbox(t, append(append(kind.options(p.host), sandbox.WithStateDir(p.state)), opts...)...)
	return p
}

// person runs a script in the host directory.
func (p project) person(script string) {
	p.t.Helper()
	scriptIn(p.t, p.host, "set -e; "+script, nil)
}

func (p project) hostPrints(script, want string) {
	p.t.Helper()
	hostPrints(p.t, p.host, script, want)
}

func (p project) open() overlaid {
	p.t.Helper()
	return overlaid{openSession(p.t, p.sb), p.t, p.sb}
}

// openAt opens the lasting session of this name.
func (p project) openAt(name string) overlaid {
	p.t.Helper()
	s, err := p.sb.OpenAt(p.t.Context(), p.top+"/"+name)
	it.Must(p.t, err)
	return overlaid{s, p.t, p.sb}
}

func (p project) resume(cp *sandbox.Checkpoint) overlaid {
	p.t.Helper()
	return resumeIn(p.t, p.sb, cp)
}

func resumeIn(t testing.TB, sb *sandbox.Sandbox, cp *sandbox.Checkpoint) overlaid {
	t.Helper()
	s, err := sb.Resume(t.Context(), cp)
	it.Must(t, err)
	return overlaid{s, t, sb}
}

// saveAndLoad returns the checkpoint as another process would find it in dir.
func saveAndLoad(t testing.TB, cp *sandbox.Checkpoint, dir string) *sandbox.Checkpoint {
	t.Helper()
	it.Must(t, cp.Save(t.Context(), dir))
	return loadCheckpoint(t, dir)
}

func loadCheckpoint(t testing.TB, dir string) *sandbox.Checkpoint {
	t.Helper()
	cp, err := sandbox.LoadCheckpoint(dir)
	it.Must(t, err)
	t.Cleanup(func() { it.Must(t, cp.Close()) })
	return cp
}

func (s overlaid) checkpoint() *sandbox.Checkpoint {
	s.t.Helper()
	cp, err := s.Checkpoint(s.t.Context())
	it.Must(s.t, err)
	s.t.Cleanup(func() { it.Must(s.t, cp.Close()) })
	return cp
}

func (s overlaid) restore(cp *sandbox.Checkpoint) {
	s.t.Helper()
	it.Must(s.t, s.Restore(s.t.Context(), cp))
}

func (s overlaid) sync() {
	s.t.Helper()
	it.Must(s.t, s.Sync(s.t.Context()))
}

// apply checks what Changes lists, and applies it.
func (s overlaid) apply(want string) {
	s.t.Helper()
	it.Must(s.t, s.changed(want).Apply(s.t.Context()))
}

// keepBusy leaves a process running in the background, if busy is set.
func (s overlaid) keepBusy(busy bool) {
	s.t.Helper()
	if busy {
		s.prints("sleep 3600 >/dev/null 2>&1 &", "")
	}
}

// writeAll and readAll are scripts for the file f in the workspace, the home and /tmp.
func writeAll(text string) string {
	return placesScript + `for d in "$work" "$home" "$tmp"; do echo ` + text + ` >"$d/f"; done`
}

const readAll = placesScript + `cat "$work/f" "$home/f" "$tmp/f"`

func TestCheckpointUndoAndFork(t *testing.T) {
	testenv.Heavy(t)
	p := newProject(t, overlayKind, "echo host >f")
	s := p.open()
	s.prints(writeAll("one"), "")
	cp := s.checkpoint()
	s.prints(writeAll("two")+"; touch later", "")
	fork := p.resume(cp)
	fork.prints(readAll+"; ls; "+writeAll("fork"), "one one one f")
	s.prints(readAll, "two two two")
	s.restore(cp)
	s.prints(readAll+"; ls", "one one one f")
	fork.apply("modified f")
	p.hostPrints("cat f", "fork")
}

func TestCheckpointSparesProcessesAndRestoreEndsThem(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	eachWorkspaceKind(t, func(t *testing.T, kind workspaceKind) {
		p := newProject(t, kind, "echo old >f")
		s, seconds := p.open(), marker()
		// The process keeps a file open, and writes a line to it for each line that it reads.
		s.prints(placesScript+`mkfifo "$tmp/ask" "$tmp/done"
			(exec 3>log; while read -r line <"$tmp/ask"; do echo $line >&3; cat f >"$tmp/done"; done) >/dev/null 2>&1 &
			sleep `+seconds+` >/dev/null 2>&1 &`, "")
		ask := func(line string) string {
			return placesScript + `echo ` + line + ` >"$tmp/ask"; cat "$tmp/done" log`
		}
		s.prints(ask("1"), "old 1")
		cp := s.checkpoint()
		s.prints(ask("2"), "old 1 2")
		p.person("echo new >f~; mv f~ f")
		s.sync()
		s.prints(ask("3"), "new 1 2 3")
		p.resume(cp).prints("cat log", "1")
		p.resume(s.checkpoint()).prints("cat log", "1 2 3")

		eventually(t, "the process sleeps", func() bool { return len(hostProcesses("sleep\x00"+seconds)) == 1 })
		s.restore(cp)
		if left := hostProcesses(seconds); len(left) > 0 {
			t.Errorf("Restore left the processes %v", left)
		}
		s.prints("cat log", "1")
	})
}

// Enough checkpoints make the session merge its layers, with their whiteouts.
func TestDeletedFilesStayUnlisted(t *testing.T) {
	testenv.Heavy(t)
	testenv.Slow(t)
	it.EachCaller(t, func(t *testing.T) {
		s := newProject(t, overlayKind, "").open()
		s.prints("mkdir d ~/d; touch d/gone ~/d/gone", "")
		s.checkpoint()
		s.prints("rm d/gone ~/d/gone", "")
		for i := range 20 {
			s.prints(writeAll(fmt.Sprint(i)), "")
			s.checkpoint()
		}
		s.prints("ls -A d; ls -A ~/d; rmdir d ~/d", "")
	})
}

func TestThousandCheckpoints(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	const count = 1000
	p := newProject(t, overlayKind, "echo host >kept; echo host >0")
	s := p.openAt("session")
	var all []*sandbox.Checkpoint
	for i := 1; i <= count; i++ {
		// Each round deletes a file of the round before, and every hundredth leaves one for good.
		s.prints(fmt.Sprintf("%s; echo %[2]d >%[2]d; rm %d; [ $((%[2]d %% 100)) != 0 ] || echo %[2]d >>kept", writeAll(fmt.Sprint(i)), i, i-1), "")
		all = append(all, s.checkpoint())
	}
	holds := func(s overlaid, i int) {
		t.Helper()
		s.prints(readAll+"; ls; wc -l <kept", fmt.Sprintf("%d %[1]d %[1]d %[1]d f kept %d", i, 1+i/100))
	}
	for i := count; i > 0; i -= 37 {
		fork := p.resume(all[i-1])
		holds(fork, i)
		it.Must(t, fork.Close())
	}
	it.Must(t, s.Close())
	s = p.openAt("session")
	holds(s, count)
	s.restore(all[9])
	holds(s, 10)
	s.restore(all[count-1])
	s.apply("deleted 0, added 1000, added f, modified kept")
}
