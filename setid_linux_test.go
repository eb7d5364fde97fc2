package sandbox_test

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
)

func init() {
	// Each call names its file. The test judges by what is left.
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

// callOnce is the work of a caller that is a process of its own. It prints the
// report, and then the command's output.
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

// inUserNamespace has cmd start in a user namespace where the test's user is id.
func inUserNamespace(cmd *exec.Cmd, id int) *exec.Cmd {
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getegid(), Size: 1}},
	}
	return cmd
}

// rootByAnotherName returns a caller that is root either inside its user
// namespace or outside it, with a directory that it owns as its working one.
func rootByAnotherName(t *testing.T, id int, args ...string) *exec.Cmd {
	cmd := inUserNamespace(roleOnHost("set-id caller", args...), id)
	cmd.Dir = t.TempDir()
	if os.Geteuid() != 0 || id != 0 {
		return cmd
	}
	// The test's own root would make it the host's root again.
	const nobody = 65534
	dir, err := os.MkdirTemp("/var/tmp", "set-id-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	onHost(t, dir, `cp "$1" test && mkdir work && chown -R "$2:$2" .`, self(), strconv.Itoa(nobody))
	cmd.Path, cmd.Dir = dir+"/test", dir+"/work"
	cmd.Env = append(cmd.Env, "HOME="+dir)
	attr := cmd.SysProcAttr
	attr.UidMappings[0].HostID, attr.GidMappings[0].HostID = nobody, nobody
	attr.Credential, attr.GidMappingsEnableSetgroups = &syscall.Credential{}, true
	return cmd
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
	newSandbox(t)
	callers := map[string]int{"root inside": 0}
	if os.Geteuid() == 0 {
		callers["root outside"] = 1000
	}
	for name, id := range callers {
		for _, off := range [][]string{{}, {"namespaces"}, {"seccomp"}, {"namespaces", "seccomp"}} {
			t.Run(fmt.Sprint(name, " without ", off), func(t *testing.T) {
				caller := rootByAnotherName(t, id, off...)
				report, err := caller.CombinedOutput()
				if err != nil {
					t.Fatalf("%v: %s", err, report)
				}
				want := 0
				if slices.Contains(off, "seccomp") {
					want = 10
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
