package host

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/kernel"
)

// Observe returns the facts about this process's host. It reads a dozen files, so
// it is for explaining a failure.
func Observe() Facts {
	p := process{root: os.DirFS("/"), getenv: os.Getenv, kernel: kernel.Running(), uid: os.Geteuid()}
	// Landlock may keep a process from its own /proc/self/status, but not from these calls.
	mode, err := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	p.filtered = mode > 0 || err != nil && !errors.Is(err, unix.EINVAL) // EINVAL says that the kernel has no seccomp
	var caps [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0])
	p.sysAdmin = caps[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0

	f := p.facts()
	f.Program, _ = os.Executable()
	return f
}

// process is all that facts looks at, so that a test can describe any host.
type process struct {
	root               fs.FS
	getenv             func(string) string
	kernel             kernel.Name
	uid                int
	filtered, sysAdmin bool
}

func (p process) read(name string) string {
	data, _ := fs.ReadFile(p.root, name)
	return strings.Trim(string(data), " \n\x00")
}

func (p process) has(name string) bool {
	_, err := fs.Lstat(p.root, name)
	return err == nil
}

func (p process) facts() Facts {
	mounts := parseMounts(p.read("proc/self/mountinfo"))
	idMap := strings.Fields(p.read("proc/self/uid_map"))
	f := Facts{
		Kernel: p.kernelKind(), Release: p.kernel.Release,
		Systemd: p.has("run/systemd/system"),
		Chroot:  len(mounts) > 0 && mounts.at("/") == nil,
		UID:     p.uid, SysAdmin: p.sysAdmin, Filtered: p.filtered,
		UserNamespace:    len(idMap) > 0 && !slices.Equal(idMap, []string{"0", "0", "4294967295"}),
		MaskedProc:       mounts.maskProc(),
		NoUserNamespaces: p.read("proc/sys/user/max_user_namespaces") == "0",
	}
	f.ReadOnlyCgroups = slices.ContainsFunc(mounts, func(m mount) bool {
		return strings.HasPrefix(m.kind, "cgroup") && mounts.at(m.point).readOnly
	})
	f.Container = p.container(f, mounts)
	f.Service = f.Systemd && slices.ContainsFunc(strings.Fields(p.read("proc/self/cgroup")), func(line string) bool {
		return strings.HasSuffix(line, ".service")
	})
	// These two sysctls spare only those who have CAP_SYS_ADMIN over the whole machine.
	privileged := f.SysAdmin && !f.UserNamespace
	f.NoUnprivileged = !privileged && p.read("proc/sys/kernel/unprivileged_userns_clone") == "0"
	p.readLabel(&f, privileged)
	return f
}

func (p process) kernelKind() Kernel {
	switch {
	// gVisor gives the same made-up date for every build.
	case p.has("proc/sentry-meminfo") || strings.HasSuffix(p.kernel.Build, "Sun Jan 10 15:06:54 PST 2016"):
		return GVisor
	case strings.HasSuffix(p.kernel.Release, "-Microsoft"):
		return WSL1
	case strings.Contains(p.kernel.Release, "-microsoft-"):
		return WSL2
	}
	return Linux
}

// firstPIDNamespace is how the machine's own PID namespace reads in /proc. Its number is fixed.
const firstPIDNamespace = "pid:[4026531836]"

func (p process) container(f Facts, mounts mountTable) Container {
	root := mounts.at("/")
	layered := root != nil && strings.Contains(root.kind, "overlay")
	pids, _ := fs.ReadLink(p.root, "proc/self/ns/pid")
	// Every distribution under WSL 2 has a PID namespace of its own.
	ownPIDs := pids != firstPIDNamespace && f.Kernel != WSL2
	switch {
	case !layered && !ownPIDs:
		return NoContainer // a machine whose disk was made from an image keeps /.dockerenv
	case p.getenv("KUBERNETES_SERVICE_HOST") != "" || mounts.at("/dev/termination-log") != nil || p.has("run/secrets/kubernetes.io"):
		return Kubernetes
	case p.has("run/.containerenv"):
		return Podman
	case p.has(".dockerenv"):
		return Docker
	case p.has("run/systemd/container") || layered && (ownPIDs || f.MaskedProc):
		return OtherContainer
	}
	return NoContainer
}

// readLabel records what AppArmor or SELinux does to the process.
func (p process) readLabel(f *Facts, privileged bool) {
	label := p.read("proc/self/attr/apparmor/current")
	if label == "" {
		label = p.read("proc/self/attr/current")
	}
	f.SELinux = strings.Contains(label, ":container_t:")

	const sysctl = "proc/sys/kernel/apparmor_restrict_unprivileged_userns"
	value, err := fs.ReadFile(p.root, sysctl)
	// Some kernels let only root read it. Ubuntu's default is on.
	on := errors.Is(err, fs.ErrPermission) || strings.TrimSpace(string(value)) == "1"
	// A profile in this mode exists only to lift the restriction.
	f.AppArmorRestricts = on && !privileged && !strings.HasSuffix(label, " (unconfined)")

	stack, enforced := strings.CutSuffix(label, " (enforce)")
	if !enforced {
		return
	}
	for profile := range strings.SplitSeq(stack, "//&") {
		switch profile {
		case "unprivileged_userns": // where the restriction puts a process
			f.AppArmorRestricts = true
		case "unconfined":
		default:
			f.AppArmor = profile
		}
	}
}

type mount struct {
	point, kind string
	readOnly    bool
}

type mountTable []mount

// parseMounts reads the format of proc_pid_mountinfo(5). It leaves paths escaped,
// since none of those that are looked for has a character that needs it.
func parseMounts(mountinfo string) (table mountTable) {
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		if f, g := strings.Fields(before), strings.Fields(after); len(f) >= 6 && len(g) > 0 {
			table = append(table, mount{point: f[4], kind: g[0], readOnly: strings.HasPrefix(f[5], "ro")})
		}
	}
	return table
}

// at returns the topmost mount at a path, or nil.
func (t mountTable) at(point string) *mount {
	for i, m := range slices.Backward(t) {
		if m.point == point {
			return &t[i]
		}
	}
	return nil
}

// maskProc reports whether a mount hides something in /proc. The kernel then refuses
// a new /proc in a user namespace, because that would uncover it.
func (t mountTable) maskProc() bool {
	alwaysEmpty := []string{"/proc/sys/fs/binfmt_misc", "/proc/fs/nfsd"}
	return slices.ContainsFunc(t, func(m mount) bool {
		return strings.HasPrefix(m.point, "/proc/") && !slices.Contains(alwaysEmpty, m.point)
	})
}
