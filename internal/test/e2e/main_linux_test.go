package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// repoRoot is the top of the checkout, seen from the directory where the tests run.
const repoRoot = "../../.."

// roleVar names a role that the test binary plays in place of running tests. A role
// is a small program: for example a caller that the test will kill, or a command
// that makes a system call that a shell cannot make.
const roleVar = "SANDBOX_TEST_ROLE"

// roles maps each role's name to its main function. Each test file registers its own
// roles in an init function.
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

// role returns a command that plays a role inside a sandbox. The sandbox needs
// withSelf.
func role(name string, args ...string) sandbox.Cmd {
	cmd := sandbox.Command(self(), args...)
	cmd.Env = []string{roleVar + "=" + name}
	return cmd
}

func withSelf() sandbox.Option { return sandbox.WithReadOnly(self()) }

// roleOnHost returns a process that plays a role outside any sandbox.
func roleOnHost(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(self(), args...)
	cmd.Env = append(os.Environ(), roleVar+"="+name)
	return cmd
}

// needInside skips the test unless r can find each of the programs.
func needInside(t testing.TB, r sandbox.Runner, programs ...string) {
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

// modes are the three main set-ups of the native backend.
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

// marker returns a unique number of seconds to pass to sleep, by which hostProcesses
// can find that process.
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
