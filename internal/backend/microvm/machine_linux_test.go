package microvm

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	public "github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/backend/microvm/bundle"
	"github.com/sandbox/sandbox/internal/backend/microvm/netif"
	"github.com/sandbox/sandbox/internal/backend/microvm/vmtest"
	"github.com/sandbox/sandbox/internal/helper/client"
	"github.com/sandbox/sandbox/internal/layer/egress"
	"github.com/sandbox/sandbox/internal/spec"
)

// testLauncher has a network, so that all of these tests share one snapshot.
func testLauncher(t *testing.T, start firecracker.Start) *launcher {
	v := vmtest.Config(t, "")
	g, err := egress.Start(&public.Policy{}, false, "", nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { g.Close() })
	v.Start = start
	c := machineConfig{Config: v, Egress: g, StateDir: t.TempDir()}
	e, err := newLauncher(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if left, _ := os.ReadDir(c.StateDir); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
	return e
}

// openBare returns a session whose commands are the guest's root.
func openBare(t *testing.T, e *launcher) *Session {
	p, err := NewPolicy(backend.Config{Spec: spec.Spec{Off: []spec.Layer{spec.Namespaces, spec.Landlock, spec.Seccomp}}})
	if err != nil {
		t.Fatal(err)
	}
	m, err := e.Prepare(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	s, err := m.Open(t.Context(), p, false)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

func start(t *testing.T, s *Session, args ...string) backend.Process {
	t.Helper()
	p, err := s.Start(t.Context(), backend.Command{Args: args, Stdout: io.Discard})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func read(format string, args ...any) string {
	data, _ := os.ReadFile(fmt.Sprintf(format, args...))
	return string(data)
}

func wantKilled(t *testing.T, s *Session, p backend.Process, want string) {
	t.Helper()
	if _, err := p.Wait(); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
	select {
	case <-s.machine.jail.Exited():
	case <-time.After(time.Minute):
		t.Error("the VMM lives on")
	}
}

func TestMicroVMOuterRings(t *testing.T) {
	s := openBare(t, testLauncher(t, firecracker.RestoreFile))
	m := s.machine
	pid := m.jail.PID()

	t.Run("the jail", func(t *testing.T) {
		status := read("/proc/%d/status", pid)
		for _, want := range []string{fmt.Sprintf("Uid:\t%d\t%[1]d\t%[1]d", m.jail.ID()), "CapPrm:\t0000000000000000", "NoNewPrivs:\t1", "Groups:\t \n"} {
			if !strings.Contains(status, want) {
				t.Errorf("the VMM's status lacks %q:\n%s", want, status)
			}
		}
		for _, kind := range []string{"net", "mnt", "pid", "ipc"} {
			ours, _ := os.Readlink("/proc/self/ns/" + kind)
			if theirs, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", pid, kind)); err != nil || theirs == ours {
				t.Errorf("the VMM's %s namespace: %s, %v", kind, theirs, err)
			}
		}
		root := fmt.Sprintf("/proc/%d/root/", pid)
		if _, err := os.Stat(root + "etc"); err == nil {
			t.Error("the VMM sees the host's files")
		}
		for _, shared := range []string{bundle.Root, memoryFile, stateFile} {
			if err := unix.Access(root+shared, unix.W_OK); !errors.Is(err, unix.EROFS) {
				t.Errorf("writing to %s: %v", shared, err)
			}
		}
		if stats, err := m.group.Stats(); err != nil || stats.PeakMemory == 0 || !strings.Contains(read("/proc/%d/cgroup", pid), "go-sandbox-") {
			t.Errorf("the VMM's cgroup: %+v, %v", stats, err)
		}
	})

	t.Run("the socket hooks", func(t *testing.T) {
		l, err := net.Listen("tcp4", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer l.Close()
		// A stand-in for a VMM that has been taken over, even out of its namespace.
		connect := func(c client.Config) error {
			h, err := client.Start(t.Context(), c)
			if err != nil {
				t.Fatal(err)
			}
			defer h.Close()
			socket, err := h.Socket(t.Context(), unix.AF_INET, unix.SOCK_STREAM, 0)
			if err != nil {
				t.Fatal(err)
			}
			defer socket.Close()
			return unix.Connect(int(socket.Fd()), &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: l.Addr().(*net.TCPAddr).Port})
		}
		_, group := m.network.hooked.Join()
		if !strings.HasSuffix(read("/proc/%d/cgroup", pid), "/"+filepath.Base(m.network.hooked.Path())+"\n") {
			t.Error("the VMM is not in the hooked group")
		}
		if free, hooked := connect(client.Config{}), connect(client.Config{Cgroup: group}); errors.Is(free, unix.EPERM) || !errors.Is(hooked, unix.EPERM) {
			t.Errorf("outside the group: %v; inside: %v", free, hooked)
		}
	})

	t.Run("the TAP filter", func(t *testing.T) {
		var server *net.UDPConn
		if err := m.jail.InNetwork(t.Context(), func() (err error) {
			server, err = net.ListenUDP("udp4", &net.UDPAddr{IP: netif.Host.IP[:], Port: 9})
			return err
		}); err != nil {
			t.Fatal(err)
		}
		defer server.Close()
		arrives := func(wait time.Duration) bool {
			if status, err := start(t, s, "probe", "frames").Wait(); err != nil || status.Code != 0 {
				t.Fatal(status, err)
			}
			_ = server.SetReadDeadline(time.Now().Add(wait))
			_, err := server.Read(make([]byte, 16))
			return err == nil
		}
		arrived := arrives(time.Second)
		if drops, err := m.network.filter.Drops(); arrived || drops != 3 {
			t.Errorf("with the filter: arrived %v, %d drops, %v", arrived, drops, err)
		}
		if err := m.network.filter.Close(); err != nil || !arrives(time.Minute) {
			t.Errorf("without the filter nothing arrives either: %v", err)
		}
	})
}

func TestMicroVMPagerDies(t *testing.T) {
	s := openBare(t, testLauncher(t, firecracker.RestoreUFFD))
	p := start(t, s, "sleep", "300")
	s.machine.stopPager()
	wantKilled(t, s, p, "the page-fault handler ended")
}

func TestMicroVMGuestHangs(t *testing.T) {
	e := testLauncher(t, firecracker.RestoreFile)
	e.config.Timeout = 15 * time.Second
	s := openBare(t, e)
	p := start(t, s, "sleep", "300")
	if err := syscall.Kill(s.machine.jail.PID(), syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	wantKilled(t, s, p, "the guest hangs")
}

func TestMicroVMGuestLacksLandlock(t *testing.T) {
	e := testLauncher(t, firecracker.Boot)
	e.cmdline += " lsm=capability"
	m, err := e.Prepare(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	check := func(s spec.Spec) ([]spec.LayerStatus, error) {
		p, err := NewPolicy(backend.Config{Spec: s})
		if err != nil {
			t.Fatal(err)
		}
		return m.Check(t.Context(), p)
	}
	const want = "in the guest: landlock"
	if _, err := check(spec.Spec{}); !errors.Is(err, spec.ErrUnsupported) || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %q", err, want)
	}
	layers, err := check(spec.Spec{Optional: []spec.Layer{spec.Landlock}})
	if err != nil || !slices.ContainsFunc(layers, func(l spec.LayerStatus) bool { return l.Layer == spec.Landlock && l.Cause != "" }) {
		t.Errorf("with Optional: %+v, %v", layers, err)
	}
	if _, err := check(spec.Spec{}); err == nil {
		t.Error("a strict policy was given the excused one's sandbox")
	}
}

func TestMicroVMCorruptSnapshot(t *testing.T) {
	e := testLauncher(t, firecracker.RestoreFile)
	old, _ := e.template(t.Context())
	// Damage that leaves the file's times alone, as a failing disk's would.
	spoilt := *old
	spoilt.state = filepath.Join(t.TempDir(), stateFile)
	content := []byte(read("%s", old.state))
	slices.Reverse(content[100:200])
	if err := errors.Join(os.WriteFile(spoilt.state, content, 0o644), os.Chmod(spoilt.state, 0o644)); err != nil {
		t.Fatal(err)
	}
	<-e.current
	e.current <- &spoilt
	if _, err := e.Prepare(t.Context()); !errors.Is(err, errRestore) || !strings.Contains(err.Error(), "discarded") {
		t.Fatal(err)
	}
	if s := openBare(t, e); s.machine.template.machine.ID() == old.machine.ID() {
		t.Error("the snapshot was not made anew")
	}
}
