package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend/conformance"
	"github.com/sandbox/sandbox/internal/backend/microvm/vmtest"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/seccomp"
)

func microVM(t testing.TB) sandbox.Option {
	return sandbox.WithMicroVM(vmtest.Config(t, firecracker.RestoreFile))
}

var firstRingOff = sandbox.Without(sandbox.Namespaces, sandbox.Landlock, sandbox.Seccomp)

func eachRestore(t *testing.T, test func(*testing.T, firecracker.Config)) {
	for _, start := range []firecracker.Start{firecracker.RestoreFile, firecracker.RestoreUFFD} {
		t.Run(string(start), func(t *testing.T) { test(t, vmtest.Config(t, start)) })
	}
}

func TestMicroVMConformance(t *testing.T) {
	eachRestore(t, func(t *testing.T, vm firecracker.Config) {
		conformance.Run(t, conformance.Backend{Options: options{sandbox.WithMicroVM(vm)}, VirtualMachine: true})
	})
}

// With these layers off, commands run directly in the guest, with no native sandbox
// around them. The guest must still report what they changed.
func TestMicroVMChangesWithoutTheFirstRing(t *testing.T) {
	dir := makeTree(t, map[string]string{".gitignore": "*.log\n", "edit": "old\n", "gone": "x"})
	s := openOverlaid(t, microVM(t), firstRingOff, sandbox.WithWorkspace(dir))
	s.prints("echo edited >edit; echo work >new; echo noise >build.log; rm gone", "")
	all := s.changed("added build.log, modified edit, deleted gone, added new")
	defer all.Close()

	unignored, err := s.UnignoredChanges(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer unignored.Close()
	hostPrints(t, dir, "ls; cat edit", "edit gone old")
	if err := unignored.Apply(t.Context()); err != nil {
		t.Fatal(err)
	}
	hostPrints(t, dir, "ls; cat edit new", "edit new edited work")
}

// Each clone must get fresh random numbers and the right time, although all come
// from one snapshot that was taken earlier.
func TestMicroVMClones(t *testing.T) {
	eachRestore(t, func(t *testing.T, vm firecracker.Config) {
		state := filepath.Join(t.TempDir(), strings.Repeat("s", 200))
		sb := newSandbox(t, sandbox.WithMicroVM(vm), sandbox.WithStateDir(state))
		seen := map[string]bool{}
		for range 3 {
			before := time.Now().Unix()
			random, date, _ := strings.Cut(output(t, sb, `od -An -N16 -tx1 /dev/urandom; date +%s`), "\n")
			if now, _ := strconv.ParseInt(date, 10, 64); now < before-2 || now > time.Now().Unix()+2 {
				t.Errorf("the guest's time is %s, and the host's %d", date, before)
			}
			if seen[random] || len(strings.Fields(random)) != 16 {
				t.Errorf("random bytes %q, after %v", random, seen)
			}
			seen[random] = true
		}
		if err := sb.Close(); err != nil {
			t.Fatal(err)
		}
		if left, _ := os.ReadDir(state); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
}

func TestMicroVMPoolShowsFreshFiles(t *testing.T) {
	dir := makeTree(t, nil)
	sb := newSandbox(t, microVM(t), sandbox.WithPool(1), sandbox.WithWorkspace(dir))
	for _, text := range []string{"one", "two", "three"} {
		addFiles(t, dir, map[string]string{"file": text})
		wantOutput(t, sb, text, `test ! -e /tmp/left && touch /tmp/left && cat file`)
	}
}

func TestMicroVMWorkspace(t *testing.T) { checkVMWorkspace(t, microVM(t)) }

func checkVMWorkspace(t *testing.T, vm sandbox.Option) {
	top := makeTree(t, map[string]string{
		"w/edit": "old\n", "w/gone": "x", "w/.env": "SECRET", "w/private/key": "SECRET", "w/out": "->../outside", "w/a b,:\\\né": "odd",
		"w/.git/config": "[remote \"o\"]\n\turl = https://me:SECRET@example.test/r\n", "outside/file": "SECRET", "data/file": "shown", "alias": "->data",
	})
	s := openSession(t, newSandbox(t, vm, sandbox.WithWorkspace(top+"/w"), sandbox.WithHidden(top+"/w/private"), sandbox.WithReadOnly(top+"/alias")))
	wantOutput(t, s, "/workspace\nshownodd", `pwd; cat "$1/alias/file" a\ b*; ! grep -rs SECRET . "$1" && ! touch "$1/data/new"`, top)

	// The symlink is replaced by a directory, so an Apply that followed it would write
	// outside the workspace.
	output(t, s, `echo new >edit; rm gone out; mkdir out; echo planted >out/file; ln -s "$1/outside" link; echo hook >.git/hook`, top)
	changes, err := s.Changes(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer changes.Close()
	if hostFile(top+"/w/edit") != "old\n" {
		t.Fatal("the host's file changed before Apply")
	}
	if err := errors.Join(s.Close(), changes.Apply(t.Context())); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		"w/edit": "new\n", "w/gone": "", "w/out/file": "planted\n", "outside/file": "SECRET", "w/.env": "SECRET", "w/private/key": "SECRET", "w/.git/hook": "",
	} {
		if got := hostFile(top + "/" + name); got != want {
			t.Errorf("%s holds %q, want %q", name, got, want)
		}
	}
}

func TestMicroVMFirstRing(t *testing.T) {
	checkFirstRing(t, microVM(t))
	s := openSession(t, newSandbox(t, microVM(t), sandbox.WithCgroup(cgroup.Limits{Memory: 32 << 20})))
	wantOutput(t, s, "33554432\n33554432", `cd /sys/fs/cgroup; cat memory.max ".$(cut -d: -f3 /proc/self/cgroup)/memory.max"`)
}

func checkFirstRing(t *testing.T, vm sandbox.Option) {
	const script = `probe vsock; probe ptrace; test -e /dev/vda && echo disk; ls /sys/class/net 2>/dev/null; grep -c : /proc/net/dev`
	off := newSandbox(t, vm, firstRingOff)
	wantOutput(t, off, "ok\nok\ndisk\nlo\n1", script)
	if off.Report().Layer(sandbox.Seccomp).Enforced {
		t.Error("the report claims seccomp")
	}

	s := openSession(t, newSandbox(t, vm, sandbox.WithCgroup(cgroup.Limits{Memory: 32 << 20})))
	res := runScript(t, s, script)
	if out := string(res.Stdout); strings.Contains(out, "ok\n") || strings.Contains(out, "disk") || !strings.HasSuffix(out, "\n1\n") {
		t.Errorf("with the ring on: %q", out)
	}
	if !slices.ContainsFunc(res.Denials, func(d sandbox.Denial) bool { return d.Name == "ptrace" }) {
		t.Errorf("denials: %+v", res.Denials)
	}
	want := []sandbox.Layer{sandbox.Namespaces, sandbox.Overlay, sandbox.Cgroup, sandbox.Landlock, sandbox.Seccomp, sandbox.MicroVM}
	if !slices.Equal(res.Layers, want) {
		t.Errorf("layers: %v", res.Layers)
	}
	if ids := strings.Fields(output(t, s, `head -n1 /proc/self/uid_map`)); ids[1] == "0" {
		t.Errorf("the command is the guest's root: %v", ids)
	}
	wantEnd(t, runScript(t, s, `dd if=/dev/zero of=/dev/null bs=64M count=1`), sandbox.OutOfMemory, 137)

	t.Run("Dial", func(t *testing.T) {
		lines, w := io.Pipe()
		defer lines.Close()
		if _, err := s.Start(t.Context(), sandbox.Cmd{Args: []string{"probe", "echo", "127.0.0.1:80"}, Stdout: w}); err != nil {
			t.Fatal(err)
		}
		_, _ = bufio.NewReader(lines).ReadString('\n')
		lines.Close()
		conn, err := s.Dial(t.Context(), "tcp", "localhost:80")
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		fmt.Fprint(conn, "hello")
		_ = conn.(interface{ CloseWrite() error }).CloseWrite()
		if echo, err := io.ReadAll(conn); string(echo) != "hello" {
			t.Errorf("%q, %v", echo, err)
		}
	})
}

// The snapshot holds a sandbox that is ready for the default policy. Another policy
// must not get that one.
func TestMicroVMOwnProfile(t *testing.T) {
	const script = `probe ptrace; probe vsock || true`
	profile := seccomp.Default().Allow("ptrace")
	out := output(t, newSandbox(t, microVM(t), sandbox.WithSeccomp(profile)), script)
	if ptrace, vsock, _ := strings.Cut(out, "\n"); ptrace != "ok" || vsock == "ok" {
		t.Errorf("ptrace: %s; vsock: %s", ptrace, vsock)
	}
}

func TestMicroVMWrap(t *testing.T) {
	cmd := exec.Command("sh", "-c", `test -e /bin/probe && cat; exit 3`)
	cmd.Stdin = strings.NewReader("through")
	if err := newSandbox(t, microVM(t)).Wrap(cmd); err != nil {
		t.Fatal(err)
	}
	if out, err := cmd.CombinedOutput(); string(out) != "through" || cmd.ProcessState.ExitCode() != 3 {
		t.Errorf("%q, %v", out, err)
	}
}

// onePort lets the guest reach one port on the host's loopback.
func onePort(port int) sandbox.Option {
	return sandbox.WithEgressPolicy(egress.Policy{HostPorts: []int{port}})
}

func serveOnePort(t *testing.T) int {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "served") }))
	t.Cleanup(server.Close)
	return server.Listener.Addr().(*net.TCPAddr).Port
}

const fetch = `wget -qO- "http://` + egress.HostName + `:$1/"`

func TestMicroVMRootsRawFramesAreDropped(t *testing.T) {
	port := serveOnePort(t)
	res := runScript(t, newSandbox(t, microVM(t), firstRingOff, onePort(port)), `id -u && probe frames && `+fetch, fmt.Sprint(port))
	if string(res.Stdout) != "0\nok\nserved" || len(res.Denials) != 1 || res.Denials[0].Name != "frames" || res.Denials[0].Count != 3 {
		t.Errorf("%q %q, with denials %+v", res.Stdout, res.Stderr, res.Denials)
	}
}

func TestMicroVMGuestPanics(t *testing.T) {
	_, err := newSandbox(t, microVM(t), firstRingOff).Run(t.Context(), sandbox.Shell(`kill -ABRT 1; sleep 300`))
	if err == nil || !strings.Contains(err.Error(), "the guest panicked") || !strings.Contains(err.Error(), "Kernel panic") {
		t.Fatal(err)
	}
}

func TestMicroVMOtherRoot(t *testing.T) {
	root := makeTree(t, map[string]string{"bin/sh": "->busybox", "bin/cat": "->busybox", "app/main": "old\n", "etc/passwd": "dev:x:1000:1000::/app:/bin/sh\n"})
	onHost(t, root, `cp "$1" bin/ && chmod 755 . && chown -R 1000 app`, vmtest.Path(t, "root/bin/busybox"))
	s := openSession(t, newSandbox(t, microVM(t), sandbox.WithOverlay(rootfs.Dir(root)), sandbox.WithUser("dev"), sandbox.WithWorkspace("/app", rootfs.InImage())))
	wantOutput(t, s, "dev", `test ! -e /bin/probe && echo new >main && busybox id -un`)
	changes, err := s.Changes(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer changes.Close()
	var diff strings.Builder
	if err := changes.Diff(&diff); err != nil || !strings.HasSuffix(diff.String(), "-old\n+new\n") {
		t.Errorf("%v\n%s", err, &diff)
	}
	saved, err := s.Save(t.Context(), t.TempDir()+"/saved")
	if err != nil {
		t.Fatal(err)
	}
	wantOutput(t, newSandbox(t, sandbox.WithOverlay(saved)), "new", `cat /app/main`)
}

func init() {
	roles["microvm caller"] = func(args []string) error {
		port, _ := strconv.Atoi(args[0])
		sb, err := sandbox.New(sandbox.WithMicroVM(vmtest.In(os.Getenv(vmtest.DirVar), firecracker.Start(args[1]))), onePort(port), sandbox.WithStateDir(args[2]))
		if err != nil {
			return err
		}
		_, err = sb.Run(context.Background(), sandbox.Cmd{Args: []string{"sh", "-c", "echo ready; sleep 300"}, Stdout: os.Stdout})
		return err
	}
}

// inNetwork lists the threads and descriptors that keep a network namespace,
// and with it the TAP, alive.
func inNetwork(namespace string) (holders []string) {
	for _, pattern := range []string{"/proc/[0-9]*/task/*/ns/net", "/proc/[0-9]*/fd/*"} {
		links, _ := filepath.Glob(pattern)
		for _, link := range links {
			if target, _ := os.Readlink(link); target == namespace {
				holders = append(holders, link)
			}
		}
	}
	return holders
}

func TestMicroVMCallerIsKilled(t *testing.T) {
	eachRestore(t, func(t *testing.T, vm firecracker.Config) {
		port, state := serveOnePort(t), t.TempDir()
		hostState := func() string {
			links, _ := net.Interfaces()
			return fmt.Sprint(links, hostFile("/proc/self/mountinfo"))
		}
		before, others := hostState(), hostProcesses("--id\x00sandbox")
		caller := roleOnHost("microvm caller", fmt.Sprint(port), string(vm.Start), state)
		out, _ := caller.StdoutPipe()
		if err := caller.Start(); err != nil {
			t.Fatal(err)
		}
		line, _ := bufio.NewReader(out).ReadString('\n')
		vmms := slices.DeleteFunc(hostProcesses("--id\x00sandbox"), func(pid string) bool { return slices.Contains(others, pid) })
		var namespace string
		if len(vmms) == 1 {
			namespace, _ = os.Readlink("/proc/" + vmms[0] + "/ns/net")
		}
		_ = caller.Process.Kill()
		_ = caller.Wait()
		if line != "ready\n" || namespace == "" {
			t.Fatalf("the caller said %q, and had the VMMs %v", line, vmms)
		}
		eventually(t, "the VMM and its network namespace are gone", func() bool { return len(inNetwork(namespace)) == 0 })
		if after := hostState(); after != before {
			t.Errorf("links and mounts before:\n%s\nafter:\n%s", before, after)
		}

		next := newSandbox(t, sandbox.WithMicroVM(vm), onePort(port), sandbox.WithStateDir(state))
		wantOutput(t, next, "served", fetch, fmt.Sprint(port))
		next.Close()
		if left, _ := os.ReadDir(state); len(left) > 0 {
			t.Errorf("not swept: %v", left)
		}
	})
}
