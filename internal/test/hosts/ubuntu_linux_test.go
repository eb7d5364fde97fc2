package hosts

import (
	"slices"
	"strings"
	"testing"
)

// Ubuntu's kernel moves a process into the profile unprivileged_userns when it makes a
// user namespace. Debian's kernel does not, so these tests start the process there.
// That gives the symptom. It cannot show that a profile with `userns,` prevents the move.

var imitateUbuntu = once(func(t *testing.T) {
	install(t, "")
	run(t, "chmod", "1777", "/srv")
	// Debian ships the profile in complain mode.
	run(t, "sed", "-i", "s/flags=(complain)//", "/etc/apparmor.d/unprivileged_userns")
	run(t, "apparmor_parser", "--replace", "/etc/apparmor.d/unprivileged_userns")
	// The recipes that need sudo run as root here.
	write(t, "/usr/local/bin/sudo", "#!/bin/sh\nexec \"$@\"\n")
})

// ubuntu returns a host that runs scripts as an ordinary user, behind a prefix.
func ubuntu(t *testing.T, prefix ...string) host {
	needHost(t, "ubuntu")
	imitateUbuntu(t)
	user := strings.Fields("setpriv --reuid=nobody --regid=nogroup --clear-groups env HOME=/home/nobody USER=nobody")
	return func(t *testing.T, script string) string {
		t.Helper()
		return run(t, slices.Concat(user, prefix, []string{"sh", "-c", prelude + script})...)
	}
}

var restricted = []string{"aa-exec", "--profile=unprivileged_userns", "--"}

func TestUbuntuFallback(t *testing.T) {
	h := ubuntu(t, restricted...)
	wantFallback(t, h)
	wantReview(t, h, fallback)
}

// Each way to install a profile must give one that loads, that the kernel attaches to
// the program, and under which sandboxes work.
func TestUbuntuProfile(t *testing.T) {
	message := wantRefusal(t, ubuntu(t, restricted...), "AppArmor restricts user namespaces", "apparmor_parser")
	for name, install := range map[string]string{
		"advised":    find(t, message, "`([^`]*apparmor_parser[^`]*)`"),
		"documented": recipe(t, profileRecipe),
	} {
		t.Run(name, func(t *testing.T) {
			run(t, "sh", "-ec", install)
			defer run(t, "sh", "-ec", "apparmor_parser --remove /etc/apparmor.d/sandbox*; rm /etc/apparmor.d/sandbox*")
			label := ubuntu(t)(t, "sandbox run -- cat /proc/self/attr/current")
			says(t, label, "sandbox-sandbox-", "(unconfined)")
		})
	}
}

func TestUbuntuDocker(t *testing.T) {
	needHost(t, "ubuntu")
	imitateUbuntu(t)
	startDocker(t)
	eachUser(t, func(t *testing.T, uid int) {
		id := strings.TrimSpace(run(t, slices.Concat([]string{"docker", "run", "--detach", "--network=none"}, containerFlags(t, uid), []string{imageName})...))
		// Ubuntu's sysctl is all that a default container sees of the restriction.
		pid := strings.TrimSpace(run(t, "docker", "inspect", "--format={{.State.Pid}}", id))
		run(t, "nsenter", "--target", pid, "--mount", "--pid", "sh", "-ec", `mkdir /run/kernel; cd /proc/sys/kernel
			cp cap_last_cap overflow?id pid_max /run/kernel
			echo 1 >/run/kernel/apparmor_restrict_unprivileged_userns
			mount --bind /run/kernel /proc/sys/kernel`)
		h := func(t *testing.T, script string) string {
			return run(t, "docker", "exec", id, "sh", "-c", prelude+script)
		}
		message := wantRefusal(t, h, "seccomp=unconfined", "systempaths=unconfined", ubuntuDockerRecipe, "apparmor_parser")

		documented := recipe(t, ubuntuDockerRecipe)
		if advised, flags := advisedFlags(t, message), dockerFlags(t, ubuntuDockerRecipe); !slices.Equal(advised, flags) {
			t.Errorf("the advice is %q, but the docs have %q", advised, flags)
		}
		install, _, _ := strings.Cut(documented, "docker run")
		if uid != 0 {
			install = find(t, message, "`([^`]*apparmor_parser[^`]*)`")
		}
		run(t, "sh", "-ec", install)
		defer run(t, "sh", "-ec", "apparmor_parser --remove /etc/apparmor.d/sandbox*; rm /etc/apparmor.d/sandbox*")
		wantNamespaces(t, container(t, uid, advisedFlags(t, message)...))
	})
}
