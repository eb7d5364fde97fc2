package imagetest

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/sandbox/sandbox/internal/sys/ids"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/state"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

const (
	stageVar = "SANDBOX_TEST_CALLER"
	nobody   = 65534
)

// TempDir is t.TempDir for trees with any owners and modes.
func TempDir(t testing.TB) string {
	dir := filepath.Join(t.TempDir(), "d")
	Must(t, os.Mkdir(dir, 0o755))
	t.Cleanup(func() { Must(t, state.Remove(dir, ids.For(0, 0, true))) })
	return dir
}

// EachCaller runs test as this user and, for root, again as nobody with
// subordinate ids, which no ordinary run has. That takes a new process, so the
// test function must do all its work inside test.
func EachCaller(t *testing.T, test func(t *testing.T)) {
	t.Run("self", test)
	if os.Geteuid() != 0 && os.Getenv(stageVar) == "" {
		return
	}
	t.Run("subordinate", func(t *testing.T) {
		switch os.Getenv(stageVar) {
		case "":
			testenv.Program(t, "newuidmap")
			rerun(t, "mount", &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS})
		case "mount":
			grantSubordinate(t)
			rerun(t, "run", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}})
		default:
			if m := ids.For(0, 0, true); m.Kind != ids.Subordinate || !owner.Usable(m) {
				testenv.Lacks(t, "newuidmap", "it does not work for nobody")
			}
			test(t)
		}
	})
}

// InMountNamespace runs test as root in a new process with mounts of its own.
func InMountNamespace(t *testing.T, test func(t *testing.T)) {
	testenv.Root(t)
	if os.Getenv(stageVar) == "mount" {
		test(t)
		return
	}
	rerun(t, "mount", &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS})
}

// grantSubordinate binds over the host's files, in this process's own namespace.
func grantSubordinate(t *testing.T) {
	ranges := filepath.Join(t.TempDir(), "ranges")
	Must(t, os.WriteFile(ranges, []byte("65534:3000000:65536\n"), 0o644))
	for _, file := range []string{"/etc/subuid", "/etc/subgid"} {
		if err := syscall.Mount(ranges, file, "", syscall.MS_BIND, ""); err != nil {
			testenv.Lacks(t, "newuidmap", "bind over "+file+": "+err.Error())
		}
	}
}

func rerun(t *testing.T, stage string, attr *syscall.SysProcAttr) {
	t.Helper()
	pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run="+pattern)
	for _, arg := range os.Args[1:] {
		if strings.HasPrefix(arg, "-test.short") || strings.HasPrefix(arg, "-test.timeout=") || strings.HasPrefix(arg, "-rapid.") && strings.Contains(arg, "=") {
			cmd.Args = append(cmd.Args, arg)
		}
	}
	cmd.Env = append(os.Environ(), stageVar+"="+stage, "HOME=/nonexistent", "TMPDIR=/tmp")
	cmd.Dir, cmd.SysProcAttr = "/", attr
	out, err := cmd.CombinedOutput()
	// Indented, so that tools do not take the child's lines for this process's.
	text := "| " + strings.ReplaceAll(string(out), "\n", "\n| ")
	switch {
	case err == nil && strings.Contains(text, "--- SKIP: "+t.Name()+" "):
		t.Skip(text)
	case err != nil || !strings.Contains(text, "--- PASS: "+t.Name()+" "):
		t.Fatalf("%v\n%s", err, text)
	}
}
