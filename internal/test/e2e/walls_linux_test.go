package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	landlocklayer "github.com/sandbox/sandbox/internal/layer/landlock"
	"github.com/sandbox/sandbox/landlock"
)

func init() {
	roles["try"] = func(args []string) error {
		number, _ := strconv.Atoi(args[1])
		switch args[0] {
		case "read":
			_, err := os.ReadFile(args[1])
			return err
		case "write":
			return os.WriteFile(args[1], nil, 0o666)
		case "signal":
			return syscall.Kill(number, 0)
		case "tcp", "unix":
			conn, err := net.Dial(args[0], args[1])
			if err == nil {
				err = conn.Close()
			}
			return err
		case "listen":
			l, err := net.Listen("tcp", args[1])
			if err == nil {
				err = l.Close()
			}
			return err
		case "ptrace":
			_, _, errno := unix.RawSyscall(unix.SYS_PTRACE, unix.PTRACE_PEEKDATA, 1<<30, 0)
			if errno == unix.ESRCH { // the call was made
				return nil
			}
			return errno
		}
		return errors.New("no such attempt")
	}
}

// only returns a sandbox that has the given layers and no others.
func only(t *testing.T, layers []sandbox.Layer, opts ...sandbox.Option) *sandbox.Sandbox {
	others := slices.DeleteFunc([]sandbox.Layer{sandbox.Namespaces, sandbox.Landlock, sandbox.Seccomp, sandbox.Cgroup},
		func(l sandbox.Layer) bool { return slices.Contains(layers, l) })
	sb := newSandbox(t, append(opts, sandbox.Without(others...), sandbox.WithReadWrite(self()))...)
	if got := runCmd(t, sb, sandbox.Command("true")).Layers; !slices.Equal(got, layers) {
		t.Fatalf("layers %v, want %v", got, layers)
	}
	return sb
}

// listener accepts and drops connections until the test ends.
func listener(t *testing.T, network, address string) string {
	l, err := net.Listen(network, address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_ = conn.Close()
		}
	}()
	return l.Addr().String()
}

func TestEachWallHoldsAlone(t *testing.T) {
	dir := makeTree(t, map[string]string{"secret": "hunter2"})
	victim := exec.Command("sleep", "300")
	victim.Env = []string{"SECRET=hunter2"}
	if err := victim.Start(); err != nil {
		t.Fatal(err)
	}
	defer victim.Wait()         //nolint:errcheck // it is killed
	defer victim.Process.Kill() //nolint:errcheck // it is ours
	pid := strconv.Itoa(victim.Process.Pid)

	// Each attempt lists the layers that stop it, and for Landlock the first ABI that
	// does.
	type stops map[sandbox.Layer]int
	const ns, ll, sc = sandbox.Namespaces, sandbox.Landlock, sandbox.Seccomp
	abi, _ := landlocklayer.ABI()
	for _, c := range []struct {
		name, attempt, target string
		stops                 stops
	}{
		{"read a host file", "read", dir + "/secret", stops{ns: 0, ll: 1}},
		{"write a host file", "write", dir + "/secret", stops{ns: 0, ll: 1}},
		{"see a host process", "read", "/proc/" + pid + "/cmdline", stops{ns: 0, ll: 1}},
		{"signal a host process", "signal", pid, stops{ns: 0, ll: landlocklayer.ABIScopes}},
		{"reach a host port", "tcp", listener(t, "tcp", "127.0.0.1:0"), stops{ns: 0, ll: landlocklayer.ABITCP, sc: 0}},
		{"reach a host socket", "unix", listener(t, "unix", dir+"/s"), stops{ns: 0, ll: landlocklayer.ABIUnix, sc: 0}},
		{"reach an abstract socket", "unix", listener(t, "unix", "@"+marker()), stops{ns: 0, ll: landlocklayer.ABIScopes, sc: 0}},
		{"make a refused call", "ptrace", "", stops{sc: 0}},
	} {
		t.Run(c.name, func(t *testing.T) {
			attempt := role("try", c.attempt, c.target)
			if res := runCmd(t, only(t, nil), attempt); res.ExitCode != 0 {
				t.Fatalf("refused with every layer off: %s%s", res.Stdout, res.Stderr)
			}
			for layer, since := range c.stops {
				sb := only(t, []sandbox.Layer{layer})
				res := runCmd(t, sb, attempt)
				if abi < since {
					// The kernel cannot stop it, and the report has to say so.
					gaps := strings.Join(sb.Report().Layer(layer).Gaps, "\n")
					if res.ExitCode != 0 || !strings.Contains(gaps, fmt.Sprintf("needs ABI %d", since)) {
						t.Errorf("%s at ABI %d: exit %d, gaps %q", layer, abi, res.ExitCode, gaps)
					}
				} else if res.ExitCode != 1 {
					t.Errorf("%s alone: exit %d\n%s", layer, res.ExitCode, res.Stderr)
				}
			}
		})
	}
}

func TestCallersEnvironmentStaysOut(t *testing.T) {
	// A variable set later would not be in /proc, so the caller is a new process.
	const search = `{ env; cat /proc/[0-9]*/environ /proc/1/task/*/environ; } 2>/dev/null | grep -ac 'hunter[2]'; true`
	open := exec.Command("sh", "-c", search)
	open.Env = []string{"SECRET=hunter2"}
	if out, _ := open.Output(); string(out) == "0\n" {
		t.Fatal("the search finds nothing even outside")
	}
	for _, m := range modes[:2] {
		caller := callerProcess(t, "caller", m.name, t.TempDir(), t.TempDir(), search)
		caller.Env = append(caller.Env, "SECRET=hunter2")
		if out, err := caller.Output(); err != nil || string(out) != "0\n" {
			t.Errorf("%s: %q, %v", m.name, out, err)
		}
	}
	t.Setenv("PASSED", "yes")
	wantOutput(t, newSandbox(t, sandbox.WithEnv("PASSED", "UNSET_OUTSIDE")), "HOME LANG PASSED PATH USER",
		`echo $(tr '\0' '\n' </proc/$$/environ | cut -d= -f1 | sort)`)
}

func TestNoPrivileges(t *testing.T) {
	sb := newSandbox(t)
	wantOutput(t, sb, "CapInh: 0 CapPrm: 0 CapEff: 0 CapBnd: 0 CapAmb: 0 NoNewPrivs: 1 Seccomp: 2",
		`echo $(grep -E '^(Cap|NoNew|Seccomp:)' /proc/self/status | sed 's/00*$/0/')`)
	for _, name := range []string{"user", "pid", "mnt", "ipc", "uts", "net", "cgroup"} {
		if outside, _ := os.Readlink("/proc/self/ns/" + name); output(t, sb, `readlink /proc/self/ns/$1`, name) == outside {
			t.Errorf("the %s namespace is the host's", name)
		}
	}
	for _, script := range []string{`touch /x`, `touch /usr/x`, `touch /dev/x`, `echo >>/etc/passwd`, `ls /proc/1/fd`, `ls /proc/1/root/`, `cat /proc/1/mem`, `ls /sys/firmware`, `find /run -type f -o -type s | grep .`} {
		wantRefused(t, only(t, []sandbox.Layer{sandbox.Namespaces}), script)
	}
}

func TestHostNetworkAndPortRules(t *testing.T) {
	allowed, other := listener(t, "tcp", "127.0.0.1:0"), listener(t, "tcp", "127.0.0.1:0")
	_, text, _ := net.SplitHostPort(allowed)
	port, _ := strconv.ParseUint(text, 10, 16)
	for _, m := range modes[:2] {
		t.Run(m.name, func(t *testing.T) {
			opts := append(m.opts, withSelf(), sandbox.WithHostNetwork())
			reaches := func(sb *sandbox.Sandbox, attempt, address string) bool {
				return runCmd(t, sb, role("try", attempt, address)).ExitCode == 0
			}
			if sb := newSandbox(t, opts...); !reaches(sb, "tcp", other) || !reaches(sb, "listen", "127.0.0.1:0") {
				t.Error("the host's network is closed")
			}
			opts = append(opts, sandbox.WithLandlock(landlock.ConnectTCP(uint16(port)), landlock.BindTCP(1)))
			if abi, _ := landlocklayer.ABI(); abi < landlocklayer.ABITCP {
				if _, err := sandbox.New(opts...); !errors.Is(err, sandbox.ErrUnsupported) {
					t.Errorf("port rules at ABI %d: %v", abi, err)
				}
				return
			}
			if sb := newSandbox(t, opts...); !reaches(sb, "tcp", allowed) || reaches(sb, "tcp", other) || reaches(sb, "listen", "127.0.0.1:0") {
				t.Error("the port rules do not hold")
			}
		})
	}
}

func TestLandlockPaths(t *testing.T) {
	const script = `head -c 1 /proc/self/status`
	wantRefused(t, newSandbox(t, sandbox.Without(sandbox.Namespaces)), script)
	for _, m := range modes[:2] {
		output(t, newSandbox(t, append(m.opts, sandbox.WithLandlock(landlock.ReadOnly("/proc", "/no/such")))...), script)
	}
}

// Landlock's rules must be resolved inside the sandbox. Resolved outside, this rule
// would follow the host's symlink and apply to the wrong directory.
func TestLandlockRulesBindInside(t *testing.T) {
	dir := makeTree(t, map[string]string{"real/": ""})
	addFiles(t, dir, map[string]string{"link": "->" + dir + "/real"})
	sb := newSandbox(t, sandbox.WithReadWrite(dir+"/link"))
	output(t, sb, `touch "$1/link/f" /tmp/f`, dir)
}
