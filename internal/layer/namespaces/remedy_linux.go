package namespaces

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/sys/apparmor"
	"github.com/sandbox/sandbox/internal/sys/host"
)

// progress is how far a set-up came before the host refused it.
type progress int

const (
	atStart progress = iota // making the namespaces, and mapping their ids
	atSetUp                 // any step but the two below
	atProc                  // mounting /proc, which follows other mounts
	atPivot
)

// refusal is how a set-up failed.
type refusal struct {
	at    progress
	errno unix.Errno
}

// obstacles are the restrictions that stand between a process and its namespaces. A
// set-up stops at the first, but the user needs to hear of all.
type obstacles struct {
	filter, profile, selinux, restriction, maskedProc bool
}

// findObstacles takes each restriction that the host has, unless the set-up has come past it.
func findObstacles(f host.Facts, r refusal) obstacles {
	mounted := r.at >= atProc
	// A filter answers with one of these, and AppArmor and SELinux refuse a mount with EACCES.
	byFilter := (r.errno == unix.EPERM || r.errno == unix.ENOSYS) && r.at != atProc
	// With CAP_SYS_ADMIN, an engine's default filter refuses only pivot_root, which comes last.
	filterAhead := f.InContainer() && f.SysAdmin
	return obstacles{
		filter:  f.Filtered && (byFilter || filterAhead),
		profile: f.AppArmor != "" && (!mounted || r.errno == unix.EACCES),
		selinux: f.SELinux && (!mounted || r.errno == unix.EACCES),
		// It also meets a process that gives up its profile.
		restriction: f.AppArmorRestricts && (!mounted || f.AppArmor != "" && r.errno == unix.EACCES),
		maskedProc:  f.MaskedProc && r.at != atPivot,
	}
}

// diagnosis collects the causes of a refusal, and the instructions that together remove them.
type diagnosis struct{ causes, steps []string }

func (d *diagnosis) add(cause, step string) {
	d.causes, d.steps = append(d.causes, cause), append(d.steps, step)
}

// diagnose says why a host refused a set-up, if its facts explain that, and what to do.
func diagnose(f host.Facts, r refusal) (why, remedy string) {
	switch {
	case f.Kernel == host.GVisor || f.Kernel == host.WSL1:
		return f.KernelName() + " does not have all that they need", f.NewerKernel()
	case f.OlderThan(5, 12):
		return f.KernelName() + " is too old", f.NewerKernel()
	case !f.NoUserNamespaces && (r.errno == unix.ENOSPC || r.errno == unix.EUSERS):
		return "this user has reached a limit on namespaces", "close some sandboxes or raise the user.max_*_namespaces sysctls" + f.Outside()
	}
	var d diagnosis
	if f.NoUserNamespaces {
		d.add("user namespaces are switched off", "run `sysctl -w user.max_user_namespaces=65536`"+f.Outside())
	}
	if f.NoUnprivileged {
		d.add("user namespaces are switched off for ordinary users", "run `sysctl -w kernel.unprivileged_userns_clone=1`"+f.Outside())
	}
	if f.Chroot && r.at == atStart || r.at == atPivot && r.errno == unix.EINVAL {
		d.add("the root is an initramfs or a chroot", "run from a real root file system")
	}
	if o := findObstacles(f, r); f.InContainer() {
		d.inContainer(f, o)
	} else {
		d.onMachine(f, o)
	}
	switch {
	case len(d.steps) > 0:
		return host.List(d.causes), strings.Join(d.steps, ", then ")
	case r == refusal{atStart, unix.EINVAL}:
		return "the kernel was built without one of them", "use a kernel with CONFIG_USER_NS, CONFIG_PID_NS and CONFIG_NET_NS" + f.Outside()
	}
	return "", "look in the kernel's log" + f.Outside() + " for a security module that refuses this"
}

func (d *diagnosis) inContainer(f host.Facts, o obstacles) {
	var has []string
	for _, x := range []struct {
		present bool
		text    string
	}{
		{o.filter, "a seccomp filter that refuses them"},
		{o.profile, "an AppArmor profile (" + f.AppArmor + ") that refuses mounts"},
		{o.selinux, "an SELinux label that refuses mounts"},
		{o.maskedProc, "a masked /proc, which rules out a new one"},
	} {
		if x.present {
			has = append(has, x.text)
		}
	}
	if len(has) > 0 {
		d.causes = append(d.causes, f.Place()+" has "+host.List(has))
	}
	if o.restriction {
		d.add("AppArmor"+f.Outside()+" restricts user namespaces", "run `"+apparmor.Unattached().Install()+"`"+f.Outside())
	}
	switch {
	case o == obstacles{}:
	case f.Container == host.Kubernetes:
		d.steps = append(d.steps, podSettings(f, o))
	case f.Container == host.OtherContainer:
		d.steps = append(d.steps, "start the container with what its engine has for Docker's `"+runFlags(f, o)+"`")
	default:
		d.steps = append(d.steps, "add `"+runFlags(f, o)+"` to the container's flags")
	}
}

// runFlags returns the flags of `docker run` or `podman run` that remove the obstacles.
func runFlags(f host.Facts, o obstacles) string {
	var flags []string
	add := func(needed bool, option string) {
		if needed {
			flags = append(flags, "--security-opt "+option)
		}
	}
	add(o.filter, "seccomp=unconfined")
	add(o.restriction, "apparmor="+apparmor.Unattached().Name)
	add(o.profile && !o.restriction, "apparmor=unconfined")
	add(o.selinux, "label=disable")
	add(o.maskedProc && f.Container == host.Podman, "unmask=ALL")
	add(o.maskedProc && f.Container != host.Podman, "systempaths=unconfined")
	return strings.Join(flags, " ")
}

// podSettings says which of a pod's settings remove the obstacles.
func podSettings(f host.Facts, o obstacles) string {
	var fields []string
	add := func(needed bool, field string) {
		if needed {
			fields = append(fields, field)
		}
	}
	add(o.maskedProc, "procMount: Unmasked")
	add(o.filter, "seccompProfile: {type: Unconfined}")
	add(o.restriction, "appArmorProfile: {type: Localhost, localhostProfile: "+apparmor.Unattached().Name+"}")
	add(o.profile && !o.restriction, "appArmorProfile: {type: Unconfined}")
	add(o.selinux, "seLinuxOptions: {type: spc_t}")
	step := "set `securityContext: {" + strings.Join(fields, ", ") + "}` on the container"
	if o.maskedProc && !f.UserNamespace {
		step += " and `hostUsers: false` on the pod" // Kubernetes admits Unmasked only with this
	}
	return step
}

func (d *diagnosis) onMachine(f host.Facts, o obstacles) {
	switch {
	case o.restriction:
		d.add("AppArmor restricts user namespaces", allowProgram(f.Program))
	case o.profile:
		d.add("this program's AppArmor profile ("+f.AppArmor+") refuses them",
			"add `userns, capability, mount, umount, pivot_root,` to that profile")
	}
	switch {
	case o.filter && f.Service:
		d.add("this service's seccomp filter refuses them", "remove RestrictNamespaces=, ProtectHostname= and SystemCallFilter= from its unit")
	// WSL 2 gives every process a filter, which only watches sockets.
	case o.filter && (f.Kernel != host.WSL2 || len(d.causes) == 0):
		d.add("an outer seccomp filter refuses them", "start this program outside the sandbox or container that has that filter")
	}
	switch {
	case o.maskedProc && f.Service:
		d.add("this service has a masked /proc, which rules out a new one",
			"remove ProtectKernelTunables=, ProtectKernelLogs= and ProtectHostname= from its unit")
	case o.maskedProc:
		d.add("mounts cover parts of /proc, which rules out a new one", "unmount what `findmnt -R /proc` lists beneath /proc")
	}
}

// allowProgram says how to exempt a program from AppArmor's restriction.
func allowProgram(program string) string {
	// `go run` and `go test` build to a new path each time, which no profile could name.
	built := slices.ContainsFunc(strings.Split(program, "/"), func(dir string) bool { return strings.HasPrefix(dir, "go-build") })
	if built || program == "" {
		p := apparmor.Unattached()
		return fmt.Sprintf("run `%s` once, and put `aa-exec -p %s --` in front of the go command", p.Install(), p.Name)
	}
	return fmt.Sprintf("give this program a profile with `%s`", apparmor.For(program).Install())
}
