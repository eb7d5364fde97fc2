package main

import (
	"bufio"
	"os"
	"os/signal"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func TestStatusAndStreams(t *testing.T) {
	u := userWith(t)
	u.run("-c", "echo out; echo err >&2; echo x > made; exit 3").want(3, "err\n").prints("out\n")
	u.wantFile("made", "x\n")
	u.run("echo", "--json", "-c", "a b").want(0).prints("--json -c a b\n").silent()
	u.run("--", "false").want(1).silent()
	u.run("-c", "kill -USR1 $$").want(128 + int(syscall.SIGUSR1))
	u.run("--timeout", "100ms", "--", "sleep", "600").want(124, "timed out after 100ms")
	u.run("--cpu-time", "20ms", "-c", "while :; do :; done").want(152, "more than 20ms of CPU time")
	u.run("--max-output", "4", "--", "yes").want(153, "more than 4 bytes").prints("y\ny\n")
	u.run("--file-size", "1K", "-c", "exec yes >big").want(153, "--file-size")
	u.run("--stack", "256M", "--open-files", "20", "-c", "ulimit -s; ulimit -n").want(0).prints("262144\n20\n")
	u.run("--", "no-such-program").want(127, "no-such-program")
	u.run("--", "./no-such-program").want(127, "no-such-program")
	u.run("--", "./made").want(126, "permission denied")
	u.shell(`echo in | "$0" run -- cat`).want(0).prints("in\n")
	u.shell(`"$0" run -c 'echo 1; echo 2 >&2; echo 3' 2>&1`).prints("1\n2\n3\n")
	u.shell(`{ "$0" run -- yes; echo $? >&2; } | head -1`).want(0, "141").prints("y\n")
	u.shell(`"$0" run -- echo lost >/dev/full`).want(125, "no space left")
}

func TestWhatTheCommandSees(t *testing.T) {
	testenv.Slow(t)
	u := userWith(t)
	other := t.TempDir()
	file := u.write(other+"/a,b c", "other\n")
	u.write("private/key", "key\n")
	u.write(".git/HEAD", "ref\n")
	u.env = append(u.env, "PASSED=yes", "WITHHELD=yes")

	u.run("-e", "PASSED", "-e", "SET=a,b=c", "-c", `echo "$PASSED/$WITHHELD/$SET"`).prints("yes//a,b=c\n")
	u.run("cat", file).want(1)
	u.run("--ro", file, "cat", file).want(0).prints("other\n")
	u.run("--ro", other, "touch", file).want(1)
	u.run("--ro", other, "--rw", other, "touch", file).want(0)
	u.run("--hide", "private", "ls", "private").want(0).prints("")
	u.run("touch", ".git/HEAD").want(1)
	u.run("--writable-git", "touch", ".git/HEAD").want(0)
	u.run("-w", other, "ls").prints("a,b c\n")
	u.run("--no-workspace", "ls").want(0).prints("")
	u.run("--user", "0", "id", "-u").prints("0\n")
	u.run("--deny-syscall", "mkdir,mkdirat", "mkdir", "d").want(1, "--allow-syscall mkdir")
	u.run("-q", "--deny-syscall", "mkdir,mkdirat", "-c", "mkdir d 2>/dev/null").want(1).silent()

	u.write(u.home+"/.gitconfig", "[user]\nname = Someone\n")
	u.run("-c", "grep -rqs Someone ~ /etc/gitconfig").want(0)
	if o := u.run("--no-toolchains", "-c", "grep -rqs Someone ~ /etc/gitconfig"); o.status == 0 {
		t.Errorf("git's identity came in: %v", o)
	}
}

func TestNoIsolationIsNeverSilent(t *testing.T) {
	u := userWith(t)
	u.run("--without", "namespaces,landlock,seccomp", "true").want(0, "running unconfined")
	u.run("--without", "landlock,seccomp", "true").want(0).silent()
}

func TestBadInput(t *testing.T) {
	testenv.Slow(t)
	u := userWith(t)
	u.write("empty.json", "")
	u.write("full/file", "x")
	for args, text := range map[string]string{
		"-w missing": "missing", "-w empty.json": "empty.json is not a ", "--ro missing": "missing", "--workspace=": "--workspace",
		"--without nonsense": `unknown layer "nonsense"`, "--optional seccomp,": "empty item", "--optional overlay": "cannot be optional",
		"--timeout 30": "--timeout", "--timeout -1s": "--timeout", "--grace soon": "--grace",
		"--memory lots": "--memory", "--memory 512": "1 MiB", "--memory 0.5": "--memory", "--cpus x": "--cpus", "--cpus NaN": "CPU limit",
		"--pids 1.5": "--pids", "--disk 1K": "--disk: limit", "-e =x": "--env", "--nonsense": "--nonsense",
		"--cow --without overlay": "overlay", "--host-network --allow a.test": "conflicting", "--disabled --apply": "conflicting",
		"--hide full --without namespaces": "conflicting", "--diff --no-workspace": "need a workspace", "-t --no-tty": "contradict",
		"--allow a..test": "a..test", "--allow-preset cpan": "cpan", "--allow-addr 10/8/8": "10/8/8", "--resolve a.test": "HOST=ADDR",
		"--secret KEY": "ENVNAME@HOST", "--secret UNSET@a.test": "UNSET", "--upstream-ca empty.json": "no PEM",
		"--allow-syscall nonsense": "nonsense", "--seccomp-profile empty.json": "empty", "--seccomp-profile missing": "missing",
		"--policy missing": "missing", "--policy empty.json": "no version", "--policy a --policy b": "one file",
		"--save out": "needs --image", "--image ./missing": "missing", "--image=": "--image", "--image ./full --save full": "not empty",
		"--vm=": "--vm", "--platform linux/arm64": "needs an image", "--pull never": "needs an image", "-c true": "one quoted word",
	} {
		o := u.run(append(strings.Fields(args), "--", "touch", "ran")...).want(125, text)
		if strings.Contains(o.stderr, "With") || strings.Contains(o.stderr, "policy: ") && !strings.Contains(args, "--policy") || strings.Count(o.stderr, "\n") != 1 {
			t.Errorf("want one line that speaks in flags from %v", o)
		}
	}
	u.wantFile("ran", "")
	u.run().want(125, "no command")
	u.run("--", "").want(125, "no command")
	u.run("ls -l").want(127, "use -c 'ls -l'")
	for _, secret := range []string{"KEY=hunter2@a.test", "hunter2@a.test", "hunter2"} {
		if o := u.run("--secret", secret, "true").want(125); strings.Contains(o.stderr, "hunter2") {
			t.Errorf("a secret's value shows in %v", o)
		}
	}
}

func TestSubcommands(t *testing.T) {
	u := newUser(t)
	u.sandbox().want(125, "doctor")
	u.sandbox("make", "a b").want(125, "sandbox run -- make 'a b'")
	u.sandbox("image").want(125, "image prune")
	u.sandbox("image", "push").want(125, "image push")
	u.sandbox("doctor", "extra").want(125, "extra")
	for args, text := range map[string]string{
		"help": "mcp", "--version": "sandbox ", "run --help": "--allow HOST", "help image pull": "--platform", "policy schema": "$schema",
	} {
		if o := u.sandbox(strings.Fields(args)...).want(0).silent(); !strings.Contains(o.stdout, text) {
			t.Errorf("want %q from %v", text, o)
		}
	}
}

func TestWideWorkspace(t *testing.T) {
	u := userWith(t)
	u.dir = "/"
	u.run("true").want(125, "root directory")
	u.run("--no-workspace", "true").want(0)
	u.dir = u.home
	u.run("true").want(125, "home directory")
	u.sandbox("mcp").want(125, "home directory")
	u.run("-w", ".", "true").want(0)
}

func TestJSON(t *testing.T) {
	u := userWith(t)
	got := decode[map[string]any](u.run("--json", "--deny-syscall", "mkdir,mkdirat", "-c", `echo '<é>'; mkdir d 2>/dev/null; echo err >&2; exit 4`).want(4).silent())
	for key, want := range map[string]any{"exit_code": 4.0, "stdout": "<é>\n", "stderr": "err\n", "reason": "exited"} {
		if got[key] != want {
			t.Errorf("%s is %v, want %v", key, got[key], want)
		}
	}
	if layers := got["layers"].([]any); !slices.Contains(layers, "seccomp") {
		t.Errorf("layers %v", layers)
	}
	if d := got["denials"].([]any)[0].(map[string]any); d["kind"] != "syscall" || !reflect.DeepEqual(d["flag"], []any{"--allow-syscall", d["name"]}) {
		t.Errorf("denial %v", d)
	}

	r := decode[spec.ResultJSON](u.run("--json", "--output-limit", "4", "--without", "Landlock", "printf", "abcdefgh").want(0))
	if r.Stdout != "abgh" || r.StdoutDropped != 4 || r.Denials == nil || slices.Contains(r.Layers, sandbox.Landlock) {
		t.Errorf("got %+v", r)
	}
	if r := decode[sandbox.Result](u.run("--json", "--timeout", "50ms", "sleep", "600").want(124)); r.Reason != sandbox.TimedOut {
		t.Errorf("got %+v", r)
	}
	if got := decode[map[string]any](u.run("--json", "nothing-here").want(127)); got["reason"] != "not_started" || got["error"] == nil {
		t.Errorf("got %v", got)
	}
}

func TestSignals(t *testing.T) {
	testenv.Slow(t)
	// A shell runs its trap only once its foreground child has had the signal too.
	const child = `sh -c 'echo ready; exec sleep 600'`
	const stubborn = `trap '' INT; echo ready; sleep 600`
	for _, c := range []struct {
		name, script string
		flags        []string
		signals      []syscall.Signal
		status       int
	}{
		{"INT", `trap 'exit 5' INT; ` + child, nil, []syscall.Signal{syscall.SIGINT}, 5},
		{"TERM", child, nil, []syscall.Signal{syscall.SIGTERM}, 143},
		{"HUP with a terminal", `trap 'exit 6' HUP; ` + child, []string{"-t"}, []syscall.Signal{syscall.SIGHUP}, 6},
		{"USR1", `trap 'exit 7' USR1; sleep 600 & echo ready; wait`, nil, []syscall.Signal{syscall.SIGUSR1}, 7},
		{"INT again", stubborn, nil, slices.Repeat([]syscall.Signal{syscall.SIGINT}, 20), 130},
	} {
		t.Run(c.name, func(t *testing.T) {
			if c.signals[0] == syscall.SIGINT || c.signals[0] == syscall.SIGHUP {
				notIgnored(t, c.signals[0])
			}
			cmd := userWith(t).command(append([]string{"run", "-c", c.script}, c.flags...)...)
			out, err := cmd.StdoutPipe()
			must(t, err)
			must(t, cmd.Start())
			// The line arrives while the command runs, so output is live.
			if line, err := bufio.NewReader(out).ReadString('\n'); !strings.HasPrefix(line, "ready") {
				t.Fatalf("read %q, %v", line, err)
			}
			go func() {
				for _, sig := range c.signals {
					_ = cmd.Process.Signal(sig)
					time.Sleep(2 * minRepeat)
				}
			}()
			_ = cmd.Wait()
			if shellStatus(cmd.ProcessState) != c.status {
				t.Errorf("%v, want status %d", cmd.ProcessState, c.status)
			}
		})
	}
}

// notIgnored keeps a signal that the test inherited as ignored from being so in its children.
func notIgnored(t *testing.T, sig os.Signal) {
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, sig)
	t.Cleanup(func() { signal.Stop(caught) })
}

func TestOtherProgramInside(t *testing.T) {
	u := userWith(t)
	bin := filepath.Dir(u.write(t.TempDir()+"/bin/uname", "#!/bin/sh\necho own\n"))
	u.env = append(u.env, "PATH="+bin+":/usr/bin:/bin")
	u.run("uname").want(0).prints("own\n").silent()
	u.run("--no-toolchains", "uname").want(0, bin+"/uname outside", "--ro "+bin).prints("Linux\n")
	u.run("--no-toolchains", "-c", "uname -s").want(0, bin+"/uname outside")
	u.run("--no-toolchains", bin+"/uname").want(127, "--ro "+bin)
	u.run("--no-toolchains", "--ro", bin, "uname").want(0).prints("own\n").silent()
}

func TestPolicyFile(t *testing.T) {
	testenv.Slow(t)
	u := userWith(t)
	u.write("data/file", "data\n")
	const file = "version = 1\nenv = ['A=file', 'B=file']\n[files]\nhidden = ['../data']\n[limits]\ntimeout = '1ms'\n[seccomp]\ndeny = ['mkdir', 'mkdirat']\n"
	u.write("ci/policy.toml", file)
	with := func(args ...string) outcome {
		t.Helper()
		return u.run(append([]string{"--timeout", "5m", "--policy", "ci/policy.toml"}, args...)...)
	}
	u.run("--policy", "ci/policy.toml", "sleep", "600").want(124)
	with("-e", "B=flag", "-c", "echo $A $B; ls data").prints("file flag\n")
	with("--ro", "data", "cat", "data/file").prints("data\n")
	with("mkdir", "d").want(1, "--allow-syscall")
	with("--allow-syscall", "mkdir,mkdirat", "mkdir", "d").want(0)

	with("-c", "echo >> ci/policy.toml || rm ci/policy.toml || mv ci moved").want(1)
	with("--apply", "-c", "echo >> ci/policy.toml || rm ci/policy.toml || mv ci moved").want(1)
	u.wantFile("ci/policy.toml", file)

	u.write("sandbox.toml", "version = 1\n\nmemroy = 1\n")
	u.run("true").want(0)
	u.run("--policy", "sandbox.toml", "true").want(125, "sandbox.toml: line 3", "memroy")
}

func TestDoctor(t *testing.T) {
	testenv.Slow(t)
	u := newUser(t)
	o := u.sandbox("doctor", "--json")
	d := decode[sandbox.Report](o)
	works := u.run("true").status == 0
	if decode[verdict](o).OK != works || (o.status == 0) != works || len(d.Layers) != 8 {
		t.Errorf("run works: %v; %v", works, o)
	}
	table := u.sandbox("doctor").want(o.status)
	for _, l := range d.Layers {
		if !strings.Contains(table.stdout, "\n"+string(l.Layer)) || l.Cause != "" && l.Remedy == "" || strings.Contains(l.Remedy, "sandbox.") {
			t.Errorf("%+v in %v", l, table)
		}
	}
	if o := u.sandbox("doctor", "--vm", "no-bundle"); o.status == 0 || !strings.Contains(o.stdout+o.stderr, "microvm") {
		t.Errorf("a missing bundle passed: %v", o)
	}
}

// The default filter refuses new namespaces, so a sandbox is a host without them.
func TestHostWithoutNamespaces(t *testing.T) {
	u := userWith(t)
	nested := func(args ...string) outcome {
		t.Helper()
		return u.run(append([]string{"-q", "--no-workspace", "--ro", self(), "-e", roleVar + "=cli", self()}, args...)...)
	}
	nested("run", "-w", ".", "true").want(125, "--optional namespaces")
	nested("run", "-w", ".", "--optional", "namespaces", "echo", "ran").want(0, "running without namespaces").prints("ran\n")
	if o := nested("doctor").want(1); !strings.Contains(o.stdout, "--optional namespaces` works") {
		t.Errorf("no remedy in %v", o)
	}
	v := decode[verdict](nested("doctor", "--json").want(1))
	if v.OK || v.Error == "" || v.Fallback == nil || !v.Fallback.OK || !slices.Equal(v.Fallback.Flags, []string{"--optional", "namespaces"}) {
		t.Errorf("got %+v, with the fallback %+v", v, v.Fallback)
	}
}
