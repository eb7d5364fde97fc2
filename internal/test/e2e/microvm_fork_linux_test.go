package e2e

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/egress"
	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend/microvm/vmtest"
	"github.com/sandbox/sandbox/internal/layer/egress/gateway/testhost"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/seccomp"
)

func checkpointVM(t *testing.T, s *sandbox.Session) *sandbox.Checkpoint {
	t.Helper()
	began := time.Now()
	cp, err := s.Checkpoint(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("Checkpoint took %v", time.Since(began))
	t.Cleanup(func() { cp.Close() })
	return cp
}

func resumeVM(t *testing.T, sb *sandbox.Sandbox, cp *sandbox.Checkpoint) *sandbox.Session {
	t.Helper()
	began := time.Now()
	s, err := sb.Resume(t.Context(), cp)
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("Resume took %v", time.Since(began))
	t.Cleanup(func() { s.Close() })
	return s
}

// startCounter starts the guest's "probe count" server, and returns its output.
func startCounter(t *testing.T, s *sandbox.Session) (*sandbox.Process, *bufio.Reader) {
	t.Helper()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		r.Close()
		w.Close()
	})
	p, err := s.Start(t.Context(), sandbox.Cmd{Args: []string{"probe", "count", "127.0.0.1:80"}, Stdout: w})
	if err != nil {
		t.Fatal(err)
	}
	lines := bufio.NewReader(r)
	if line, err := lines.ReadString('\n'); line != "listening\n" {
		t.Fatalf("%q, %v", line, err)
	}
	return p, lines
}

func dialCounter(t *testing.T, s *sandbox.Session) net.Conn {
	t.Helper()
	conn, err := s.Dial(t.Context(), "tcp", "localhost:80")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

// wantCount checks the server's next answer, and returns its random bytes.
func wantCount(t *testing.T, conn net.Conn, want int) (random string) {
	t.Helper()
	before := time.Now().Unix()
	fmt.Fprintln(conn)
	var count int
	var now int64
	if _, err := fmt.Fscanln(conn, &count, &random, &now); err != nil || count != want {
		t.Fatalf("the counter is %d, want %d: %v", count, want, err)
	}
	if now < before-2 || now > time.Now().Unix()+2 {
		t.Errorf("the guest's time is %d, and the host's %d", now, before)
	}
	return random
}

func TestMicroVMForksWakeWithTheirServer(t *testing.T) {
	eachRestore(t, func(t *testing.T, vm firecracker.Config) {
		sb := newSandbox(t, sandbox.WithMicroVM(vm))
		s := openSession(t, sb)
		server, printed := startCounter(t, s)
		conn := dialCounter(t, s)
		wantCount(t, conn, 1)
		wantCount(t, conn, 2)
		cp := checkpointVM(t, s)

		// The source's connection and its server's output carry on.
		seen := map[string]bool{wantCount(t, conn, 3): true}
		wantCount(t, conn, 4)
		if got, err := io.ReadAll(io.LimitReader(printed, 8)); string(got) != "1\n2\n3\n4\n" {
			t.Errorf("the server printed %q, %v", got, err)
		}

		var forks []*sandbox.Session
		for range 4 {
			forks = append(forks, resumeVM(t, sb, cp))
		}
		if err := cp.Close(); err != nil {
			t.Fatal(err)
		}
		for _, fork := range forks {
			random := wantCount(t, dialCounter(t, fork), 3)
			if seen[random] {
				t.Errorf("random bytes %s, after %v", random, seen)
			}
			seen[random] = true
		}

		// A fork's checkpoint has its own changes to memory, and those before the fork.
		wantCount(t, dialCounter(t, resumeVM(t, sb, checkpointVM(t, forks[0]))), 4)

		if err := server.Signal(syscall.SIGTERM); err != nil {
			t.Fatal(err)
		}
		if res, err := server.Wait(); err != nil || res.ExitCode != 128+int(syscall.SIGTERM) {
			t.Errorf("%+v, %v", res, err)
		}
	})
}

func TestMicroVMForkOfABootedGuestWithoutTheFirstRing(t *testing.T) {
	vm := vmtest.Config(t, firecracker.Boot)
	vm.Memory = 256 << 20
	sb := newSandbox(t, sandbox.WithMicroVM(vm), firstRingOff)
	s := openSession(t, sb)
	startCounter(t, s)
	wantCount(t, dialCounter(t, s), 1)
	wantCount(t, dialCounter(t, resumeVM(t, sb, checkpointVM(t, s))), 2)
}

// Nobody reads the command's output during the checkpoints, so vsock is full both ways.
func TestMicroVMForkLeavesStreamsWhole(t *testing.T) {
	sb := newSandbox(t, microVM(t))
	s := openSession(t, sb)
	content := make([]byte, 8<<20)
	rand.Read(content)
	r, w := io.Pipe()
	defer r.Close()
	p, err := s.Start(t.Context(), sandbox.Cmd{Args: []string{"sh", "-c", "cat; touch /tmp/ended"}, Stdin: bytes.NewReader(content), Stdout: w})
	if err != nil {
		t.Fatal(err)
	}
	var got bytes.Buffer
	var cp *sandbox.Checkpoint
	for range 2 {
		if _, err := io.CopyN(&got, r, 1<<20); err != nil {
			t.Fatal(err)
		}
		cp = checkpointVM(t, s)
	}
	_, errRead := io.CopyN(&got, r, int64(len(content)-got.Len()))
	res, err := p.Wait()
	if err := errors.Join(errRead, err); err != nil || res.ExitCode != 0 || !bytes.Equal(got.Bytes(), content) {
		t.Errorf("%d bytes, %+v, %v", got.Len(), res, err)
	}
	wantOutput(t, resumeVM(t, sb, cp), "waiting", `pidof cat >/dev/null && test ! -e /tmp/ended && echo waiting`)
}

func TestMicroVMForkFilesAndRestore(t *testing.T) {
	dir, state := makeTree(t, map[string]string{"a": "old\n", "b": "old\n", "c": "old\n"}), t.TempDir()
	s := openOverlaid(t, microVM(t), sandbox.WithWorkspace(dir), sandbox.WithStateDir(state))
	server, _ := startCounter(t, s.Session)
	s.prints("echo first >a; echo first >/tmp/t; sync", "")
	first := checkpointVM(t, s.Session)
	s.prints("echo second >a; rm /tmp/t; sync", "")
	wantCount(t, dialCounter(t, s.Session), 1)
	second := checkpointVM(t, s.Session)

	if err := s.Restore(t.Context(), first); err != nil {
		t.Fatal(err)
	}
	if res, err := server.Wait(); err != nil || res.ExitCode != 128+int(syscall.SIGKILL) {
		t.Errorf("the server that Restore ended: %+v, %v", res, err)
	}
	s.prints("cat a /tmp/t", "first first")
	wantCount(t, dialCounter(t, s.Session), 1)

	// The fork's changes reach back to the opening, and still notice the host's edit.
	addFiles(t, dir, map[string]string{"c": "host\n"})
	fork := overlaid{Session: resumeVM(t, s.sb, second), t: t}
	fork.prints("echo fork >b; cat a c; ls /tmp", "second old")
	changes := fork.changed("modified a, modified b")
	defer changes.Close()
	if err := changes.Apply(t.Context()); err != nil {
		t.Fatal(err)
	}
	fork.prints("echo fork >c", "")
	late := fork.changed("modified c")
	defer late.Close()
	if err := late.Apply(t.Context()); !errors.As(err, new(*rootfs.ConflictError)) {
		t.Errorf("over the host's edit: %v", err)
	}
	hostPrints(t, dir, "cat a b c", "second fork host")
	s.prints("cat a b", "first old")

	if err := errors.Join(s.sb.Close(), first.Close(), second.Close(), changes.Close(), late.Close()); err != nil {
		t.Fatal(err)
	}
	if left, _ := os.ReadDir(state); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestMicroVMForkUnderAnotherPolicy(t *testing.T) {
	dir := makeTree(t, map[string]string{"private": "x"})
	workspace := sandbox.WithWorkspace(dir)
	s := openSession(t, newSandbox(t, microVM(t), workspace))
	cp := checkpointVM(t, s)
	for want, other := range map[string]options{
		"seccomp profile": {microVM(t), workspace, sandbox.WithSeccomp(seccomp.Default().Deny("uname"))},
		"WithHidden":      {microVM(t), workspace, sandbox.WithHidden(dir + "/private")},
		"workspace":       {microVM(t), sandbox.WithWorkspace(makeTree(t, nil))},
	} {
		sb := newSandbox(t, other...)
		if _, err := sb.Resume(t.Context(), cp); !errors.Is(err, sandbox.ErrConflict) || !strings.Contains(err.Error(), want) {
			t.Errorf("another %s: %v", want, err)
		}
		sb.Close()
	}
	if _, err := newSandbox(t, sandbox.WithWorkspace(dir, rootfs.CopyOnWrite())).Resume(t.Context(), cp); !errors.Is(err, sandbox.ErrConflict) {
		t.Errorf("outside a microVM: %v", err)
	}
	wantOutput(t, s, "x", `cat private`)
}

// The checkpoint is saved, and resumed under another gateway, as in another process.
func TestMicroVMForkOfASavedCheckpointWithASecret(t *testing.T) {
	const first, second = "first-secret-0123456789", "second-secret-0123456789abc"
	world := testhost.New()
	defer world.Close()
	port := world.HTTPS(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, map[string]string{first: "first", second: "second"}[r.Header.Get("X-Key")], ".")
	}))
	under := func(secret string, hosts ...string) *sandbox.Sandbox {
		policy := world.Policy(hosts...)
		policy.Secrets = []egress.Secret{egress.NewSecret("KEY", secret, "api.test")}
		return newSandbox(t, microVM(t), sandbox.WithEgressPolicy(policy), sandbox.WithEnv("COPY="+secret))
	}
	source := under(first, "api.test:"+port, "other.test:"+port)
	s := openSession(t, source)
	const call = `curl -sS -H "X-Key: $KEY" "https://api.test:$1/" `
	address := strings.TrimPrefix(output(t, s, call+`-w '%{remote_ip}'`, port), "first.")
	// This shell keeps the first gateway's placeholder and address.
	output(t, s, `mkfifo /tmp/go; (cat /tmp/go; `+call+`--resolve "api.test:$1:$2" >/tmp/go 2>&1) &`, port, address)
	saved := filepath.Join(t.TempDir(), "saved")
	if err := errors.Join(checkpointVM(t, s).Save(t.Context(), saved), source.Close()); err != nil {
		t.Fatal(err)
	}
	if found := filesWith(t, saved, first); len(found) > 0 {
		t.Errorf("the secret is in %v", found)
	}
	if found := filesWith(t, saved, "X-Key: "); len(found) == 0 {
		t.Error("the search does not find what the guest's memory holds")
	}

	cp, err := sandbox.LoadCheckpoint(saved)
	if err != nil {
		t.Fatal(err)
	}
	defer cp.Close()
	fork := resumeVM(t, under(second, "api.test:"+port), cp)
	wantOutput(t, fork, "second.second.", `: >/tmp/go; cat /tmp/go; `+call, port)
	res := runScript(t, fork, `curl -sS "https://other.test:$1/"`, port)
	if res.ExitCode == 0 || len(res.Denials) == 0 || res.Denials[0].Kind != sandbox.DeniedHost {
		t.Errorf("a host that only the source could reach: %q, with denials %+v", res.Stdout, res.Denials)
	}
}

// filesWith returns the files beneath dir that hold text. It skips their holes.
func filesWith(t *testing.T, dir, text string) (found []string) {
	err := filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		f, err := os.Open(name)
		if err != nil {
			return err
		}
		defer f.Close()
		var tail []byte
		_, err = owner.EachChunk(t.Context(), f, math.MaxInt64, func(_ int64, chunk []byte) error {
			tail = append(tail[max(len(tail)-len(text), 0):], chunk...)
			if bytes.Contains(tail, []byte(text)) {
				found = append(found, name)
			}
			return nil
		})
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func init() {
	roles["microvm on a full disk"] = func(args []string) error { return checkpointOnAFullDisk(args[0]) }
}

// checkpointOnAFullDisk fills the file system of state up at three points: before the
// VMM has written anything, while it writes, and after it has.
func checkpointOnAFullDisk(state string) error {
	ctx := context.Background()
	sb, err := sandbox.New(sandbox.WithMicroVM(vmtest.In(os.Getenv(vmtest.DirVar), firecracker.RestoreFile)), sandbox.WithStateDir(state))
	if err != nil {
		return err
	}
	defer sb.Close()
	s, err := sb.Open(ctx)
	if err != nil {
		return err
	}
	const fresh = `head -c 8000000 /dev/urandom >/dev/shm/%d && md5sum /dev/shm/* >/dev/shm/.sums`
	var last *sandbox.Checkpoint
	for i, room := range []int64{1 << 20, 1 << 20, 40 << 20} {
		if res, err := s.Run(ctx, sandbox.Shell(fmt.Sprintf(fresh, i))); err != nil || res.ExitCode != 0 {
			return errors.Join(fmt.Errorf("round %d: %+v", i, res), err)
		}
		if err := fillDisk(state+"/filler", room); err != nil {
			return err
		}
		_, err := s.Checkpoint(ctx)
		if err == nil || !strings.Contains(strings.ToLower(err.Error()), "no space") {
			return errors.Join(fmt.Errorf("round %d, on the full disk", i), err)
		}
		fmt.Println(err)
		if err := errors.Join(os.Remove(state+"/filler"), last.Close()); err != nil {
			return err
		}
		if last, err = s.Checkpoint(ctx); err != nil {
			return err
		}
	}
	if err := errors.Join(s.Restore(ctx, last), last.Close()); err != nil {
		return err
	}
	if res, err := s.Run(ctx, sandbox.Shell(`md5sum -c /dev/shm/.sums`)); err != nil || strings.Count(string(res.Stdout), "OK") != 3 {
		return errors.Join(fmt.Errorf("after Restore: %+v", res), err)
	}
	return nil
}

// fillDisk makes a file that leaves room bytes free.
func fillDisk(name string, room int64) error {
	f, err := os.Create(name)
	if err != nil {
		return err
	}
	defer f.Close()
	var fs syscall.Statfs_t
	if err := syscall.Statfs(name, &fs); err != nil {
		return err
	}
	return syscall.Fallocate(int(f.Fd()), 0, 0, int64(fs.Bavail)*int64(fs.Bsize)-room) //nolint:unconvert // narrower on some machines
}

func TestMicroVMForkOnAFullDisk(t *testing.T) {
	vmtest.Path(t, "")
	state := t.TempDir()
	caller := roleOnHost("microvm on a full disk", state)
	withOwnMounts(t, caller, `mount -t tmpfs -o size=700m none "$0"`, state)
	out, err := caller.CombinedOutput()
	t.Logf("%s", out)
	if err != nil {
		t.Error(err)
	}
}
