package e2e

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

func init() {
	// Each system call makes a file named after itself. The test then inspects those
	// files.
	roles["make every set-id"] = func([]string) error {
		for bit, mode := range map[string]uint32{"u": 0o4755, "g": 0o2755} {
			plain := func(name string) int {
				fd, _ := unix.Open(name+bit, unix.O_CREAT|unix.O_WRONLY, 0o755)
				return fd
			}
			plain("chmod")
			_ = unix.Chmod("chmod"+bit, mode)
			_ = unix.Fchmod(plain("fchmod"), mode)
			_, _ = unix.Open("open"+bit, unix.O_CREAT|unix.O_WRONLY, mode)
			_, _ = unix.Openat2(unix.AT_FDCWD, "openat2"+bit, &unix.OpenHow{Flags: unix.O_CREAT | unix.O_WRONLY, Mode: uint64(mode)})
			_ = unix.Mknod("mknod"+bit, unix.S_IFREG|mode, 0)
		}
		return nil
	}
	roles["set-id caller"] = func(layers []string) error {
		var off []sandbox.Layer
		for _, l := range layers {
			off = append(off, sandbox.Layer(l))
		}
		return callOnce(role("make every set-id"), sandbox.WithWorkspace("."), sandbox.Without(off...))
	}
}

// callOnce is the body of a caller that runs as a separate process. It prints the
// sandbox's report, and then the command's output.
func callOnce(cmd sandbox.Cmd, opts ...sandbox.Option) error {
	sb, err := sandbox.New(append(opts, withSelf())...)
	if err != nil {
		return err
	}
	fmt.Print(sb.Report())
	cmd.Stdout = os.Stdout
	_, err = sb.Run(context.Background(), cmd)
	return errors.Join(err, sb.Close())
}

// inUserNamespace makes cmd start in a user namespace in which the test's user has
// the given id.
func inUserNamespace(cmd *exec.Cmd, id int) *exec.Cmd {
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getegid(), Size: 1}},
	}
	return cmd
}

// asNamespaceRoot returns a function that makes a command run as root in a user
// namespace, but as an ordinary user outside it. The command gets an empty working
// directory.
func asNamespaceRoot(t *testing.T) func(*exec.Cmd) {
	if os.Geteuid() != 0 {
		return func(cmd *exec.Cmd) { inUserNamespace(cmd, 0).Dir = t.TempDir() }
	}
	// An ordinary user cannot reach the test's own binary or directories.
	const nobody = 65534
	home, err := os.MkdirTemp("/var/tmp", "set-id-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	onHost(t, home, `chmod 755 . && cp "$1" test`, self())
	return func(cmd *exec.Cmd) {
		onHost(t, home, `rm -rf work && mkdir work && chown "$1:$1" work`, strconv.Itoa(nobody))
		cmd.Path, cmd.Dir, cmd.Env = home+"/test", home+"/work", append(cmd.Env, "HOME="+home)
		attr := inUserNamespace(cmd, 0).SysProcAttr
		attr.UidMappings[0].HostID, attr.GidMappings[0].HostID = nobody, nobody
		attr.Credential, attr.GidMappingsEnableSetgroups = &syscall.Credential{}, true
	}
}

func setIDFiles(t *testing.T, dir string) (names []string) {
	entries, err := os.ReadDir(dir)
	if err != nil || len(entries) == 0 {
		t.Fatalf("the command made no file: %v", err)
	}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0 {
			names = append(names, entry.Name())
		}
	}
	return names
}

func TestRootOfAUserNamespaceLeavesNoSetIDFile(t *testing.T) {
	testenv.Slow(t)
	newSandbox(t)
	callers := map[string]func(*exec.Cmd){"root inside": asNamespaceRoot(t)}
	if os.Geteuid() == 0 {
		callers["root outside"] = func(cmd *exec.Cmd) { inUserNamespace(cmd, 1000).Dir = t.TempDir() }
	}
	for name, become := range callers {
		for _, off := range [][]string{{}, {"namespaces"}, {"seccomp"}, {"namespaces", "seccomp"}} {
			t.Run(fmt.Sprint(name, " without ", off), func(t *testing.T) {
				caller := roleOnHost("set-id caller", off...)
				become(caller)
				report, err := caller.CombinedOutput()
				if err != nil {
					t.Fatalf("%v: %s", err, report)
				}
				want := 0
				if slices.Contains(off, "seccomp") {
					want = 10 // five calls, two bits
				}
				if left := setIDFiles(t, caller.Dir); len(left) != want {
					t.Errorf("set-id files: %q, want %d", left, want)
				}
				if said := strings.Contains(string(report), "can leave set-id files"); said != (want > 0) {
					t.Errorf("the report:\n%s", report)
				}
			})
		}
	}
}
