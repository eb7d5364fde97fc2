package e2e

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox/sandbox"
	landlocklayer "github.com/sandbox/sandbox/internal/layer/landlock"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// withHostPrograms is an image in which the host's programs run too.
func withHostPrograms(t *testing.T) []sandbox.Option {
	t.Helper()
	var links []it.Entry
	for _, name := range []string{"lib", "lib64"} {
		links = append(links, it.Symlink(name, "usr/"+name))
	}
	img, _ := pulledImage(t, v1.Config{}, links)
	return []sandbox.Option{sandbox.WithOverlay(img), sandbox.WithReadOnly("/usr")}
}

// onHostAndInImage runs a test with the host's root and with an image.
func onHostAndInImage(t *testing.T, test func(t *testing.T, opts ...sandbox.Option)) {
	t.Run("host", func(t *testing.T) { test(t) })
	t.Run("image", func(t *testing.T) {
		testenv.Slow(t)
		testenv.Heavy(t)
		test(t, withHostPrograms(t)...)
	})
}

func TestSysDescribesProcessorsAndNoMachine(t *testing.T) {
	testenv.Program(t, "lscpu")
	const describe = `/usr/bin/lscpu -p; /usr/bin/lscpu | grep -E '^(CPU.s.|Thread|Core|Socket|NUMA|L[123])' | tr -s ' '; /usr/bin/nproc
		cat /sys/kernel/mm/transparent_hugepage/enabled 2>/dev/null || :`
	want := onHost(t, "/", describe)
	onHostAndInImage(t, func(t *testing.T, opts ...sandbox.Option) {
		s := openSession(t, newSandbox(t, opts...))
		wantOutput(t, s, want, describe)
		wantOutput(t, s, "lo\n00:00:00:00:00:00\n65536", `ls /sys/class/net; cat /sys/class/net/*/address /sys/class/net/lo/mtu`)
		wantOutput(t, s, "net\nsystem\nvirtual\ncpu\nnet", `ls /sys/class; ls /sys/devices; ls /sys/devices/system | grep -vx node; ls /sys/devices/virtual`)
		wantOutput(t, s, "", `ls /sys | grep -vxE 'class|devices|kernel|fs'; grep ' /sys' /proc/self/mounts | grep -v ' ro,'; :`)
		wantRefused(t, s, `mkdir /sys/new || echo 1500 >/sys/class/net/lo/mtu`)

		wantRefused(t, newSandbox(t, append(opts, sandbox.WithHostNetwork())...), `ls /sys/class/net`)
		wantRefused(t, newSandbox(t, append(opts, sandbox.WithHidden("/sys/devices/system/cpu"))...), `cat /sys/devices/system/cpu/online`)
		wantOutput(t, newSandbox(t, append(opts, sandbox.WithReadOnly("/sys/class/net"))...), onHost(t, "/", `ls /sys/class/net`), `ls /sys/class/net`)
	})
}

func TestImageWhoseSysIsASymlinkStillRuns(t *testing.T) {
	testenv.Slow(t)
	img, _ := pulledImage(t, v1.Config{}, []it.Entry{it.Symlink("sys", "bin")})
	wantOutput(t, newSandbox(t, sandbox.WithOverlay(img)), "", `test -e /sys/sh && test ! -e /bin/class`)
}

func TestRunIsPrivateAndBounded(t *testing.T) {
	onHostAndInImage(t, func(t *testing.T, opts ...sandbox.Option) {
		sb := newSandbox(t, append(opts, sandbox.WithDiskLimit(4<<20))...)
		name := "sandbox-test-" + marker()
		for range 2 {
			output(t, sb, `mkdir /run/$1 /run/lock/$1`, name)
		}
		if _, err := os.Stat("/run/" + name); err == nil {
			t.Error("the directory is on the host")
		}
		res := runScript(t, sb, `head -c 64000000 /dev/zero >/run/large`)
		wantLimits(t, res, "disk")
	})
}

func TestRunFollowsTheHostsLayout(t *testing.T) {
	host := ownHost{script: `
		mkdir -m 2775 /run/database; mkdir /run/service; chown 70:70 /run/database; echo host >/run/database/pid
		mkdir -p /run/current-system/sw; echo system >/run/current-system/sw/file
	`}
	onOwnHost(t, host, func(t *testing.T) {
		wantOutput(t, newSandbox(t), "current-system database disk lock user", `echo $(ls /run)`)
		wantOutput(t, newSandbox(t), "700", `test -z "$(ls -A /run/database)" && touch /run/database/socket /run/new && stat -c %a /run/user/$(id -u)`)
		wantOutput(t, newSandbox(t), "system", `cat /run/current-system/sw/file`)
		wantRefused(t, newSandbox(t), `touch /run/current-system/sw/new`)
		if _, err := os.Readlink("/var/run"); err == nil {
			output(t, newSandbox(t), `touch /var/run/database/socket && test -e /run/database/socket`)
		}
	})
}

// A rule that makes /run writable would hold for the grants beneath it too.
func TestReadOnlyGrantsInRunStayClosed(t *testing.T) {
	onOwnHost(t, ownHost{script: `mkdir /run/service; cd /run/service; mkfifo -m 666 control; echo secret >secret`}, func(t *testing.T) {
		const command = `exec 3<>/run/service/control`
		output(t, newSandbox(t, sandbox.WithReadWrite("/run/service")), command)
		for _, grant := range []string{"/run/service", "/run"} {
			wantRefused(t, newSandbox(t, sandbox.WithReadOnly(grant)), command)
			wantOutput(t, newSandbox(t, sandbox.WithReadOnly(grant), sandbox.WithHidden("/run/service/secret")), "", `cat /run/service/secret`)
		}
		output(t, newSandbox(t, sandbox.WithReadOnly("/run/service")), `touch /run/lock/mine`)

		if abi, _ := landlocklayer.ABI(); abi < 9 {
			return // it cannot keep commands from a socket
		}
		l, err := net.Listen("unix", "/run/service/socket")
		it.Must(t, err)
		defer l.Close()
		const connect = `python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect("/run/service/socket")'`
		output(t, newSandbox(t, sandbox.WithReadWrite("/run/service")), connect)
		wantRefused(t, newSandbox(t, sandbox.WithReadOnly("/run/service")), connect)
	})
}

func TestCheckpointsLeaveRunOut(t *testing.T) {
	testenv.Slow(t)
	sb := newSandbox(t)
	s := openSession(t, sb)
	const whichSandbox = `echo x >>/tmp/written; sleep 0.02; stat -c %z /run/lock`
	first := output(t, s, whichSandbox)
	unused, err := s.Checkpoint(t.Context())
	it.Must(t, errors.Join(err, unused.Close()))
	if output(t, s, whichSandbox) == first {
		t.Error("a checkpoint takes the slow way although /run is as it began")
	}

	output(t, s, `echo 1 >/run/server.pid; echo kept >~/file`)
	cp, err := s.Checkpoint(t.Context())
	it.Must(t, err)
	defer cp.Close()
	wantOutput(t, s, "1", `cat /run/server.pid`)
	fork, err := sb.Resume(t.Context(), cp)
	it.Must(t, err)
	defer fork.Close()
	wantOutput(t, fork, "kept", `test ! -e /run/server.pid && test ! -e ~/server.pid && touch /run/lock/new && cat ~/file`)
}

func TestSSListsOnlyTheSandboxsSockets(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	it.Must(t, err)
	defer l.Close()
	const script = `import socket, subprocess
s = socket.create_server(("127.0.0.1", 8123))
subprocess.run(["ss", "-Hltn"], check=True)`
	sb := newSandbox(t)
	needInside(t, sb, "ss", "python3")
	res := runCmd(t, sb, sandbox.Command("python3", "-c", script))
	if out := string(res.Stdout); res.Err() != nil || len(res.Stderr) > 0 || len(res.Denials) > 0 || strings.Count(out, "\n") != 1 || !strings.Contains(out, "127.0.0.1:8123") {
		t.Errorf("%v, denials %v\n%s%s", res.Err(), res.Denials, out, res.Stderr)
	}
	const open = `python3 -c 'import socket; socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 4)'`
	output(t, sb, open)
	wantRefused(t, newSandbox(t, sandbox.WithHostNetwork()), open)
	wantRefused(t, newSandbox(t, sandbox.Without(sandbox.Namespaces), sandbox.WithHostScratch()), open)
}

// The conformance tests have bash, which reads a long script in another way.
func TestLongScriptWithoutBash(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	img, _ := pulledImage(t, v1.Config{})
	cmd := sandbox.Shell(strings.Repeat(": 'a b'\n", 20<<10) + `read -r line; echo "$0 $line"; exit 3`)
	cmd.Stdin = strings.NewReader("input\n")
	res := runCmd(t, newSandbox(t, sandbox.WithOverlay(img)), cmd)
	if wantEnd(t, res, sandbox.Exited, 3); string(res.Stdout) != "sh input\n" {
		t.Errorf("it printed %q", res.Stdout)
	}
}

func TestPostgreSQLFindsItsSocketDirectory(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	servers, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(servers) == 0 {
		testenv.Lacks(t, "postgresql", "Debian's server is not installed")
	}
	onOwnHost(t, ownHost{script: `install -d -m 2775 -o 70 -g 70 /run/postgresql`}, func(t *testing.T) {
		wantOutput(t, newSandbox(t), "/var/run/postgresql", `export PATH=$1:$PATH PGDATA=~/data
			initdb --no-sync >&2 && pg_ctl -w -l ~/log start >&2 && psql -Atc 'show unix_socket_directories' postgres`, filepath.Dir(servers[0]))
	})
}
