package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	cgrouplayer "github.com/sandbox/sandbox/internal/layer/cgroup"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

var limitsSeen = cgroup.Limits{Memory: 512 << 20, CPUs: 1, PIDs: 200}

// readLimits prints the memory limit and the CPU quota, from the top of the mounts and then from
// the group that /proc names.
const readLimits = `cd /sys/fs/cgroup
	group() { grep -E "^[0-9]+:$1:" /proc/self/cgroup | cut -d: -f3; }
	if [ -e cgroup.controllers ]; then
		for g in . ".$(group '')"; do cat $g/memory.max; cut -d' ' -f1 $g/cpu.max; done
	else
		cat memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us
		cat memory$(group memory)/memory.limit_in_bytes cpu$(group 'cpu(,cpuacct)?')/cpu.cfs_quota_us
	fi
	grep ' - cgroup' /proc/self/mountinfo | cut -d' ' -f4 | sort -u`

const limitsRead = "536870912\n100000\n536870912\n100000\n/"

func init() {
	roles["gomaxprocs"] = func([]string) error {
		fmt.Print(runtime.GOMAXPROCS(0))
		open, _ := filepath.Glob("/proc/self/fd/*")
		for _, fd := range open {
			if name, _ := os.Readlink(fd); strings.HasSuffix(name, "/cpu.max") || strings.HasSuffix(name, "_quota_us") {
				fmt.Print(" ", hostFile(name))
			}
		}
		return nil
	}
	// It waits until it has been put in a cgroup, and then runs a script without limits of its own.
	roles["limited caller"] = func(args []string) error {
		_, _ = os.Stdin.Read(make([]byte, 1))
		sb, err := sandbox.New()
		if err != nil {
			return err
		}
		defer sb.Close()
		cmd := sandbox.Shell(args[0])
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stdout
		res, err := sb.Run(context.Background(), cmd)
		if err != nil {
			return err
		}
		return res.Err()
	}
}

// eachRunner runs a test in a fresh sandbox, in one from the pool, and twice in a session.
func eachRunner(t *testing.T, opts []sandbox.Option, test func(sandbox.Runner)) {
	sb := newSandbox(t, append(opts, sandbox.WithCgroup(limitsSeen), sandbox.WithPool(1))...)
	s := openSession(t, sb)
	for _, r := range []sandbox.Runner{sb, sb, s, s} {
		test(r)
	}
}

func TestLimitsCanBeRead(t *testing.T) {
	onHostAndInImage(t, func(t *testing.T, opts ...sandbox.Option) {
		eachRunner(t, opts, func(r sandbox.Runner) {
			wantOutput(t, r, limitsRead, readLimits)
			// The only groups are those of the session's own commands.
			wantOutput(t, r, "", `find /sys/fs/cgroup -type d | grep -vxE '/sys/fs/cgroup(/(memory|pids|cpu|cpuacct|cpu,cpuacct|cpuset))?(/[0-9]+)?'; :`)
		})
	})
}

func TestLimitsCannotBeChangedOrLeft(t *testing.T) {
	const script = `before=$(cat /proc/self/cgroup); tried=0
		for f in $(find /sys/fs/cgroup -name 'memory.max' -o -name '*.limit_in_bytes' -o -name 'cpu.max' -o -name '*_quota_us' -o -name pids.max -o -name cgroup.procs -o -name tasks); do
			tried=$((tried+1))
			(: >>$f) 2>/dev/null && echo opened $f
			chmod 666 $f 2>/dev/null && echo changed the mode of $f
			mkdir ${f%/*}/new 2>/dev/null && echo made a group beside $f
		done
		[ $tried -ge 4 ] && [ "$before" = "$(cat /proc/self/cgroup)" ]`
	onHostAndInImage(t, func(t *testing.T, opts ...sandbox.Option) {
		// The mounts have to hold by themselves.
		sb := newSandbox(t, append(opts, sandbox.WithCgroup(limitsSeen), sandbox.Without(sandbox.Landlock, sandbox.Seccomp))...)
		s := openSession(t, sb)
		wantOutput(t, sb, "", script)
		wantOutput(t, s, "", script)
		for _, name := range []string{"memory.max", "memory/memory.limit_in_bytes"} {
			if err := s.WriteFile(t.Context(), "/sys/fs/cgroup/"+name, []byte("1073741824"), 0o644); err == nil {
				t.Errorf("WriteFile has changed %s", name)
			}
		}
		wantOutput(t, s, limitsRead, readLimits)
	})
}

// With 60 MB live and much garbage, a JVM that sizes its heap by the host's memory is killed.
const javaProgram = `public class M {
	public static void main(String[] args) {
		byte[][] live = new byte[600][];
		for (int i = 0; i < 20000; i++) live[i % live.length] = new byte[100000];
		Runtime r = Runtime.getRuntime();
		System.out.println((r.maxMemory() <= 128 << 20) + " " + r.availableProcessors());
	}
}`

func TestRuntimesSeeTheirLimits(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	testenv.Program(t, "javac")
	dir := makeTree(t, map[string]string{"M.java": javaProgram})
	onHost(t, dir, "javac M.java")
	for name, opts := range map[string][]sandbox.Option{
		"namespaces":   nil,
		"host scratch": {sandbox.Without(sandbox.Namespaces), sandbox.WithHostScratch()},
	} {
		t.Run(name, func(t *testing.T) {
			sb := newSandbox(t, append(opts, sandbox.WithWorkspace(dir), sandbox.WithCgroup(limitsSeen))...)
			needInside(t, sb, "java", "node")
			for _, r := range []sandbox.Runner{sb, openSession(t, sb)} {
				wantOutput(t, r, "true 1", `java M`)
				wantOutput(t, r, "536870912", `node -p 'process.constrainedMemory()'`)
			}
		})
	}
}

// Go never takes fewer than two processors from a limit, so it shows one only on a larger machine.
// It keeps the file of a limit open, which shows on any.
func TestGoFindsItsCPULimit(t *testing.T) {
	eachRunner(t, []sandbox.Option{withSelf()}, func(r sandbox.Runner) {
		want := fmt.Sprint(min(2, runtime.NumCPU()), " 100000")
		if res := runCmd(t, r, role("gomaxprocs")); !strings.HasPrefix(string(res.Stdout), want) {
			t.Errorf("got %q, want %q\n%s", res.Stdout, want, res.Stderr)
		}
	})
}

// The caller's group is as in a container with limits, and has another's group beneath it.
func TestLimitsOfTheCallerCanBeRead(t *testing.T) {
	testenv.Slow(t)
	newSandbox(t, sandbox.WithCgroup(limitsSeen))
	parent, err := cgrouplayer.Find(limitsSeen)
	it.Must(t, err)
	group, err := parent.Create(limitsSeen)
	it.Must(t, err)
	defer func() { it.Must(t, group.Remove()) }()
	tasks, _ := group.Join()
	dir := group.Path()
	if len(tasks) > 0 {
		dir = filepath.Dir(tasks[0].Name())
	}
	it.Must(t, os.Mkdir(dir+"/neighbour", 0o755))

	script, want := readLimits+"; find . -name neighbour -o -name cgroup.procs", limitsRead
	if _, err := exec.LookPath("java"); err == nil && !testing.Short() {
		script += `; java -XX:+PrintFlagsFinal -version 2>&1 | awk '$2 == "MaxHeapSize" { print $4 }'; node -p 'process.constrainedMemory()'`
		want += "\n134217728\n536870912"
	}
	caller := roleOnHost("limited caller", script)
	var out strings.Builder
	caller.Stdout, caller.Stderr = &out, &out
	goAhead, err := caller.StdinPipe()
	it.Must(t, err)
	it.Must(t, caller.Start())
	err = errors.Join(group.AddProcess(caller.Process.Pid), goAhead.Close(), caller.Wait())
	if got := strings.TrimSpace(out.String()); err != nil || got != want {
		t.Errorf("got %q (%v), want %q", got, err, want)
	}
}
