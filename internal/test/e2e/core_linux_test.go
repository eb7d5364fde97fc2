package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func init() {
	roles["core limit"] = func(args []string) error {
		var limit unix.Rlimit
		switch args[0] {
		case "setrlimit":
			if err := unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}); err != nil {
				return err
			}
		case "soft, by pid":
			_ = unix.Prlimit(os.Getpid(), unix.RLIMIT_CORE, &unix.Rlimit{Max: 1}, nil)
		case "exchange":
			_ = unix.Prlimit(0, unix.RLIMIT_CORE, &unix.Rlimit{}, &limit)
		}
		err := unix.Getrlimit(unix.RLIMIT_CORE, &limit)
		fmt.Println("core limit", limit.Cur)
		return err
	}
	roles["caller without cores"] = func(args []string) error {
		if err := unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}); err != nil {
			return err
		}
		cmd := role("core limit", "read")
		if args[1] == "crash" {
			cmd = sandbox.Command("sh", "-c", crashScript)
		}
		if args[0] == "no namespaces" {
			return callOnce(cmd, sandbox.Without(sandbox.Namespaces))
		}
		return callOnce(cmd)
	}
}

const (
	crashScript = `sh -c 'kill -SEGV $$'`
	// A core limit of exactly 1 stops the kernel from starting a piped core handler.
	safeCoreLimit = "core limit 1\n"
	coreGap       = "core handler"
)

func TestCommandKeepsItsCoreLimit(t *testing.T) {
	testenv.Slow(t)
	for _, m := range modes[:2] {
		for _, filtered := range []bool{true, false} {
			opts := append(options{withSelf()}, m.opts...)
			if !filtered {
				opts = append(opts, sandbox.Without(sandbox.Seccomp))
			}
			sb := newSandbox(t, opts...)
			for _, how := range []string{"setrlimit", "soft, by pid", "exchange"} {
				res := runCmd(t, sb, role("core limit", how))
				if kept := string(res.Stdout) == safeCoreLimit; kept != filtered || res.ExitCode != 0 {
					t.Errorf("%s, seccomp %v, %s: %v, %s", m.name, filtered, how, res.Err(), res.Stdout)
				}
			}
			if report := sb.Report().String(); !filtered && !strings.Contains(report, coreGap) {
				t.Errorf("%s, without seccomp:\n%s", m.name, report)
			}
		}
	}
}

func TestHardCoreLimitOfZeroIsRaisedOrReported(t *testing.T) {
	newSandbox(t)
	for _, m := range modes[:2] {
		out, err := roleOnHost("caller without cores", m.name, "read").CombinedOutput()
		if err != nil || !strings.Contains(string(out), safeCoreLimit) && !strings.Contains(string(out), coreGap) {
			t.Errorf("%s: %v\n%s", m.name, err, out)
		}
	}
}

// pipeCores installs a core handler. The returned function reports whether the
// handler has run since the last call. The setting affects the whole machine; see
// core(5).
func pipeCores(t *testing.T) (ran func() bool) {
	if os.Getenv("SANDBOX_LAB") == "" {
		testenv.Lacks(t, "lab-host", "only the lab's guest may have its core_pattern changed")
	}
	testenv.Root(t)
	mark := t.TempDir() + "/ran"
	// With a pipe limit, a crashed process does not end before its handler has.
	for name, value := range map[string]string{"core_pattern": "|" + testenv.Program(t, "touch") + " " + mark, "core_pipe_limit": "8"} {
		path := "/proc/sys/kernel/" + name
		before := hostFile(path)
		t.Cleanup(func() { _ = os.WriteFile(path, []byte(before), 0) })
		if err := os.WriteFile(path, []byte(value), 0); err != nil {
			t.Fatal(err)
		}
	}
	return func() bool { return os.Remove(mark) == nil }
}

func TestCrashStartsNoCoreHandler(t *testing.T) {
	ran := pipeCores(t)
	for _, m := range modes[:2] {
		t.Run(m.name, func(t *testing.T) {
			const lowered = "ulimit -c 0; " + crashScript
			runScript(t, newSandbox(t, append(m.opts, sandbox.Without(sandbox.Seccomp))...), lowered)
			if !ran() {
				t.Error("the handler does not run even without seccomp")
			}
			sb := newSandbox(t, m.opts...)
			for _, script := range []string{crashScript, lowered} {
				wantEnd(t, runScript(t, sb, script+"; exit"), sandbox.Exited, 128+int(unix.SIGSEGV))
				if ran() {
					t.Errorf("%s started the handler", script)
				}
			}

			out, err := roleOnHost("caller without cores", m.name, "crash").CombinedOutput()
			if ran() || err != nil || strings.Contains(string(out), coreGap) {
				t.Errorf("a caller that may raise its hard limit: the handler ran, or %v\n%s", err, out)
			}
			out, err = inUserNamespace(roleOnHost("caller without cores", m.name, "crash"), 1000).CombinedOutput()
			if !ran() || err != nil || !strings.Contains(string(out), coreGap) {
				t.Errorf("a caller that may not: want the handler, and a report of it: %v\n%s", err, out)
			}
		})
	}
}
