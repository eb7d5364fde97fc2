package sandbox_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// roleVar makes the test binary play a part in place of running tests: a caller
// to be killed, or a command that makes a call that no shell can.
const roleVar = "SANDBOX_TEST_ROLE"

// roles is filled by the init of the file that needs each.
var roles = map[string]func(args []string) error{}

func TestMain(m *testing.M) {
	name := os.Getenv(roleVar)
	if name == "" {
		os.Exit(m.Run())
	}
	if err := roles[name](os.Args[1:]); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

var self = sync.OnceValue(func() string {
	path, err := os.Executable()
	if err != nil {
		panic(err)
	}
	return path
})

// role is a command that plays a role inside. The sandbox needs withSelf.
func role(name string, args ...string) sandbox.Cmd {
	cmd := sandbox.Command(self(), args...)
	cmd.Env = []string{roleVar + "=" + name}
	return cmd
}

func withSelf() sandbox.Option { return sandbox.WithReadOnly(self()) }

// roleOnHost is a process that plays a role outside.
func roleOnHost(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(self(), args...)
	cmd.Env = append(os.Environ(), roleVar+"="+name)
	return cmd
}

var newSandbox = testbox.New

func openSession(t testing.TB, sb *sandbox.Sandbox) *sandbox.Session {
	t.Helper()
	s, err := sb.Open(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Errorf("close the session: %v", err)
		}
	})
	return s
}

// runner is a Sandbox or a Session.
type runner interface {
	Run(context.Context, sandbox.Cmd) (*sandbox.Result, error)
}

// patience bounds every wait, so that a hang fails. No test measures with it.
const patience = 5 * time.Minute

func runCmd(t testing.TB, r runner, cmd sandbox.Cmd) *sandbox.Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	res, err := r.Run(ctx, cmd)
	if err != nil {
		t.Fatalf("run %.200q: %v", cmd.Args, err)
	}
	return res
}

// runScript runs a script that may fail. Its arguments are $1 and on.
func runScript(t testing.TB, r runner, script string, args ...string) *sandbox.Result {
	t.Helper()
	cmd := sandbox.Shell(script)
	cmd.Args = append(append(cmd.Args, "sh"), args...)
	return runCmd(t, r, cmd)
}

// output runs a script that must succeed, and returns its trimmed output.
func output(t testing.TB, r runner, script string, args ...string) string {
	t.Helper()
	res := runScript(t, r, script, args...)
	if err := res.Err(); err != nil {
		t.Fatalf("%s: %v\n%s%s", script, err, res.Stdout, res.Stderr)
	}
	return strings.TrimSpace(string(res.Stdout))
}

func wantOutput(t testing.TB, r runner, want, script string, args ...string) {
	t.Helper()
	if got := output(t, r, script, args...); got != want {
		t.Errorf("%s\n got %q\nwant %q", script, got, want)
	}
}

func wantRefused(t testing.TB, r runner, script string, args ...string) {
	t.Helper()
	if res := runScript(t, r, script, args...); res.ExitCode == 0 || res.ExitCode == 127 {
		t.Errorf("%s %q: exit %d, want a refusal\n%s%s", script, args, res.ExitCode, res.Stdout, res.Stderr)
	}
}

// makeTree returns a new folder with the given files. A name that ends in a slash
// is a folder, and content that starts with "->" is a link.
func makeTree(t testing.TB, files map[string]string) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	addFiles(t, dir, files)
	return dir
}

func addFiles(t testing.TB, dir string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		path := dir + "/" + name
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if target, isLink := strings.CutPrefix(content, "->"); err == nil && isLink {
			err = os.Symlink(target, path)
		} else if err == nil && !strings.HasSuffix(name, "/") {
			mode := os.FileMode(0o644)
			if strings.HasPrefix(content, "#!") {
				mode = 0o755
			}
			err = os.WriteFile(path, []byte(content), mode)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

// hostFile returns a host file's content, or "" if it is missing.
func hostFile(path string) string {
	data, _ := os.ReadFile(path)
	return string(data)
}

// eventually waits for a condition that needs no more than time.
func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

// needInside skips the test unless a default sandbox has the programs.
func needInside(t testing.TB, r runner, programs ...string) {
	t.Helper()
	for _, name := range programs {
		if runScript(t, r, `command -v "$1"`, name).ExitCode != 0 {
			testenv.Lacks(t, name, "it is not among the system's programs")
		}
	}
}

// onHost runs a script outside any sandbox.
func onHost(t testing.TB, dir, script string, args ...string) string {
	t.Helper()
	cmd := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null",
		"GIT_AUTHOR_NAME=t", "GIT_AUTHOR_EMAIL=t@example.test", "GIT_COMMITTER_NAME=t", "GIT_COMMITTER_EMAIL=t@example.test")
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// modes are the set-ups in which the host's processes run commands.
var modes = []struct {
	name string
	opts []sandbox.Option
}{
	{"default", nil},
	{"no namespaces", []sandbox.Option{sandbox.Without(sandbox.Namespaces)}},
	{"disabled", []sandbox.Option{sandbox.Disabled()}},
}

func eachMode(t *testing.T, test func(t *testing.T, opts ...sandbox.Option)) {
	for _, m := range modes {
		t.Run(m.name, func(t *testing.T) { test(t, m.opts...) })
	}
}

// marker is a number that sleep accepts and no other process has in its arguments.
func marker() string { return fmt.Sprintf("300.%d%d", os.Getpid(), time.Now().UnixNano()) }

// hostProcesses returns the live processes that have text in their arguments.
func hostProcesses(text string) []string {
	var found []string
	names, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, name := range names {
		if strings.Contains(hostFile(name), text) {
			found = append(found, filepath.Base(filepath.Dir(name)))
		}
	}
	return found
}
