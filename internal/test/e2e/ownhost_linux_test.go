package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/test/testenv"
)

// ownHostVar is set in a test binary that onOwnHost has started.
const ownHostVar = "SANDBOX_TEST_OWN_HOST"

// podBase is the host id of a pod's root.
const podBase = 200000

// ownHost describes a host that a test imitates in a private mount namespace.
type ownHost struct {
	// script makes its mounts, as the real root. $DISK is an empty directory on disk, and /run is
	// a new tmpfs. `layer DIR` mounts an empty overlay, and `copy_etc` makes /etc a private copy.
	script string
	// caps is root's capabilities, as setpriv(1) lists them. The default is all.
	caps string
	// pod gives root a user namespace with 65,536 ids.
	pod bool
}

const ownHostPrelude = `
	mount -t tmpfs -o mode=755 tmpfs /run
	touch /run/test && mount --bind "$SELF" /run/test
	mkdir /run/disk && mount --bind "$DISK" /run/disk && DISK=/run/disk && chmod 1777 $DISK
	layer() {
		d=$(mktemp -d /run/layer.XXXXXX) && mkdir -p $d/l $d/u $d/w "$1" && chmod 1777 $d/u
		mount -t overlay -o lowerdir=$d/l,upperdir=$d/u,workdir=$d/w overlay "$1"
	}
	copy_etc() { cp -a /etc /run/etc && mount --bind /run/etc /etc; }
`

// onOwnHost runs the calling test again on such a host, where it calls body.
func onOwnHost(t *testing.T, host ownHost, body func(t *testing.T)) {
	t.Helper()
	if os.Getenv(ownHostVar) != "" {
		body(t)
		return
	}
	testenv.Root(t)
	newSandbox(t)
	disk, err := os.MkdirTemp("/var/tmp", "own-host-")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(disk)
	prepare := exec.Command("sh", "-ec", ownHostPrelude+host.script)
	prepare.Env = append(os.Environ(), "SELF="+self(), "DISK="+disk)

	var pattern []string
	for name := range strings.SplitSeq(t.Name(), "/") {
		pattern = append(pattern, "^"+regexp.QuoteMeta(name)+"$")
	}
	args := []string{"/run/test", "-test.v", "-test.run=" + strings.Join(pattern, "/")}
	if host.caps != "" {
		args = append([]string{testenv.Program(t, "setpriv"), "--bounding-set", host.caps}, args...)
	}
	test := exec.Command(args[0], args[1:]...)
	test.Dir, test.Env = "/", append(os.Environ(), ownHostVar+"=1", "TMPDIR=/run/disk", testenv.StrictVar+"=none")
	if host.pod {
		ids := []syscall.SysProcIDMap{{HostID: podBase, Size: 65536}}
		test.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags: syscall.CLONE_NEWUSER, UidMappings: ids, GidMappings: ids, GidMappingsEnableSetgroups: true,
			Credential: &syscall.Credential{},
		}
	}

	var out []byte
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // for good, so that the namespace ends with this goroutine
		if err = unix.Unshare(unix.CLONE_NEWNS); err == nil {
			err = unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
		}
		for _, cmd := range []*exec.Cmd{prepare, test} {
			if err == nil {
				out, err = cmd.CombinedOutput()
			}
		}
	}()
	<-done
	if err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()+" ") {
		t.Errorf("%v\n%s", err, out)
	}
}
