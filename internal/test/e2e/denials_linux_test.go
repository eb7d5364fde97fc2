package e2e

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/cgroup"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/landlock"
	"github.com/sandbox/sandbox/rootfs"
	"github.com/sandbox/sandbox/seccomp"
)

// tried has calls that do nothing even where they are allowed.
var tried = map[string][4]uintptr{
	"audit":       {unix.SYS_SOCKET, unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_AUDIT},          // su, useradd
	"udev":        {unix.SYS_SOCKET, unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_KOBJECT_UEVENT}, // Chromium
	"sock_diag":   {unix.SYS_SOCKET, unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_SOCK_DIAG},      // ss, in nginx's install script
	"pam_keyinit": {unix.SYS_KEYCTL, unix.KEYCTL_GET_KEYRING_ID},
	"io_uring":    {unix.SYS_IO_URING_SETUP},
	"alg":         {unix.SYS_SOCKET, unix.AF_ALG, unix.SOCK_SEQPACKET},
	"sctp":        {unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_SCTP},
	"add_key":     {unix.SYS_ADD_KEY},
	"move_pages":  {unix.SYS_MOVE_PAGES},
	"raw":         {unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_ICMP},
	"icmp":        {unix.SYS_SOCKET, unix.AF_INET, unix.SOCK_DGRAM, unix.IPPROTO_ICMP},
	"mount":       {unix.SYS_MOUNT},
	"module":      {unix.SYS_DELETE_MODULE},
	"setuid":      {unix.SYS_SETUID, 42},
	"setresgid":   {unix.SYS_SETRESGID, ^uintptr(0), 42, ^uintptr(0)},
	"setgroups":   {unix.SYS_SETGROUPS},
}

func init() {
	// The arguments are an exit status, and names in tried. It prints those that were refused.
	roles["try calls"] = func(args []string) error {
		for _, name := range args[1:] {
			c := tried[name]
			if _, _, errno := unix.Syscall(c[0], c[1], c[2], c[3]); errors.Is(errno, unix.EPERM) {
				os.Stdout.WriteString(name + " ")
			}
		}
		status, err := strconv.Atoi(args[0])
		if err == nil {
			os.Exit(status)
		}
		return err
	}
}

// advised returns the flags of a result's denials.
func advised(res *sandbox.Result) string {
	var words []string
	for _, d := range res.Denials {
		words = append(words, d.Flag...)
	}
	return strings.Join(words, " ")
}

// wantCause checks that a result has one denial, which names a cause and gives no flag.
func wantCause(t *testing.T, res *sandbox.Result, cause string) {
	t.Helper()
	if len(res.Denials) != 1 || !strings.Contains(res.Denials[0].Detail, cause) || advised(res) != "" {
		t.Errorf("got denials %v with flags %q, want the cause %q\n%s", res.Denials, advised(res), cause, res.Stderr)
	}
}

func TestHarmlessProbesDrawNoAdvice(t *testing.T) {
	routine, optional := []string{"audit", "udev", "sock_diag", "pam_keyinit", "io_uring"}, []string{"alg", "sctp", "add_key", "move_pages"}
	for name, opt := range map[string]sandbox.Option{
		"default": withSelf(), "Docker's": sandbox.WithSeccomp(seccomp.Docker()), "no namespaces": sandbox.Without(sandbox.Namespaces),
	} {
		sb := newSandbox(t, withSelf(), opt)
		if res := runCmd(t, sb, role("try calls", slices.Concat([]string{"0"}, routine, optional)...)); len(res.Denials) > 0 || !bytes.Contains(res.Stdout, []byte("add_key")) {
			t.Errorf("%s: a command that succeeds: refused %s, denials %v", name, res.Stdout, res.Denials)
		}
		if res := runCmd(t, sb, role("try calls", append([]string{"1"}, routine...)...)); len(res.Denials) > 0 {
			t.Errorf("%s: a command that fails for another reason: %v", name, res.Denials)
		}
	}

	const want = "--allow-syscall socket:alg --allow-syscall socket:inet:sctp --allow-syscall add_key,keyctl,request_key --allow-syscall move_pages"
	if got := advised(runCmd(t, newSandbox(t, withSelf()), role("try calls", append([]string{"1"}, optional...)...))); got != want {
		t.Errorf("a command that fails: got %q", got)
	}
	explaining := newSandbox(t, withSelf(), sandbox.WithExplain())
	for status, want := range []string{"", "--allow-syscall socket:netlink:kobject_uevent"} {
		if res := runCmd(t, explaining, role("try calls", strconv.Itoa(status), "udev")); len(res.Denials) != 1 || advised(res) != want {
			t.Errorf("explain mode, exit %d: denials %v with flags %q", status, res.Denials, advised(res))
		}
	}
	denying := newSandbox(t, withSelf(), sandbox.WithSeccomp(seccomp.Docker().Deny("keyctl", "socket:netlink")))
	if res := runCmd(t, denying, role("try calls", "0", "pam_keyinit", "udev")); len(res.Denials) != 2 {
		t.Errorf("calls that the caller denied by name: %v", res.Denials)
	}
}

func TestOneKindOfSocketIsAllowedOrDenied(t *testing.T) {
	for want, profile := range map[string]seccomp.Profile{
		"alg sctp udev icmp raw ": seccomp.Default(),
		"sctp udev icmp raw ":     seccomp.Default().Allow("socket:alg"),
		"alg sctp icmp raw ":      seccomp.Default().Allow("socket:netlink"),
		"alg sctp udev raw ":      seccomp.Default().Allow("socket:inet:icmp"),
		"raw ":                    seccomp.Default().Allow("socket"),
		"sctp raw ":               seccomp.Default().Allow("socket").Deny("socket:inet:sctp"),
		"alg sctp icmp raw  ":     seccomp.Default().Allow("socket:alg").Deny("socket").Allow("socket:netlink:kobject_uevent"),
	} {
		res := runCmd(t, newSandbox(t, withSelf(), sandbox.WithSeccomp(profile)), role("try calls", "0", "alg", "sctp", "udev", "icmp", "raw"))
		if !slices.Equal(strings.Fields(string(res.Stdout)), strings.Fields(want)) {
			t.Errorf("%v refuses %s", profile, res.Stdout)
		}
	}
	for want, profile := range map[string]seccomp.Profile{
		"bluetooth, caif":     seccomp.Default().Allow("socket:"),
		"mptcp, sctp":         seccomp.Default().Allow("socket:inet:ping"),
		"write socket:alg":    seccomp.Default().Allow("socket:alg:0"),
		"can only be allowed": seccomp.Default().Deny("@nesting"),
	} {
		if _, err := sandbox.New(sandbox.WithSeccomp(profile)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", profile, err, want)
		}
	}
}

func TestRefusalThatNoSettingCuresGetsItsCause(t *testing.T) {
	sb := newSandbox(t, withSelf())
	needInside(t, sb, "chroot", "unshare")
	wantCause(t, runScript(t, sb, "chroot / true"), "CAP_SYS_CHROOT")
	wantCause(t, runScript(t, sb, "unshare -n true"), "CAP_SYS_ADMIN")
	for name, cause := range map[string]string{"raw": "CAP_NET_RAW", "mount": "CAP_SYS_ADMIN", "module": "CAP_SYS_MODULE"} {
		wantCause(t, runCmd(t, sb, role("try calls", "1", name)), cause)
	}
	wantRefused(t, newSandbox(t, sandbox.AllowSyscalls("chroot")), "chroot / true")
	wantCause(t, runScript(t, newSandbox(t, sandbox.WithUser("root")), "unshare -r true"), "CAP_SETFCAP")

	// Where nesting is not advised, asking for it is an error with the same cause.
	causes := map[string]sandbox.Option{"Landlock": sandbox.WithLandlock(landlock.MinABI(1)), "namespaces layer": sandbox.Without(sandbox.Namespaces)}
	if os.Geteuid() == 0 {
		causes["set-id"] = sandbox.WithWorkspace(t.TempDir())
	}
	for cause, opt := range causes {
		wantCause(t, runScript(t, newSandbox(t, opt), "unshare -rm true"), cause)
		if _, err := sandbox.New(opt, sandbox.AllowSyscalls("@nesting")); !errors.Is(err, sandbox.ErrConflict) || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want a conflict about %s", err, cause)
		}
	}
}

func TestNestingKeepsWhatLandlockCanStillEnforce(t *testing.T) {
	for _, abi := range []int{99, 5} {
		capLandlock(t, abi)
		scopes := !slices.ContainsFunc(newSandbox(t).Report().Layer(sandbox.Landlock).Gaps, func(gap string) bool { return strings.Contains(gap, "not scoped") })
		sb := newSandbox(t, sandbox.AllowSyscalls("@nesting"))
		needInside(t, sb, "unshare", "mount")
		output(t, sb, "unshare -rm mount -t tmpfs none /tmp")
		if row := sb.Report().Layer(sandbox.Landlock); row.Enforced != scopes || len(row.Gaps) != 1 {
			t.Errorf("at ABI %d or below: %+v", abi, row)
		}
	}
}

func TestNestedCommandCannotRaiseItsLimits(t *testing.T) {
	testenv.Slow(t)
	sb := newSandbox(t, sandbox.AllowSyscalls("@nesting"), sandbox.WithCgroup(cgroup.Limits{PIDs: 10}))
	needInside(t, sb, "unshare", "mount")
	const raise = `unshare -rmC sh -c 'mount -t cgroup -o pids none /tmp || mount -t cgroup2 none /tmp; echo 1000 >/tmp/pids.max'; `
	wantLimits(t, runCmd(t, sb, limitsForkCmd(raise+limitsForks)), "pids")
}

func TestIDThatTheSandboxLacksIsNamed(t *testing.T) {
	cause := "only one user"
	if os.Geteuid() == 0 {
		cause = "root's privileges"
	}
	sb := newSandbox(t, withSelf())
	wantCause(t, runScript(t, sb, "touch ~/f; chown 42:42 ~/f"), cause)
	for _, name := range []string{"setuid", "setresgid", "setgroups"} {
		wantCause(t, runCmd(t, sb, role("try calls", "1", name)), cause)
	}
	for _, script := range []string{`cp -p /bin/sh ~/f`, `touch ~/f; chown "$(id -u):$(id -g)" ~/f; false`} {
		if res := runScript(t, sb, script); len(res.Denials) > 0 {
			t.Errorf("%s: %v", script, res.Denials)
		}
	}
	nested := newSandbox(t, sandbox.AllowSyscalls("unshare"))
	needInside(t, nested, "unshare")
	if res := runScript(t, nested, "touch ~/f; unshare -r chown 0:0 ~/f && exit 3"); res.ExitCode != 3 || len(res.Denials) > 0 {
		t.Errorf("an id that a nested namespace maps: exit %d, denials %v", res.ExitCode, res.Denials)
	}
}

func TestOwnerThatAnImageLacksIsNamed(t *testing.T) {
	testenv.Slow(t)
	img, _ := pulledImage(t, v1.Config{})
	sb := newSandbox(t, sandbox.WithOverlay(img))
	extract := func(id int) *sandbox.Result {
		cmd := sandbox.Command("tar", "-x", "-C", "/tmp")
		cmd.Stdin = bytes.NewReader(it.Tar(t, it.File("f", "").WithOwner(id, id)))
		return runCmd(t, sb, cmd)
	}
	if oneID := strings.HasSuffix(strings.TrimSpace(output(t, sb, "tail -n 1 /proc/self/uid_map")), " 1"); oneID {
		wantCause(t, extract(42), "/etc/subuid")
		return
	}
	if res := extract(42); res.ExitCode != 0 || len(res.Denials) > 0 {
		t.Errorf("a mapped id: %v, denials %v", res.Err(), res.Denials)
	}
	wantCause(t, extract(197609), "65535")
}

func TestReadOnlyRepositoryIsNamed(t *testing.T) {
	testenv.Program(t, "git")
	dir := makeTree(t, map[string]string{"a b/sub/f": "", "a b/log": "x: .git/hooks/x: Read-only file system\n"}) + "/a b"
	onHost(t, dir, "git init -q")
	for _, opt := range [][]rootfs.WorkspaceOption{nil, {rootfs.At("/app")}} {
		s := openSession(t, newSandbox(t, sandbox.WithWorkspace(dir, opt...)))
		for script, want := range map[string]string{
			"git config a.b c 2>/dev/null; true":     "--writable-git",
			"echo >.git/hooks/pre-commit; true":      "--writable-git",
			`cd sub; mkdir "$OLDPWD/.git/new"`:       "--writable-git",
			"cd sub; touch ../.git/info/exclude":     "--writable-git",
			"mv .git old":                            "--writable-git",
			"git add sub":                            "--commits",
			"touch .git/FETCH_HEAD":                  "--commits",
			"git config a.b c; git add sub":          "--writable-git --writable-git",
			"cat log":                                "",
			"git status; cat .git/none":              "",
			"touch /usr/my.git /usr/.git/x /.gitnot": "",
		} {
			if res := runScript(t, s, script); advised(res) != want || want == "" && len(res.Denials) > 0 {
				t.Errorf("%s: got %v with flags %q, want %q\n%s", script, res.Denials, advised(res), want, res.Stderr)
			}
		}
	}
}

func TestMaskedFileIsNamed(t *testing.T) {
	dir := makeTree(t, map[string]string{".env": "A=1", ".env.local": "B=2", "key": "k", "f": ""})
	for _, opt := range [][]rootfs.WorkspaceOption{nil, {rootfs.CopyOnWrite(), rootfs.At("/app")}} {
		sb := newSandbox(t, sandbox.WithWorkspace(dir, opt...), sandbox.WithHidden(dir+"/key"))
		for _, r := range []sandbox.Runner{sb, openSession(t, sb)} {
			res := runScript(t, r, "cat .en?.l*")
			if wantCause(t, res, "WithUnmasked"); len(res.Denials) == 1 && !strings.HasSuffix(res.Denials[0].Name, "/.env.local") {
				t.Errorf("the denial names %s", res.Denials[0].Name)
			}
			wantCause(t, runScript(t, r, "grep k key"), "WithHidden")
			if res := runScript(t, r, "ls -la; test -f .env; cat f key"); len(res.Denials) > 0 {
				t.Errorf("a command that reads no default mask: %v", res.Denials)
			}
		}
	}
	for _, opt := range [][]rootfs.WorkspaceOption{nil, {rootfs.At("/app")}} {
		wantCause(t, runScript(t, newSandbox(t, sandbox.WithWorkspace(dir, opt...), sandbox.WithExplain()), "cat .env"), "WithUnmasked")
	}
	res := runScript(t, newSandbox(t, sandbox.WithWorkspace(dir), sandbox.WithUnmasked(dir+"/.env")), "cat .env")
	if string(res.Stdout) != "A=1" || len(res.Denials) > 0 {
		t.Errorf("unmasked: got %q, denials %v", res.Stdout, res.Denials)
	}
}

// Each script runs beside a command that started earlier, and then in the background of one that
// has ended.
func TestDenialIsChargedToItsCommand(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "git")
	dir := makeTree(t, map[string]string{".env": "A=1"})
	onHost(t, dir, "git init -q")
	for _, c := range []struct {
		name, script string
		opts         options
	}{
		{"personality", oddPersonality, nil},
		{"chown", "touch ~/f; chown 42 ~/f", nil},
		{".git", "git config a.b c", nil},
		{".env", "cat .env", nil},
		{"data", "cat " + makeTree(t, map[string]string{"data/f": ""}) + "/data/f", options{sandbox.WithExplain()}},
		{"disk", "head -c 3M /dev/zero >/tmp/f", options{sandbox.WithDiskLimit(2 << 20)}},
		{"memory", limitsHog, options{sandbox.WithCgroup(cgroup.Limits{Memory: 48 << 20})}},
		{"pids", "sh -c 'for i in $(seq 30); do sleep 0.1 & done'", options{sandbox.WithCgroup(cgroup.Limits{PIDs: 20})}},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := openSession(t, newSandbox(t, append(c.opts, sandbox.WithWorkspace(dir))...))
			output(t, s, "mkfifo ~/go ~/done")
			bystander, _ := startReady(t.Context(), t, s, sandbox.Shell("echo ready; read x <~/go; false"))
			if res := runScript(t, s, c.script); len(res.Denials) != 1 || !strings.Contains(res.Denials[0].Name, c.name) {
				t.Errorf("the command itself: %v\n%s", res.Denials, res.Stderr)
			}
			if counters, _ := filepath.Glob("/sys/fs/cgroup/*/pids.events.local"); c.name == "pids" && counters != nil {
				return // this kernel counts a refused fork where the limit is, and not where the process is
			}
			output(t, s, "echo >~/go")
			if res, err := bystander.Wait(); err != nil || len(res.Denials) > 0 {
				t.Errorf("the command beside it: %+v, %v", res, err)
			}
			if c.name == "memory" {
				return // its whole background would be killed, and never be done
			}
			output(t, s, `(read x <~/go; (eval "$1"); echo >~/done) >/dev/null 2>&1 &`, c.script)
			if res := runScript(t, s, "echo >~/go; read x <~/done; false"); len(res.Denials) > 0 {
				t.Errorf("a command that ran beside another's background: %v", res.Denials)
			}
		})
	}

	t.Run("fallocate", func(t *testing.T) {
		s := openSession(t, newSandbox(t, sandbox.WithWorkspace(dir, rootfs.CopyOnWrite()), sandbox.WithDiskLimit(2<<20)))
		needInside(t, s, "fallocate")
		output(t, s, "mkfifo /dev/shm/go")
		bystander, _ := startReady(t.Context(), t, s, sandbox.Shell("echo ready; read x </dev/shm/go"))
		wantLimits(t, runScript(t, s, "fallocate -l 8M big; echo >/dev/shm/go"), "disk")
		if res, err := bystander.Wait(); err != nil || len(res.Denials) > 0 {
			t.Errorf("the command beside it: %+v, %v", res, err)
		}
	})
}

func TestWrappedCommandsDenialNamesItsProgram(t *testing.T) {
	log, err := os.Create(t.TempDir() + "/log")
	it.Must(t, err)
	defer log.Close()
	sb := newSandbox(t, sandbox.WithWorkspace(makeTree(t, map[string]string{".env": "A=1"})), sandbox.WithLogger(slog.New(slog.NewTextHandler(log, nil))))
	bystander, reader := exec.Command("sh", "-c", "read x; true"), exec.Command("cat", ".env")
	input, err := bystander.StdinPipe()
	it.Must(t, errors.Join(err, sb.Wrap(bystander), sb.Wrap(reader)))
	it.Must(t, errors.Join(bystander.Start(), reader.Run(), input.Close(), bystander.Wait()))
	if text := hostFile(log.Name()); strings.Count(text, "denial=") != 1 || !strings.Contains(text, "program=cat") {
		t.Errorf("the log has %s", text)
	}
}
