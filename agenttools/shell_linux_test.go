package agenttools_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/agenttools"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

// terminal drives the shell tool of one Set.
type terminal struct {
	*agenttools.Set
	t *testing.T
}

func newTerminal(t *testing.T, sb *sandbox.Sandbox, opts ...agenttools.Option) terminal {
	return terminal{agenttools.New(testbox.Open(t, sb), opts...), t}
}

func (sh terminal) with(args agenttools.ShellArgs) agenttools.Output {
	sh.t.Helper()
	out, err := sh.Shell(sh.t.Context(), args)
	if err != nil {
		sh.t.Fatalf("%.200s: %v", args.Command, err)
	}
	return out
}

func (sh terminal) run(command string) agenttools.Output {
	sh.t.Helper()
	return sh.with(agenttools.ShellArgs{Command: command})
}

func (sh terminal) want(command, text string) {
	sh.t.Helper()
	if out := sh.run(command); out.Text != text {
		sh.t.Errorf("%.200s: got %q %q, want %q", command, out.Text, out.Notes, text)
	}
}

// timeOut runs a script that ends in a long wait, with a timeout that lets it get that far.
func (sh terminal) timeOut(setUp, wait string) {
	sh.t.Helper()
	for seconds := 0.1; ; seconds *= 2 {
		out := sh.with(agenttools.ShellArgs{Command: setUp + "; echo waiting; " + wait, TimeoutSeconds: seconds})
		if out.Result.Reason != sandbox.TimedOut || !strings.Contains(out.String(), "timed out") {
			sh.t.Fatalf("%s: %s", wait, out)
		}
		if strings.Contains(out.Text, "waiting") {
			return
		}
	}
}

// eachShell runs a test with bash, and with two kinds of sh where there is no bash.
func eachShell(t *testing.T, test func(sh terminal, isBash bool)) {
	t.Run("bash", func(t *testing.T) {
		testenv.Program(t, "bash")
		test(newTerminal(t, testbox.New(t)), true)
	})
	for _, program := range []string{"busybox", "dash"} {
		t.Run(program, func(t *testing.T) {
			dir := testbox.MakeTree(t, nil)
			for name, target := range map[string]string{"sh": program, "mkdir": "mkdir", "sleep": "sleep", "cat": "cat", "rm": "rm"} {
				if err := os.Symlink(testenv.Program(t, target), dir+"/"+name); err != nil {
					t.Fatal(err)
				}
			}
			test(newTerminal(t, testbox.New(t, sandbox.WithReadOnly(dir), sandbox.WithEnv("PATH="+dir))), false)
		})
	}
}

func TestShellStateLasts(t *testing.T) {
	eachShell(t, func(sh terminal, isBash bool) {
		const awkward = "a 'b' \"c\" \\ $d `e`\n# \"3:variable:X\" 1\n\ttab é $'\\'"
		quoted := "'" + strings.ReplaceAll(awkward, "'", `'\''`) + "'"
		sh.want("mkdir /tmp/"+quoted+"; cd /tmp/"+quoted+"; plain="+quoted+"; export shared=1; unset LANG; umask 027; greet() { echo \"hi $1\"; }", "")
		sh.want(`printf %s "$plain"`, awkward)
		sh.want(`pwd`, "/tmp/"+awkward+"\n")
		sh.want(`greet you; umask; sh -c 'echo "$shared/${plain-}/${LANG-}"'`, "hi you\n0027\n1//\n")
		sh.want(`cd /; unset plain; shared=2`, "")
		sh.want(`echo "${plain-gone}"; sh -c 'echo $shared'; cd - >/dev/null; pwd`, "gone\n2\n/tmp/"+awkward+"\n")

		for i, end := range []string{"exit 3", "set -e; false", "trap 'echo bye' EXIT", "exec >/dev/null 2>&1", "set -ux", "exec 9>/tmp/lock", "PATH=$PATH; cd() { :; }; printf() { :; }"} {
			sh.run(fmt.Sprintf("n=%d; %s", i, end))
			sh.want(`false; echo "$n${unset}"; cat /tmp/lock 2>/dev/null`, fmt.Sprintln(i))
		}
		sh.timeOut("n=slept", "sleep 100")
		sh.want("echo $n", "slept\n")
		sh.timeOut("n=spun", "while :; do :; done")
		sh.want("echo $n", "spun\n")
		if out := sh.run("n=lost; kill -9 $$"); !strings.Contains(out.String(), "before this command") {
			sh.t.Errorf("nothing says that the state was not kept: %s", out)
		}
		sh.want("echo $n", "spun\n")

		if isBash {
			sh.want("declare -A m=([k]=$'x\\ny'); a=(1 '2 3'); declare -i i=4; shopt -s extglob; export -f greet", "")
			sh.want("e() { case $1 in @(a|b)) echo yes;; esac; }", "")
			sh.want(`i+=1; echo "${m[k]}" "${a[1]}" $i; e a; bash -c 'greet child'; unset -f e`, "x\ny 2 3 5\nyes\nhi child\n")
			sh.want("type -t e || echo none", "none\n")
		}
		if err := sh.ResetShell(sh.t.Context()); err != nil {
			sh.t.Fatal(err)
		}
		sh.want(`echo "${n-none}"; pwd`, "none\n"+sh.Session().Workdir()+"\n")
	})
}

func TestShellIsLikeBashC(t *testing.T) {
	testenv.Program(t, "bash")
	sh := newTerminal(t, testbox.New(t))
	for _, script := range []string{
		"echo out; echo err >&2; echo out >/dev/stdout; exit 7", "cat; echo $? $# $0", "\n\nmissing-program", "env | grep -v ^_= | sort",
		"set -e; false && true; echo on; false; echo off", "# only a comment", "cat <<'E'\n$x\nE", "trap 'echo bye $?' EXIT; false",
		"wc -c <<'E'\n" + strings.Repeat("it's long\n", 20_000) + "E", "exec echo replaced", "sleep 100 & echo started",
	} {
		cmd := sandbox.Shell(script)
		cmd.MergeOutput = true
		want, got := testbox.Run(t, sh.Session(), cmd), sh.run(script)
		if got.Text != string(want.Stdout) || got.Result.ExitCode != want.ExitCode || got.Job != 0 {
			t.Errorf("%.60q: got %s\nwant %d, %s", script, got, want.ExitCode, want.Stdout)
		}
	}
	if out := sh.run("if then"); out.Result.ExitCode != 2 || strings.Contains(out.Text, "__sandbox") {
		t.Errorf("a syntax error: %s", out)
	}
	// pkill -f would otherwise kill the shell that runs it.
	sh.want("grep -c 'only-[h]ere' /proc/$$/cmdline # only-here", "0\n")
}

func TestShellRunsNothingWhereItsDirectoryWas(t *testing.T) {
	eachShell(t, func(sh terminal, _ bool) {
		sh.want("echo kept >keep; x=1; mkdir /tmp/d; cd /tmp/d", "")
		testbox.Script(sh.t, sh.Session(), "rm -r /tmp/d")
		if _, err := sh.Shell(sh.t.Context(), agenttools.ShellArgs{Command: "rm keep"}); err == nil || !strings.Contains(err.Error(), "/tmp/d") {
			sh.t.Errorf("got %v", err)
		}
		sh.want("cat keep; echo $x", "kept\n1\n")
	})
}

func TestShellSurvivesADamagedState(t *testing.T) {
	eachShell(t, func(sh terminal, _ bool) {
		sh.want("x=1", "")
		sh.want("echo 'if ( \"' >~/.sandbox-shell", "")
		sh.want("y=2", "")
		sh.want("echo $y", "2\n")
	})
}

func TestShellStateIsPartOfACheckpoint(t *testing.T) {
	workspace := sandbox.WithWorkspace(testbox.MakeTree(t, map[string]string{"sub/f": "here\n"}), rootfs.CopyOnWrite())
	sh := newTerminal(t, testbox.New(t, workspace, sandbox.WithEnv("POLICY=first")))
	sh.want("cd sub; x=1; f() { echo called; }", "")
	cp, err := sh.Session().Checkpoint(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer cp.Close()
	sh.want("cd ..; x=2", "")
	sh.want("echo $x", "2\n")
	if err := sh.Session().Restore(t.Context(), cp); err != nil {
		t.Fatal(err)
	}
	sh.want("echo $x $POLICY; cat f; f", "1 first\nhere\ncalled\n")

	fork, err := testbox.New(t, workspace, sandbox.WithEnv("POLICY=second")).Resume(t.Context(), cp)
	if err != nil {
		t.Fatal(err)
	}
	terminal{agenttools.New(fork), t}.want("echo $x $POLICY; cat f; f", "1 second\nhere\ncalled\n")
}

func TestOverlappingCommandsEachKeepTheirState(t *testing.T) {
	sh := newTerminal(t, testbox.New(t))
	var calls sync.WaitGroup
	for i := range 4 {
		calls.Go(func() {
			sh.want(fmt.Sprintf("v%d=%[1]d; touch /tmp/%[1]d; for i in 0 1 2 3; do until [ -e /tmp/$i ]; do sleep 0.01; done; done", i), "")
		})
	}
	calls.Wait()
	sh.want("echo $v0$v1$v2$v3", "0123\n")
}

func TestEachCommandHasItsOwnDenials(t *testing.T) {
	sh := newTerminal(t, testbox.New(t))
	out := sh.run(testenv.Program(t, "unshare") + " -U true")
	if len(out.Result.Denials) == 0 || !strings.Contains(out.String(), "refused") || out.Result.Usage.WallTime == 0 {
		t.Errorf("got %s", out)
	}
	if out := sh.run("true"); len(out.Result.Denials) != 0 || len(out.Notes) != 1 {
		t.Errorf("the next command: %s", out)
	}
}

func TestPolicyTimeoutIsACeiling(t *testing.T) {
	sh := newTerminal(t, testbox.New(t, sandbox.WithTimeout(50*time.Millisecond)))
	if out := sh.with(agenttools.ShellArgs{Command: "sleep 100", TimeoutSeconds: 1e300}); out.Result.Reason != sandbox.TimedOut {
		t.Errorf("got %s", out)
	}
}

func TestCancelEndsTheCommand(t *testing.T) {
	sh := newTerminal(t, testbox.New(t))
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		testbox.Script(t, sh.Session(), "until [ -s /tmp/pid ]; do sleep 0.01; done")
	}()
	if _, err := sh.Shell(ctx, agenttools.ShellArgs{Command: "sleep 100 & echo $! >/tmp/pid; wait"}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	sh.want("while kill -0 $(cat /tmp/pid) 2>/dev/null; do sleep 0.01; done; echo gone", "gone\n")
}

func TestForkOfACopyHasTheShellInItsOwnDirectories(t *testing.T) {
	sb := testbox.New(t, sandbox.Without(sandbox.Namespaces), sandbox.WithWorkspace(testbox.MakeTree(t, map[string]string{"sub/f": "here\n"}), rootfs.Copy()))
	sh := newTerminal(t, sb)
	sh.want(`cd sub; export file=$PWD/f; notes=$HOME/notes; scratch=$(mktemp)`, "")
	cp, err := sh.Session().Checkpoint(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer cp.Close()
	session, err := sb.Resume(t.Context(), cp)
	if err != nil {
		t.Fatal(err)
	}
	fork := terminal{agenttools.New(session), t}
	const script = `cat f "$file"; echo x >new; echo x >"$notes"; echo x >"$scratch"; pwd`
	want := "here\nhere\n" + session.Workdir() + "/sub\n"
	fork.want(script, want)
	if _, err := fork.Undo(t.Context()); err != nil {
		t.Fatal(err)
	}
	fork.want(script, want)
	if err := session.Restore(t.Context(), cp); err != nil {
		t.Fatal(err)
	}
	fork.want(script, want)
}
