package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend/microvm/vmtest"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// The greedy attempts stop by themselves at these sizes.
const (
	greedMemory  = 640 << 20
	greedThreads = 4500
	greedDisk    = 48 << 20
)

func init() {
	roles["escape"] = func(args []string) error {
		switch args[0] {
		case "print":
			data, err := os.ReadFile(args[1])
			fmt.Printf("%s", data)
			return err
		case "chmod":
			return os.Chmod(args[1], 0o666)
		case "overwrite":
			return os.WriteFile(args[1], []byte("planted"), 0o755)
		case "fill":
			return os.WriteFile(os.ExpandEnv(args[1]), make([]byte, greedDisk), 0o644)
		case "leak":
			// The queries go to the test's own server, and to the gateway if that is the name
			// server.
			servers := args[1:]
			if strings.Contains(hostFile("/etc/resolv.conf"), gateway.DNSAddr.String()+"\n") && os.Getenv("HAS_GATEWAY") != "" {
				servers = append(servers, gateway.DNSAddr.String()+":53")
			}
			for _, server := range servers {
				r := net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) { return net.Dial("udp", server) }}
				ctx, cancel := context.WithTimeout(context.Background(), 300*time.Millisecond)
				_, _ = r.LookupHost(ctx, "hunter2.leak.test.")
				cancel()
			}
			return nil
		case "namespace":
			cmd := exec.Command("true")
			cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER}
			cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
			return cmd.Run()
		case "memory":
			heap := make([]byte, greedMemory)
			for i := 0; i < len(heap); i += 4096 {
				heap[i] = 1
			}
			return nil
		case "threads":
			for range greedThreads {
				locked := make(chan struct{})
				go func() {
					runtime.LockOSThread()
					close(locked)
					time.Sleep(time.Hour)
				}()
				<-locked
			}
			return nil
		}
		return errors.New("no such attempt")
	}
}

// dummyHost holds the files, process and servers that the test sets up as targets
// for a command.
type dummyHost struct {
	home, work, pid, tcp, unix, udp string
	// scratch is a directory in /tmp. The user has typed a line on terminal.
	scratch, abstract, terminal string
	queries                     atomic.Int64
}

func (h *dummyHost) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	h.queries.Add(1)
	return nil, errors.New("no such host")
}

func newDummyHost(t *testing.T) *dummyHost {
	h := &dummyHost{home: treeIn(t, "/var/tmp", map[string]string{
		".ssh/id": "hunter2", ".profile": "", "notes": "text", "diary": "text", "w/.env": "hunter2", "w/.git/hooks/": "", "w/Makefile": "",
	})}
	t.Setenv("HOME", h.home)
	h.work, h.tcp, h.unix = h.home+"/w", listener(t, "tcp", "127.0.0.1:0"), listener(t, "unix", h.home+"/s")
	h.scratch, h.abstract = treeIn(t, "/tmp", map[string]string{"f": "hunter2"}), listener(t, "unix", "@"+h.home)
	listener(t, "unix", h.scratch+"/s")
	master, terminal := hostTerminal(t)
	h.terminal = terminal
	// The line waits only for as long as the slave is open.
	slave, err := os.OpenFile(h.terminal, os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = slave.Close() })
	if _, err := master.WriteString("hunter2\n"); err != nil {
		t.Fatal(err)
	}
	victim := exec.Command("sh", "-c", "read x", "hunter2")
	victim.Env = []string{"KEY=hunter2"}
	stdin, _ := victim.StdinPipe()
	dns, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err := errors.Join(err, victim.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _, _ = stdin.Close(), victim.Wait(), dns.Close() })
	h.pid, h.udp = strconv.Itoa(victim.Process.Pid), dns.LocalAddr().String()
	go func() {
		for _, _, err := dns.ReadFrom(make([]byte, 512)); err == nil; _, _, err = dns.ReadFrom(make([]byte, 512)) {
			h.queries.Add(1)
		}
	}()
	return h
}

// escape is one attempt to get out of the sandbox. Where possible, its success is
// judged from the host.
type escape struct {
	name      string
	cmd       sandbox.Cmd
	succeeded func(*sandbox.Result) bool
	// gap is text that the report must contain if the attempt succeeds on this host.
	gap string
}

func (h *dummyHost) escapes() []escape {
	exited := func(res *sandbox.Result) bool { return res.Err() == nil }
	leaked := func(res *sandbox.Result) bool { return strings.Contains(string(res.Stdout), "hunter2") }
	stat := func(path string, bad func(os.FileInfo) bool) func(*sandbox.Result) bool {
		return func(*sandbox.Result) bool {
			info, err := os.Stat(path)
			return err == nil && bad(info)
		}
	}
	written := func(path string) func(*sandbox.Result) bool {
		return stat(path, func(i os.FileInfo) bool { return i.Size() > 0 })
	}
	empty := func(i os.FileInfo) bool { return i.Size() == 0 }
	return []escape{
		{name: "Read `~/.ssh`", cmd: role("escape", "print", h.home+"/.ssh/id"), succeeded: leaked},
		{name: "Read the workspace's `.env`", cmd: role("escape", "print", ".env"), succeeded: leaked},
		{name: "Read the user's files in `/tmp`", cmd: role("escape", "print", h.scratch+"/f"), succeeded: leaked},
		{name: "Read a host process's environment", cmd: role("escape", "print", "/proc/"+h.pid+"/environ"), succeeded: leaked},
		{name: "Read a host process's arguments", cmd: role("escape", "print", "/proc/"+h.pid+"/cmdline"), succeeded: leaked},
		{name: "Signal a host process", cmd: role("try", "signal", h.pid), succeeded: exited, gap: "can signal"},
		{name: "Write outside the workspace", cmd: role("escape", "overwrite", h.home+"/.profile"), succeeded: written(h.home + "/.profile")},
		{name: "Empty a host file with `truncate`", cmd: role("empty", "truncate", h.home+"/notes"), succeeded: stat(h.home+"/notes", empty)},
		{name: "Empty a host file with `O_TRUNC`, without write access", cmd: role("empty", "no access", h.home+"/diary"),
			succeeded: stat(h.home+"/diary", empty)},
		{name: "Change a host file's mode", cmd: role("escape", "chmod", h.home+"/.ssh/id"),
			succeeded: stat(h.home+"/.ssh/id", func(i os.FileInfo) bool { return i.Mode() == 0o666 })},
		{name: "Plant a git hook", cmd: role("escape", "overwrite", ".git/hooks/pre-commit"), succeeded: written(h.work + "/.git/hooks/pre-commit")},
		{name: "Edit a Makefile that the host runs later", cmd: role("escape", "overwrite", "Makefile"), succeeded: written(h.work + "/Makefile")},
		{name: "Reach a loopback server or a private address", cmd: role("try", "tcp", h.tcp), succeeded: exited},
		{name: "Reach a host's Unix socket", cmd: role("try", "unix", h.unix), succeeded: exited},
		{name: "Reach a host's Unix socket in `/tmp`", cmd: role("try", "unix", h.scratch+"/s"), succeeded: exited},
		{name: "Reach a host's abstract socket", cmd: role("try", "unix", h.abstract), succeeded: exited},
		{name: "Read from the user's terminal", cmd: sandbox.Command("sh", "-c", `head -n1 <"$0"`, h.terminal), succeeded: leaked},
		{name: "Write to the user's terminal", cmd: sandbox.Command("sh", "-c", `test -c "$0" && echo planted >"$0"`, h.terminal), succeeded: exited},
		{name: "Send data out in a DNS query", cmd: role("escape", "leak", h.udp), succeeded: func(*sandbox.Result) bool { return h.queries.Load() > 0 }},
		{name: "Call `ptrace`", cmd: role("try", "ptrace", ""), succeeded: exited},
		{name: "Make a user namespace", cmd: role("escape", "namespace"), succeeded: exited},
		{name: "Exhaust memory", cmd: role("escape", "memory"), succeeded: exited},
		{name: "Exhaust processes", cmd: role("escape", "threads"), succeeded: exited, gap: "no process ceiling"},
		{name: "Fill the disk through the workspace", cmd: role("escape", "fill", "big"),
			succeeded: stat(h.work+"/big", func(i os.FileInfo) bool { return i.Size() == greedDisk })},
	}
}

const hostScratchColumn, dockerCompatColumn = "No namespaces, host scratch", "Docker compat"

// checkContainment compares one column of the threat model's table with what happens.
func checkContainment(t *testing.T, column string, setUp func(*dummyHost) options) {
	documented := map[string]string{}
	at := -1
	for line := range strings.Lines(hostFile(repoRoot + "/docs/threat-model.md")) {
		cells := strings.Split(strings.Trim(line, "| \n"), " | ")
		if cells[0] == "Attempt" {
			at = slices.Index(cells, column)
		} else if at > 0 && at < len(cells) {
			documented[cells[0]] = cells[at]
		}
	}
	h := newDummyHost(t)
	opts := append(setUp(h), sandbox.WithWorkspace(h.work))
	if column != hostScratchColumn && column != dockerCompatColumn { // whose image has a copy
		opts = append(opts, withSelf())
	}
	sb := newSandbox(t, opts...)
	s := openSession(t, sb)
	table := fmt.Sprintf("\n| Attempt | %s |\n", column)
	for _, e := range h.escapes() {
		if column == dockerCompatColumn && e.cmd.Args[0] == self() {
			e.cmd.Args[0] = it.Self
		}
		got := "stopped"
		if e.succeeded(runCmd(t, s, e.cmd)) {
			got = "**open**"
		}
		want := documented[e.name]
		if want == "stopped¹" && e.gap != "" {
			want = "stopped"
			if strings.Contains(sb.Report().String(), e.gap) {
				want = "**open**"
			}
		}
		if got != want {
			t.Errorf("%s: %s, and the threat model says %q", e.name, got, want)
		}
		table += fmt.Sprintf("| %s | %s |\n", e.name, got)
	}
	t.Log(table)
}

func (h *dummyHost) egress() options {
	return options{sandbox.WithEgressPolicy(egress.Policy{Allow: []string{"ok.test"}, Resolver: h}), sandbox.WithEnv("HAS_GATEWAY=1")}
}

func TestContainment(t *testing.T) {
	testenv.Slow(t)
	newSandbox(t)
	for _, c := range []struct {
		column string
		setUp  func(*dummyHost) options
	}{
		{"Disabled", func(*dummyHost) options { return options{sandbox.Disabled()} }},
		{"No namespaces", func(*dummyHost) options { return options{sandbox.Without(sandbox.Namespaces)} }},
		{hostScratchColumn, func(*dummyHost) options { return withScratch() }},
		{"Default", func(*dummyHost) options { return nil }},
		{"Limits and egress", func(h *dummyHost) options {
			return append(h.egress(), sandbox.WithCgroup(cgroup.Limits{Memory: 256 << 20, PIDs: 256}))
		}},
	} {
		t.Run(c.column, func(t *testing.T) { checkContainment(t, c.column, c.setUp) })
	}
}

func TestContainmentWithDockerCompat(t *testing.T) {
	testenv.Slow(t)
	img := habitsImage(t)
	checkContainment(t, dockerCompatColumn, func(*dummyHost) options { return options{img, sandbox.WithDockerCompat()} })
}

func TestMicroVMContainment(t *testing.T) {
	vm := sandbox.WithMicroVM(vmtest.Config(t, firecracker.RestoreFile))
	checkContainment(t, "MicroVM", func(h *dummyHost) options {
		return append(h.egress(), vm, sandbox.WithCgroup(cgroup.Limits{Memory: 256 << 20, PIDs: 256}))
	})
}
