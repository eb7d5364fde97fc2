package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend/microvm/vmtest"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/namespaces"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/seccomp"
)

// rawCapability is the attribute of cap_net_raw=ep.
var rawCapability = []byte{1, 0, 0, 2, 0, 1 << (unix.CAP_NET_RAW - 8), 0, 0, 19: 0}

func init() {
	roles["habit"] = func(args []string) error {
		switch args[0] {
		case "sudo": // as sudo finds out whether it is set-uid
			if os.Geteuid() != 0 {
				set, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
				return fmt.Errorf("not root; no_new_privs is %d", set)
			}
			status, err := os.ReadFile("/proc/self/status")
			fmt.Printf("%s", status)
			return err
		case "setcap":
			return unix.Setxattr(args[1], "security.capability", rawCapability, 0)
		case "note":
			return unix.Setxattr(args[1], "user.note", []byte("text"), 0)
		case "raw", "ping":
			_, err := unix.Socket(unix.AF_INET, map[string]int{"raw": unix.SOCK_RAW, "ping": unix.SOCK_DGRAM}[args[0]], unix.IPPROTO_ICMP)
			return err
		case "by descriptor": // as the C library does for a path that must not be a symlink
			fd, err := unix.Open(args[1], unix.O_PATH, 0)
			return errors.Join(err, unix.Chmod(fmt.Sprint("/proc/self/fd/", fd), 0o4755))
		case "rename":
			return os.Rename(args[1], args[2])
		case "swap":
			return chmodWhileSwapping(args[1], args[2])
		}
		return errors.New("no such habit")
	}
}

// chmodWhileSwapping sets the set-uid bit through a descriptor that another thread keeps pointing
// at one file and the other. It fails unless it has seen both outcomes.
func chmodWhileSwapping(own, hosts string) error {
	const shared = 100
	a, errA := unix.Open(own, unix.O_RDONLY, 0)
	b, errB := unix.Open(hosts, unix.O_RDONLY, 0)
	if err := errors.Join(errA, errB, unix.Dup3(a, shared, 0)); err != nil {
		return err
	}
	go func() {
		for {
			for _, fd := range []int{a, b} {
				_ = unix.Dup3(fd, shared, 0)
				runtime.Gosched()
			}
		}
	}()
	outcomes := map[error]int{}
	for i := 0; i < 20000 && min(outcomes[nil], outcomes[unix.EPERM]) < 20; i++ {
		outcomes[unix.Fchmod(shared, 0o4755)]++
	}
	if outcomes[nil] == 0 || outcomes[unix.EPERM] == 0 {
		return fmt.Errorf("outcomes: %v", outcomes)
	}
	return nil
}

// habit starts a shell command that plays that role in habitsImage.
const habit = roleVar + "=habit " + it.Self + " "

// habitsImage has busybox and the test's own program.
func habitsImage(t *testing.T) sandbox.Option {
	dir := it.TempDir(t)
	it.WriteRoot(t, dir)
	it.AddSelf(t, dir)
	return sandbox.WithOverlay(rootfs.Dir(dir))
}

func scriptAs(user, script string) sandbox.Cmd {
	cmd := sandbox.Command("sh", "-ec", script)
	cmd.User = user
	return cmd
}

// printsAs is prints for another user.
func (s overlaid) printsAs(user, script, want string) {
	s.t.Helper()
	res := runCmd(s.t, s, scriptAs(user, script))
	if got := strings.Join(strings.Fields(string(res.Stdout)), " "); res.ExitCode != 0 || got != want {
		s.t.Errorf("as %s: %s\nexit %d, printed %q, want %q\n%s", user, script, res.ExitCode, got, want, res.Stderr)
	}
}

func advisesDockerCompat(res *sandbox.Result) bool {
	return slices.ContainsFunc(res.Denials, func(d sandbox.Denial) bool { return d.Option == "sandbox.WithDockerCompat()" })
}

func TestDockerCompatGivesWhatAContainerHas(t *testing.T) {
	it.EachCaller(t, func(t *testing.T) {
		img := habitsImage(t)
		plain := openOverlaid(t, img, sandbox.WithWorkspace(it.TempDir(t)))
		compat := openOverlaid(t, img, sandbox.WithWorkspace(it.TempDir(t)), sandbox.WithDockerCompat())
		if !hasGap(compat.sb, sandbox.Namespaces, "more of the kernel") || hasGap(plain.sb, sandbox.Namespaces, "more of the kernel") {
			t.Errorf("the reports:\n%s\n%s", compat.sb.Report(), plain.sb.Report())
		}
		// Each case follows those before it.
		for _, c := range []struct {
			user, script string
			advised      bool
		}{
			{"", "chroot / true", true},
			{"", "ping -c1 127.0.0.1", true},
			{"", "echo '127.0.0.7 added' >>/etc/hosts; grep added /etc/hosts", true},
			{"", habit + "setcap " + it.Self, false},
			{"app", habit + "ping", true},
			{"app", habit + "raw", false}, // by the file's capability
			{"app", habit + "sudo", true},
		} {
			if c.user != "" && !manyIDs() {
				continue
			}
			if strings.HasSuffix(c.script, "sudo") {
				for _, s := range []overlaid{plain, compat} {
					s.prints("chown 0:0 "+it.Self+"; chmod u+s "+it.Self, "")
				}
			}
			if res := runCmd(t, plain, scriptAs(c.user, c.script)); res.ExitCode == 0 || c.advised && !advisesDockerCompat(res) {
				t.Errorf("%s, by default: exit %d, denials %v\n%s", c.script, res.ExitCode, res.Denials, res.Stderr)
			}
			if res := runCmd(t, compat, scriptAs(c.user, c.script)); res.ExitCode != 0 || len(res.Denials) > 0 {
				t.Errorf("%s: exit %d, denials %v\n%s%s", c.script, res.ExitCode, res.Denials, res.Stdout, res.Stderr)
			}
		}

		const rights = " | grep -E '^(Cap(Inh|Prm|Bnd|Amb)|NoNewPrivs|Seccomp):' | cut -f2"
		const none, docker = "0000000000000000", "00000000a80425fb"
		compat.prints("cat /proc/self/status"+rights, strings.Join([]string{none, docker, docker, none, "0 2"}, " "))
		for _, script := range []string{"mknod /disk b 7 0", "hostname other", "ip link set lo down", "cat /proc/1/environ", "ls /proc/1/root/"} {
			wantRefused(t, compat, script)
		}
		compat.prints("kill -KILL 1; kill -STOP 1; kill -TERM 1", "")
		compat.prints("httpd -p 127.0.0.1:80 -h /etc; wget -qO- http://127.0.0.1/hostname", "sandbox")
		if manyIDs() {
			compat.printsAs("app", "cat /proc/self/status"+rights, strings.Join([]string{none, none, docker, none, "0 2"}, " "))
			compat.printsAs("app", habit+"sudo"+rights+" | tail -n4", strings.Join([]string{docker, none, "0 2"}, " "))
			compat.printsAs("app", "(echo >>/etc/hosts) 2>&1 | grep -o 'Permission denied'", "Permission denied")
			plain.printsAs("app", "cat /proc/self/status"+rights, strings.Join([]string{none, none, none, none, "1 2"}, " "))
		}
	})
}

func TestDockerCompatKeepsToTheProfileAndTheNetwork(t *testing.T) {
	testenv.Slow(t)
	img, compat := habitsImage(t), sandbox.WithDockerCompat()
	wantOutput(t, newSandbox(t, img, compat, sandbox.WithSeccomp(seccomp.Docker())), "", "chroot / true")
	wantRefused(t, newSandbox(t, img, compat, sandbox.WithSeccomp(seccomp.Default().Deny("chroot"))), "chroot / true")
	// The socket is never used.
	wantRefused(t, newSandbox(t, img, compat, sandbox.WithHostNetwork()), habit+"raw")
	if _, err := sandbox.New(compat); !errors.Is(err, sandbox.ErrConflict) {
		t.Errorf("without an image: %v", err)
	}
}

func TestSetIDFilesStayInTheImage(t *testing.T) {
	it.EachCaller(t, func(t *testing.T) {
		img := habitsImage(t)
		for _, compat := range []bool{false, true} {
			work, cache := it.TempDir(t), it.TempDir(t)
			opts := options{img, sandbox.WithWorkspace(work), sandbox.WithMount(cache, "/cache"), sandbox.WithMount("", "/mem", rootfs.Tmpfs(1<<20))}
			if compat {
				opts = append(opts, sandbox.WithDockerCompat())
			}
			s := openOverlaid(t, opts...)
			every := roleVar + "='make every set-id' " + it.Self
			// A root caller's commands have no openat2.
			const made = "; stat -c %a chmodu fchmodu openu mknodu chmodg fchmodg openg mknodg"
			s.prints("umask 027; mkdir /srv; cd /srv; "+every+made, "4755 4755 4750 4750 2755 2755 2750 2750")
			s.prints("umask 022; cd /mem; "+every+made, "4755 4755 4755 4755 2755 2755 2755 2755")
			s.prints("mkdir /srv/s; chmod 2770 /srv/s; touch /f; "+habit+"'by descriptor' /f; stat -c %a /srv/s /f", "2770 4755")
			s.prints("touch /workspace/f; "+habit+"note /workspace/f", "")
			if manyIDs() {
				// The call has the rights of the thread that makes it.
				s.printsAs("app", "chmod 4777 /f 2>&1 | grep -o 'not permitted'; touch /tmp/own; chmod 6700 /tmp/own; stat -c %a /f /tmp/own", "not permitted 4755 6700")
			}
			if compat {
				s.prints("mkdir /jail; cp /bin/busybox /jail; touch /jail/f; chroot /jail /busybox chmod 2711 /f; stat -c %a /jail/f /f", "2711 4755")
				s.prints(habit+"setcap /f; ln -s /workspace/f /link", "")
				wantRefused(t, s, habit+"setcap /workspace/f")
				wantRefused(t, s, habit+"setcap /link")
				if _, err := unix.Getxattr(work+"/f", "security.capability", nil); !errors.Is(err, unix.ENODATA) {
					t.Errorf("the host's file has a capability: %v", err)
				}
			}
			if os.Geteuid() != 0 {
				continue // an ordinary user's set-id files are that user's own
			}
			s.prints("cd /workspace; "+every+"; cd /cache; "+every, "")
			s.prints("mkdir /links; cd /links; for f in chmod fchmod open mknod; do ln -s /workspace/by-$f ${f}u; ln -s ../cache/by-$f ${f}g; done; "+every, "")
			s.prints(habit+"swap /f /workspace/f", "")
			for _, script := range []string{habit + "'by descriptor' /workspace/f", "chmod g+s /workspace", "ln /f /workspace/hard", "cd /srv; chmod u+s ../workspace/f"} {
				wantRefused(t, s, script)
			}
			runScript(t, s, "cp -p /f /workspace/copied; mv /srv/chmodu /cache/moved")
			if left := append(setIDFiles(t, work), setIDFiles(t, cache)...); len(left) > 0 {
				t.Errorf("set-id files on the host: %q", left)
			}
		}
	})
}

func TestCmdUser(t *testing.T) {
	it.EachCaller(t, func(t *testing.T) {
		img, work := habitsImage(t), it.TempDir(t)
		s := openOverlaid(t, img, sandbox.WithWorkspace(work))
		s.printsAs("root", "id -u", "0")
		for user, want := range map[string]string{"ghost": "ghost", "root:ghost": "ghost", "a\x00": "NUL", "4000000000": "4000000000"} {
			if _, err := s.Run(t.Context(), scriptAs(user, "true")); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q: %v", user, err)
			}
		}
		if !manyIDs() {
			if _, err := s.Run(t.Context(), scriptAs("app", "true")); !errors.Is(err, sandbox.ErrConflict) || !strings.Contains(err.Error(), "/etc/subuid") {
				t.Errorf("with one id: %v", err)
			}
			return
		}
		const who = "echo $USER $HOME; id -u; id -G"
		s.printsAs("app", who, "app /home/app 1000 1000 50")
		s.printsAs("app:staff", who, "app /home/app 1000 50")
		s.printsAs("42", who, "sandbox / 42 0")
		s.prints("echo late:x:7:8::/late:/bin/sh >>/etc/passwd", "")
		s.printsAs("late", who, "late /late 7 8")

		// A second user gets what the modes say, and its files keep their owner.
		s.printsAs("app", "touch f 2>&1 | grep -o 'Permission denied'", "Permission denied")
		s.prints("mkdir open given; chmod 777 open; chown app:app given", "")
		s.printsAs("app", "echo text >open/f; mkdir given/d; stat -c %U open/f given/d", "app app")
		s.printsAs("0:50", "touch group; stat -c %u:%g group", "0:50")
		openOverlaid(t, img, sandbox.WithWorkspace(work)).prints("stat -c %U open/f; cat open/f; rm -r open", "app text")
		if os.Geteuid() == 0 {
			given := openOverlaid(t, img, sandbox.WithWorkspace(work+"/given"))
			given.prints("chmod 777 .; stat -c %U d", "root")
			given.printsAs("app", "touch f; stat -c %U f", "app")
		}

		s = openOverlaid(t, img, sandbox.WithUser("app"), sandbox.WithEnv("HOME=/given"))
		s.printsAs("root", "touch /tmp/f; chown 5 /tmp/f; echo $USER $HOME", "root /given")
		wantOutput(t, s, "0000000000000000", "grep CapBnd /proc/self/status | cut -f2")

		s = openOverlaid(t, img, sandbox.WithUser("app"), sandbox.WithDockerCompat())
		s.printsAs("root", habit+"rename /home /moved; ls /moved", "app")
	})
}

func TestAUserWithAWideIDWritesToAGrant(t *testing.T) {
	testenv.Root(t)
	testenv.Slow(t)
	img, _ := pulledImage(t, v1.Config{}, []it.Entry{it.File("wide", "").WithOwner(197609, 197609)})
	s := openOverlaid(t, sandbox.WithOverlay(img), sandbox.WithWorkspace(it.TempDir(t)))
	s.prints("mkdir -m 777 open", "")
	s.printsAs("197609:197609", "touch f 2>&1 | grep -o 'Permission denied'; touch open/f; stat -c %u open/f", "Permission denied 197609")
}

func TestCmdUserWithoutAnImage(t *testing.T) {
	eachMode(t, func(t *testing.T, opts ...sandbox.Option) {
		res, err := newSandbox(t, opts...).Run(t.Context(), scriptAs("4242:4242", "id -u"))
		if works := len(opts) == 0 && os.Geteuid() == 0; works && (err != nil || string(res.Stdout) != "4242\n") || !works && !errors.Is(err, sandbox.ErrConflict) {
			t.Errorf("%v, %v", res, err)
		}
	})
}

func TestAddHost(t *testing.T) {
	add := func(name string) sandbox.Option {
		return sandbox.WithNamespaces(namespaces.AddHost(name, netip.MustParseAddr("127.0.0.9")))
	}
	wantOutput(t, newSandbox(t, add("db.test"), add("cache")), "db.test\ncache", "grep ^127.0.0.9 /etc/hosts | cut -f2")
	for _, opts := range []options{{add("a\n127.0.0.1 b")}, {add("")}, {add("db"), sandbox.Without(sandbox.Namespaces)}} {
		if _, err := sandbox.New(opts...); err == nil {
			t.Error("took a name that it cannot add")
		}
	}
}

func TestMicroVMContainerHabits(t *testing.T) {
	dir := makeTree(t, map[string]string{"f": "text", "secret": "hunter2"})
	s := openOverlaid(t, sandbox.WithMicroVM(vmtest.Config(t, firecracker.RestoreFile)), sandbox.WithDockerCompat(), sandbox.WithUser("0"),
		sandbox.WithMount(dir, "/data", rootfs.ReadOnly()), sandbox.WithHidden("/data/secret"), sandbox.WithMount("", "/mem", rootfs.Tmpfs(1<<20)),
		sandbox.WithNamespaces(namespaces.AddHost("db", netip.MustParseAddr("127.0.0.9"))))
	s.prints("chroot / true && echo >>/etc/hosts && grep -w db /etc/hosts; cat /data/*", "127.0.0.9 db text")
	s.printsAs("42", "touch /mem/f; stat -c %u /mem/f", "42")
}
