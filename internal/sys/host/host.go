// Package host recognises where this process runs, such as in Docker, in a pod or
// under gVisor, and records what restricts it there.
//
// The facts serve only to word a cause and its remedy. Whether something works is
// always found out by trying it, so a wrong guess here never weakens a sandbox.
package host

import (
	"fmt"
	"slices"
	"strings"
)

// Container is a kind of container.
type Container int

// The kinds of container.
const (
	NoContainer Container = iota
	Docker
	Podman
	Kubernetes
	// OtherContainer is one whose engine has left no mark, such as a step of an image's build.
	OtherContainer
)

// Kernel is what answers this process's system calls.
type Kernel int

// The kinds of kernel.
const (
	Linux Kernel = iota
	GVisor
	WSL1 // Windows, translating Linux's calls
	WSL2 // Microsoft's build of Linux
	NotLinux
)

// Facts is what a process can observe of its host. The zero value is an ordinary
// user on a Linux machine without restrictions.
type Facts struct {
	Kernel    Kernel
	Release   string // the kernel's, or the system's name if it is NotLinux
	Container Container

	Systemd bool // systemd manages this machine, or runs inside this container
	Service bool // this process belongs to a service of systemd
	Chroot  bool // the root directory is not a mount point

	UID           int
	UserNamespace bool // this process is in a user namespace already
	SysAdmin      bool // it has CAP_SYS_ADMIN

	Filtered        bool // it runs under a seccomp filter
	MaskedProc      bool // mounts cover parts of /proc
	ReadOnlyCgroups bool
	AppArmor        string // the profile that is enforced on it, if any
	SELinux         bool   // it has SELinux's type for containers

	// These are the sysctls that restrict user namespaces, where they apply to this process.
	NoUserNamespaces  bool // user.max_user_namespaces
	NoUnprivileged    bool // Debian's kernel.unprivileged_userns_clone
	AppArmorRestricts bool // Ubuntu's kernel.apparmor_restrict_unprivileged_userns

	Program string // the path of the running binary
}

// InContainer reports whether the process runs in any kind of container.
func (f Facts) InContainer() bool { return f.Container != NoContainer }

// Place names the container as the subject of a sentence, or else the host.
func (f Facts) Place() string {
	switch f.Container {
	case Docker:
		return "this Docker container"
	case Podman:
		return "this Podman container"
	case Kubernetes:
		return "this Kubernetes pod"
	case OtherContainer:
		return "this container"
	}
	return "this host"
}

// KernelName names the kernel. gVisor and WSL 1 give a release of Linux, which would mislead.
func (f Facts) KernelName() string {
	switch f.Kernel {
	case GVisor:
		return "gVisor"
	case WSL1:
		return "WSL 1"
	case WSL2:
		return "WSL 2 with Linux " + f.Release
	case NotLinux:
		return f.Release
	}
	return "Linux " + f.Release
}

// OlderThan reports whether the kernel's release is known to precede major.minor.
func (f Facts) OlderThan(major, minor int) bool {
	var got [2]int
	_, err := fmt.Sscanf(f.Release, "%d.%d", &got[0], &got[1])
	return err == nil && slices.Compare(got[:], []int{major, minor}) < 0
}

// String describes the host in a few words, such as "Docker container on Linux 6.12.0".
func (f Facts) String() string {
	if !f.InContainer() {
		return f.KernelName()
	}
	return strings.TrimPrefix(f.Place(), "this ") + " on " + f.KernelName()
}

// Outside returns the words that send an instruction about the kernel out of the
// container, with a space in front. They are empty if there is no container.
func (f Facts) Outside() string {
	switch f.Container {
	case NoContainer:
		return ""
	case Kubernetes:
		return " on the node"
	}
	return " on the container's host"
}

// NewerKernel is the instruction for getting a kernel with all that the default layers need.
func (f Facts) NewerKernel() string {
	switch {
	case f.Kernel == GVisor && f.Container == Kubernetes:
		return "run the pod without gVisor's `runtimeClassName`"
	case f.Kernel == GVisor && f.Container == Docker:
		return "start the container with `--runtime=runc`"
	case f.Kernel == GVisor:
		return "run outside gVisor"
	case f.Kernel == WSL1:
		return "run `wsl --set-version DISTRIBUTION 2` in Windows"
	case f.Kernel == WSL2:
		return "run `wsl --update` in Windows"
	}
	return "use Linux 5.13 or later" + f.Outside()
}

// List joins phrases as a sentence does: "a", "a, and b" or "a, b, and c".
func List(phrases []string) string {
	last := len(phrases) - 1
	if last < 1 {
		return strings.Join(phrases, "")
	}
	return strings.Join(phrases[:last], ", ") + ", and " + phrases[last]
}
