package seccomp

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/proc"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// child is a process under a real filter.
type child struct {
	cmd      *exec.Cmd
	stdin    io.Closer
	out      bytes.Buffer
	listener *os.File
}

func start(t *testing.T, prog *Program, probes ...string) *child {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	must(err)
	defer unix.Close(pair[0])
	theirs := os.NewFile(uintptr(pair[1]), "socket")
	_, err = unix.Write(pair[0], prog.Bytes())
	must(err)

	c := &child{cmd: exec.CommandContext(t.Context(), "/proc/self/exe", probes...)}
	mode := "plain"
	if prog.options.Notify {
		mode = "notify"
	}
	c.cmd.Env, c.cmd.Dir = append(os.Environ(), childVar+"="+mode), t.TempDir()
	c.cmd.ExtraFiles, c.cmd.Stdout, c.cmd.Stderr = []*os.File{theirs}, &c.out, &c.out
	c.stdin, err = c.cmd.StdinPipe()
	must(err)
	must(c.cmd.Start())
	theirs.Close()
	if !prog.options.Notify {
		return c
	}

	oob := make([]byte, unix.CmsgSpace(4))
	n, _, _, _, err := unix.Recvmsg(pair[0], make([]byte, 1), oob, unix.MSG_CMSG_CLOEXEC)
	must(err)
	if n == 0 {
		err := c.cmd.Wait()
		if strings.Contains(c.out.String(), unix.EBUSY.Error()) {
			testenv.Lacks(t, "seccomp-listener", "an outer filter has the only listener")
		}
		t.Fatalf("%v: %s", err, &c.out)
	}
	messages, err := unix.ParseSocketControlMessage(oob)
	must(err)
	fds, err := unix.ParseUnixRights(&messages[0])
	must(err)
	c.listener = os.NewFile(uintptr(fds[0]), "listener")
	return c
}

// wait returns each probe's errno.
func (c *child) wait(t *testing.T) []string {
	t.Helper()
	c.stdin.Close()
	if err := c.cmd.Wait(); err != nil {
		t.Fatalf("%v: %s", err, &c.out)
	}
	return strings.Fields(c.out.String())
}

func confined(t *testing.T, p spec.Profile, o Options, probes ...string) ([]string, []spec.Denial) {
	t.Helper()
	prog := compile(t, p, o)
	c := start(t, prog, probes...)
	var denials spec.Denials
	if c.listener != nil {
		defer Supervise(c.listener, prog, Sink{Denials: &denials})()
	}
	return c.wait(t), denials.List()
}

func TestKernelEnforces(t *testing.T) {
	open := mustParse(t, allowAll)
	custom := mustParse(t, `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"name": "mkdirat", "action": "SCMP_ACT_ERRNO", "errnoRet": 122}]}`)
	for _, c := range []struct {
		probe         string
		profile       spec.Profile
		options       Options
		without, with string
		denied        string
	}{
		{"ptrace", spec.Profile{}, Options{}, "ESRCH", "EPERM", "ptrace"},
		{"ptrace", spec.Profile{}.Allow("ptrace"), Options{}, "ESRCH", "ESRCH", ""},
		{"setns", Docker(), Options{}, "EBADF", "EPERM", "setns"},
		{"clone3", spec.Profile{}, Options{}, "EINVAL", "ENOSYS", ""},
		{"tiocsti", spec.Profile{}, Options{}, "EBADF", "EPERM", "ioctl"},
		{"uevent", spec.Profile{}, Options{}, "ok", "EPERM", ""},
		{"go-socket", spec.Profile{}, Options{}, "ok", "ok", ""},
		{"mkdir", spec.Profile{}.Deny("mkdirat"), Options{}, "ok", "EPERM", "mkdirat"},
		{"mkdir", custom, Options{}, "ok", "EDQUOT", "mkdirat"},
		{"setuid-file", open, Options{NoSetID: true}, "ok", "EPERM", "openat"},
		{"tcp", open, Options{Sockets: SocketsNone}, "ok", "EPERM", "socket"},
		{"dgram-pair", open, Options{Sockets: SocketsInet}, "ok", "EPERM", "socketpair"},
		{"tcp", open, Options{Sockets: SocketsTCP}, "ok", "ok", ""},
		{"udp", open, Options{Sockets: SocketsTCP}, "ok", "EPERM", "socket"},
		{"shm", open, Options{NoHostIPC: true}, "EINVAL", "EPERM", "shmctl"},
		{"nice", open, Options{NoHostIPC: true}, "ok", "ok", ""},
		{"pin-parent", open, Options{NoHostIPC: true}, "ok", "EPERM", "sched_setaffinity"},
	} {
		t.Run(c.probe, func(t *testing.T) {
			if got, _ := confined(t, open, Options{}, c.probe); got[0] != c.without {
				testenv.Lacks(t, "unfiltered-calls", "with nothing refused the probe gives "+got[0])
			}
			for _, c.options.Notify = range []bool{false, true} {
				got, denials := confined(t, c.profile, c.options, c.probe)
				if got[0] != c.with {
					t.Errorf("notify %t: got %v, want %s", c.options.Notify, got, c.with)
				}
				var names []string
				for _, d := range denials {
					names = append(names, d.Name)
				}
				if c.options.Notify && strings.Join(names, " ") != c.denied {
					t.Errorf("denials %v, want %q", denials, c.denied)
				}
			}
		})
	}
}

func TestKernelTakesRandomPrograms(t *testing.T) {
	for seed := range min(seeds(), 20) {
		_, p, err := randomProfile(seed, true)
		if err != nil {
			t.Fatal(err)
		}
		// The kernel checks unreachable code too, so the child can live.
		prog := *compile(t, p, Options{})
		prog.code = append([]byte{6, 0, 0, 0, 0, 0, 0xff, 0x7f}, prog.code...)
		start(t, &prog).wait(t)
	}
}

func TestDenials(t *testing.T) {
	_, got := confined(t, spec.Profile{}, Options{Notify: true}, "ptrace", "packet", "ptrace", "io_uring", "clone3")
	want := []spec.Denial{
		{Kind: spec.DeniedSyscall, Name: "ptrace", Count: 2,
			Advice: spec.Advice{Kind: spec.AllowSyscall, Name: "ptrace"}},
		{Kind: spec.DeniedSyscall, Name: "socket", Count: 1, Detail: "AF_PACKET: " + lacks("CAP_NET_RAW").Error()},
	}
	if proc.Process(os.Getpid()).Status().Capabilities()&(1<<capNetRaw) != 0 { // the child keeps it
		want[1].Detail, want[1].Advice = "AF_PACKET", spec.Advice{Kind: spec.AllowSyscall, Name: "socket:packet"}
	}
	for i := range min(len(got), len(want)) {
		got[i].Count = min(got[i].Count, want[i].Count) // a call that a signal interrupts is notified again
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}

	_, got = confined(t, spec.Profile{}, Options{Notify: true, NoSetID: true}, "setuid-file")
	if len(got) != 1 || got[0].Advice != (spec.Advice{}) || !strings.Contains(got[0].Detail, "set-uid") {
		t.Errorf("got %+v, want the guard's reason and no flag, since none lifts it", got)
	}
}

func TestOwnThreadsAndChildrenMayBeScheduled(t *testing.T) {
	o := Options{Notify: true, NoHostIPC: true}
	got, denials := confined(t, spec.Profile{}, o, "pin-thread", "pin-child")
	if !slices.Equal(got, []string{"ok", "ok"}) || len(denials) > 0 {
		t.Errorf("got %v, with denials %v", got, denials)
	}
	if got, _ := confined(t, spec.Profile{}.Deny("sched_setaffinity"), o, "pin-thread"); got[0] != "EPERM" {
		t.Errorf("where the profile refuses the call: got %v", got)
	}
}

func TestFloodIsOneDenial(t *testing.T) {
	got, denials := confined(t, spec.Profile{}, Options{Notify: true}, "flood")
	// A call that a signal interrupts is notified again.
	if got[0] != "ok" || len(denials) != 1 || denials[0].Count < floodSize {
		t.Errorf("got %v, with denials %v", got, denials)
	}
}

func TestObserve(t *testing.T) {
	prog := compile(t, spec.Profile{}, Options{Observe: true, NoSetID: true})
	c := start(t, prog, "mkdir", "setuid-file", "io_uring")
	var denials spec.Denials
	var seen []string
	stop := Supervise(c.listener, prog, Sink{Denials: &denials, Observe: func(call Call) {
		if process, _ := processAndParent(call.PID); call.Waiting() && process == c.cmd.Process.Pid {
			seen = append(seen, call.Name)
		}
	}})
	got := c.wait(t)
	stop()
	if want := []string{"ok", "EPERM", "ENOSYS"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if !slices.Equal(slices.Compact(seen), []string{"mkdirat"}) || len(denials.List()) != 2 {
		t.Errorf("observed %v, with denials %v", seen, denials.List())
	}
}

func listeners(t *testing.T) (n int) {
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	for _, e := range entries {
		if target, _ := os.Readlink("/proc/self/fd/" + e.Name()); strings.Contains(target, "seccomp") {
			n++
		}
	}
	return n
}

func TestSupervisorEndsWithTheLastProcess(t *testing.T) {
	prog := compile(t, spec.Profile{}, Options{Notify: true})
	c := start(t, prog, "ptrace", "wait")
	if listeners(t) != 1 {
		t.Fatal("cannot see the listener")
	}
	defer Supervise(c.listener, prog, Sink{})()
	c.wait(t)
	for deadline := time.Now().Add(30 * time.Second); listeners(t) > 0; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the listener is still open")
		}
	}
}

func TestRefusalsOutliveTheSupervisor(t *testing.T) {
	prog := compile(t, spec.Profile{}, Options{Notify: true})
	c := start(t, prog, "wait", "ptrace", "own-listener")
	stop := Supervise(c.listener, prog, Sink{})
	stop()
	stop()
	if got, want := c.wait(t), []string{"ok", "ENOSYS", "EBUSY"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
