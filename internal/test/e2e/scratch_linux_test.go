package e2e

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/landlock"
	"github.com/sandbox/sandbox/rootfs"
)

// withoutScratch can run roles. It does not use withSelf, since the test binary may lie in /tmp,
// where nothing stays read-only under WithHostScratch.
func withoutScratch() options {
	return options{sandbox.Without(sandbox.Namespaces), sandbox.WithLandlock(landlock.ReadOnly(self()))}
}

func withScratch() options {
	return options{sandbox.Without(sandbox.Namespaces), sandbox.WithHostScratch(), sandbox.WithReadWrite(self())}
}

// treeIn is makeTree in a directory of the test's choice.
func treeIn(t *testing.T, parent string, files map[string]string) string {
	t.Helper()
	dir, err := os.MkdirTemp(parent, "sandbox-test-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	addFiles(t, dir, files)
	return dir
}

func init() {
	// These fail as sem_open and openpty do, without naming a path.
	roles["quiet"] = func(args []string) error {
		flags := os.O_RDWR
		if args[0] != "/dev/ptmx" {
			flags |= os.O_CREATE | os.O_EXCL
			defer os.Remove(args[0])
		}
		if _, err := os.OpenFile(args[0], flags, 0o600); err != nil {
			return errors.New("failed")
		}
		return nil
	}
}

func TestHostScratchIsAdvisedAndCures(t *testing.T) {
	name := "sandbox-test-" + rand.Text()
	sh := func(script string) sandbox.Cmd { return sandbox.Command("sh", "-ec", script, name) }
	lacking := openSession(t, newSandbox(t, withoutScratch()...))
	for _, c := range []struct {
		place string
		cmd   sandbox.Cmd
	}{
		{"/tmp", sh(`echo >/tmp/$0; rm /tmp/$0`)},
		{"/tmp", sh(`mkdir -p /tmp/$0/a; rm -r /tmp/$0`)},
		{"/tmp", role("quiet", "/tmp/"+name)},
		{"/dev/shm", role("quiet", "/dev/shm/"+name)},
		{"/dev/ptmx", role("quiet", "/dev/ptmx")},
		{"/proc", sh(`cat /proc/self/status`)},
		{"/proc", sh(`ls /proc 2>&1`)},
	} {
		res := runCmd(t, lacking, c.cmd)
		if d := res.Denials; res.ExitCode == 0 || len(d) != 1 || d[0].Name != c.place || !slices.Equal(d[0].Flag, []string{"--host-scratch"}) {
			t.Fatalf("%q: exit %d, denials %v", c.cmd.Args, res.ExitCode, d)
		}
		cured := newSandbox(t, append(withoutScratch(), evalOption(t, res.Denials[0].Option))...)
		if res := runCmd(t, cured, c.cmd); res.Err() != nil {
			t.Errorf("%q: %v\n%s", c.cmd.Args, res.Err(), res.Stderr)
		}
	}
}

func TestHostScratchIsNotAdvisedInVain(t *testing.T) {
	work, other := treeIn(t, "/tmp", nil), treeIn(t, "/tmp", map[string]string{"f": ""})
	s := openSession(t, newSandbox(t, append(withoutScratch(), sandbox.WithWorkspace(work))...))
	for _, script := range []string{
		`exit 1`, `cat /proc/self/status || true`, `cat "$PWD/missing" "$TMPDIR/missing"`, `cat "$1/f"`,
		`echo /proc/cpuinfo /usr/tmp/x /tmpfile /process; exit 1`,
	} {
		if res := runScript(t, s, script, other); len(res.Denials) > 0 {
			t.Errorf("%s: %v", script, res.Denials)
		}
	}
	// The option would conflict with this workspace, so the denial says that in place of advice.
	dry := newSandbox(t, append(withoutScratch(), sandbox.WithWorkspace(work, rootfs.CopyOnWrite()))...)
	if d := runScript(t, dry, "cat /proc/self/status").Denials; len(d) != 1 || d[0].Option != "" || !strings.Contains(d[0].Detail, work) {
		t.Errorf("denials: %v", d)
	}
}

func TestHostScratchSharesOnlyWithoutNamespaces(t *testing.T) {
	for _, parent := range []string{"/tmp", "/dev/shm"} {
		dir := treeIn(t, parent, map[string]string{"f": "host"})
		wantRefused(t, newSandbox(t, withoutScratch()...), `cat "$1/f"`, dir)
		wantRefused(t, newSandbox(t, sandbox.WithHostScratch()), `cat "$1/f"`, dir)
		wantOutput(t, newSandbox(t, withScratch()...), "host", `cat "$1/f" && echo inside >"$1/f"`, dir)
		hostPrints(t, dir, "cat f", "inside")
	}
	if with, without := newSandbox(t, sandbox.WithHostScratch()).Report(), newSandbox(t).Report(); with.String() != without.String() {
		t.Errorf("with namespaces, the report changes to\n%s", with)
	}
	if report := newSandbox(t, withScratch()...).Report().String(); !strings.Contains(report, "remove the caller's files in /tmp") {
		t.Errorf("the report does not say what is open:\n%s", report)
	}
}

func TestHostScratchShowsNoProcessSecrets(t *testing.T) {
	open := newSandbox(t, append(withScratch(), sandbox.Without(sandbox.Landlock))...)
	s := openSession(t, newSandbox(t, withScratch()...))
	// The kernel keeps a command from root's processes anyway, unless they lack capabilities too.
	victim, next := startReady(t.Context(), t, openSession(t, open), sandbox.Command("sh", "-c", "echo ready; echo $$; exec sleep 300"))
	defer victim.Signal(os.Kill) //nolint:errcheck // its session ends it too
	pid := next()
	for _, script := range []string{`cat /proc/$1/environ`, `: </proc/$1/mem`, `grep -q . /proc/$1/maps`, `readlink /proc/$1/fd/1`, `ls /proc/$1/cwd/`} {
		output(t, open, script, pid)
		wantRefused(t, s, script, pid)
		wantRefused(t, s, script, strconv.Itoa(os.Getpid()))
	}
	// The helper is inside the sandbox, and has the descriptors that control it.
	wantRefused(t, s, `cat /proc/$PPID/environ || : </proc/$PPID/mem || readlink /proc/$PPID/fd/0`)
	wantRefused(t, s, `echo 500 >/proc/$1/oom_score_adj`, pid)
	output(t, s, `cat /proc/$1/cmdline /proc/self/environ /proc/self/status`, pid)
}

func TestHostScratchRefusesWhatItWouldLayOpen(t *testing.T) {
	elsewhere := treeIn(t, "/var/tmp", nil)
	for _, parent := range []string{"/tmp", "/dev/shm"} {
		dir := treeIn(t, parent, map[string]string{"f": ""})
		link := elsewhere + "/" + filepath.Base(dir)
		addFiles(t, elsewhere, map[string]string{filepath.Base(dir): "->" + dir})
		for name, option := range map[string]sandbox.Option{
			"copy-on-write":      sandbox.WithWorkspace(dir, rootfs.CopyOnWrite()),
			"a copy, by symlink": sandbox.WithWorkspace(link, rootfs.Copy()),
			"read-only":          sandbox.WithReadOnly(dir + "/f"),
			"all read-only":      sandbox.WithReadOnly(parent),
			"hidden":             sandbox.WithHidden(dir + "/f"),
			"hidden, to come":    sandbox.WithHidden(dir + "/later"),
			"hidden by pattern":  sandbox.WithHidden(dir + "/*"),
			"state":              sandbox.WithStateDir(link),
		} {
			if _, err := sandbox.New(append(withScratch(), option)...); !errors.Is(err, sandbox.ErrConflict) {
				t.Errorf("%s in %s: got %v, want a conflict", name, parent, err)
			}
		}
	}
}

func TestHostScratchKeepsTheCopysProtections(t *testing.T) {
	host := treeIn(t, "/var/tmp", map[string]string{"f": "host", ".env": "KEY=hunter2", ".git/hooks/": "", ".git/HEAD": "ref: refs/heads/main\n"})
	s := openOverlaid(t, append(withScratch(), sandbox.WithWorkspace(host, rootfs.CopyOnWrite()))...)
	s.prints(`cat .env; echo one >f`, "")
	cp, err := s.Checkpoint(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer cp.Close()
	s.prints(`echo two >f`, "")
	if err := s.Restore(t.Context(), cp); err != nil {
		t.Fatal(err)
	}
	s.prints(`cat f`, "one")
	s.changed("modified f")
	neighbour := output(t, openSession(t, s.sb), `echo private >"$HOME/f"; echo "$HOME"`)
	for _, script := range []string{`cat "$1/.env"`, `echo >"$1/f"`, `echo >"$1/.git/hooks/pre-commit"`, `cat "$2/f"`, `ls "$2/../.."`, `cat "/proc/self/root$1/.env"`} {
		wantRefused(t, s, script, host, neighbour)
	}
	hostPrints(t, host, "cat f", "host")
}

func TestProcCanBeGrantedWhereNamespacesMayLack(t *testing.T) {
	for _, mode := range []sandbox.Option{sandbox.Without(sandbox.Namespaces), sandbox.Optional(sandbox.Namespaces)} {
		wantOutput(t, newSandbox(t, mode, sandbox.WithReadOnly("/proc")), "cat", "cat /proc/self/comm")
	}
}

func TestTempDirWithoutNamespacesIsShortAndExecutable(t *testing.T) {
	deep := treeIn(t, "/var/tmp", nil) + "/" + strings.Repeat("long", 25)
	for _, more := range []options{nil, {sandbox.WithStateDir(deep)}} {
		s := openSession(t, newSandbox(t, slices.Concat(withoutScratch(), more)...))
		temp := output(t, s, `for d in "$HOME" "$TMPDIR"; do printf '#!/bin/sh\n' >"$d/x"; chmod +x "$d/x"; "$d/x" || exit; done; echo "$TMPDIR"`)
		if len(temp) > 48 {
			t.Errorf("TMPDIR is %s", temp)
		}
		if err := s.Close(); err != nil {
			t.Fatal(err)
		}
		if _, err := os.Lstat(filepath.Dir(temp)); err == nil {
			t.Errorf("%s is left", temp)
		}
	}
}

func TestHostScratchRunsOrdinaryTools(t *testing.T) {
	testenv.Slow(t)
	s := openSession(t, newSandbox(t, withScratch()...))
	needInside(t, s, "python3", "script", "ps")
	wantOutput(t, s, "[1]", `python3 -c 'import multiprocessing; print(multiprocessing.Pool(2).map(abs, [-1]))'`)
	wantOutput(t, s, "a terminal", `script -qec 'test -t 0 && echo a terminal >/dev/tty' /dev/null`)
	wantOutput(t, s, "ps", `exec ps -o comm= -p $$`)
}
