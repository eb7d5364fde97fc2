package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbox/sandbox"
	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/layer/rootfs/mounts"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs"
)

const dockerCaps = "-all,+chown,+dac_override,+fowner,+fsetid,+kill,+setgid,+setuid,+setpcap," +
	"+net_bind_service,+net_raw,+sys_chroot,+mknod,+audit_write,+setfcap"

// inImage is a directory on overlayfs, as a container's own files are.
const inImage = "/run/image"

// containerScript gives /usr/src what Docker's /etc has: a mount beneath it, and files that only
// the container's root may read. /var/tmp is a volume.
func containerScript(root int) string {
	return fmt.Sprintf(`
		layer %s; mount --bind $DISK /var/tmp
		mount -t tmpfs -o mode=755 tmpfs /usr/src; cd /usr/src
		mkdir -p 'a,b:c/deep' closed
		for f in public private group 'a,b:c/deep/public' 'a,b:c/deep/private' closed/file bound; do echo text >"$f"; done
		chmod 600 private */deep/private; chmod 060 group; chmod 700 closed
		ln -s private link; chown -hR %[2]d:%[2]d .; mount --bind public bound
	`, inImage, root)
}

var containers = map[string]ownHost{
	"Docker": {script: containerScript(0), caps: dockerCaps},
	// The newest kernels can idmap overlayfs, but none can ramfs.
	"privileged": {script: containerScript(0) + "mount -t ramfs ramfs " + inImage},
	"pod":        {script: containerScript(podBase), caps: dockerCaps, pod: true},
}

func eachContainer(t *testing.T, body func(t *testing.T)) {
	for name, host := range containers {
		t.Run(name, func(t *testing.T) { onOwnHost(t, host, body) })
	}
}

// imageWorkspace returns a directory on overlayfs, beneath one that only root may enter.
func imageWorkspace(t *testing.T, owner string) string {
	t.Helper()
	return onHost(t, inImage, `d=$(mktemp -d -p "$PWD")/work; mkdir -m 700 $d $d/sub; echo old >$d/sub/f; chown -R $1 $d; echo $d`, owner)
}

func wantOwner(t *testing.T, dir, owner string) {
	t.Helper()
	if got := onHost(t, dir, `find . -printf '%U:%G\n' | sort -u`); got != owner {
		t.Errorf("the files belong to %q, want %s", got, owner)
	}
}

func hasGap(sb *sandbox.Sandbox, layer sandbox.Layer, words string) bool {
	return slices.ContainsFunc(sb.Report().Layer(layer).Gaps, func(gap string) bool { return strings.Contains(gap, words) })
}

func applyChanges(t *testing.T, s *sandbox.Session) {
	t.Helper()
	changes, err := s.Changes(t.Context())
	it.Must(t, err)
	defer changes.Close()
	it.Must(t, changes.Apply(t.Context()))
}

func TestContainerRootWritesAsTheWorkspacesOwner(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	eachContainer(t, func(t *testing.T) {
		for _, owner := range []string{"0:0", "1234:0", "1234:1234"} {
			dir := imageWorkspace(t, owner)
			sb := newSandbox(t, sandbox.WithWorkspace(dir))
			wantOutput(t, sb, "old\nmore", `echo more >>sub/f && mkdir d && touch d/new && cat sub/f`)
			wantRefused(t, sb, `chmod u+s d/new`)
			wantRefused(t, sb, `cat /usr/src/private || cat /usr/src/group`)
			wantOwner(t, dir, owner)
			if !hasGap(sb, sandbox.Namespaces, "without idmapped mounts") {
				t.Errorf("the report is silent:\n%s", sb.Report())
			}
		}
	})
}

func TestContainerRootKeepsItsPrivateFiles(t *testing.T) {
	testenv.Slow(t)
	eachContainer(t, func(t *testing.T) {
		dir := imageWorkspace(t, "0:0")
		s := openSession(t, newSandbox(t, sandbox.WithWorkspace(dir)))
		onHost(t, "/usr/src/a,b:c", `umask 077; echo text >later`)
		// The uid alone opens these.
		open := newSandbox(t, sandbox.Without(sandbox.Namespaces, sandbox.Landlock))
		for _, name := range []string{"private", "link", "closed/file", "a,b:c/deep/private", "a,b:c/later"} {
			wantOutput(t, open, "text", `cat "/usr/src/$1"`, name)
			wantRefused(t, s, `cat "/usr/src/$1" || chmod 644 "/usr/src/$1"`, name)
		}
		wantRefused(t, s, `ls /usr/src/closed || cat /etc/shadow`)
		wantOutput(t, s, "text\ntext\ntext", `cd /usr/src; cat public bound */deep/public`)
		if _, err := s.ReadFile(t.Context(), "/usr/src/a,b:c/deep/private"); !errors.Is(err, os.ErrPermission) {
			t.Errorf("ReadFile: %v", err)
		}
		// These ask the kernel for permission, and change nothing.
		wantOutput(t, s, "", `find /proc -path '/proc/[0-9]*' -prune -o ! -type l -writable -print 2>/dev/null; find /sys ! -type l -writable 2>/dev/null; :`)
		wantOutput(t, s, "", `find /proc /sys \( -path '/proc/[0-9]*' -o -path /proc/sys/net -o -path /sys/fs/cgroup \) -prune -o ! -perm -o=r -readable -print 2>/dev/null; :`)
		wantRefused(t, s, `chmod 666 /proc/self/fd/0 || chmod 666 /dev/null`) // the mode that it has
		// The first process has the same uid.
		noLandlock := newSandbox(t, sandbox.WithWorkspace(dir), sandbox.Without(sandbox.Landlock))
		wantRefused(t, noLandlock, `ls /proc/1/root/ || readlink /proc/1/fd/0 || true </proc/1/mem`)
	})
}

func TestContainerRootHasCopyOnWriteAndSessions(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	eachContainer(t, func(t *testing.T) {
		for _, owner := range []string{"0:0", "1234:1234"} {
			for _, how := range []rootfs.WorkspaceOption{rootfs.CopyOnWrite(), rootfs.Copy()} {
				dir, kept := imageWorkspace(t, owner), t.TempDir()+"/session"
				sb := newSandbox(t, sandbox.WithWorkspace(dir, how))
				s, err := sb.OpenAt(t.Context(), kept)
				it.Must(t, err)
				output(t, s, `echo more >>sub/f && mv sub moved && echo home >~/f`)
				cp, err := s.Checkpoint(t.Context())
				it.Must(t, err)
				output(t, s, `rm -r moved ~/f`)
				it.Must(t, errors.Join(s.Restore(t.Context(), cp), cp.Close(), s.Close()))

				s, err = sb.OpenAt(t.Context(), kept)
				it.Must(t, err)
				onHost(t, dir, `echo host >added; chown $1 added`, owner)
				it.Must(t, s.Sync(t.Context()))
				wantOutput(t, s, "home\nhost", `cat ~/f added && echo more >>added`)
				applyChanges(t, s)
				it.Must(t, s.Close())
				if got := hostFile(dir + "/moved/f"); got != "old\nmore\n" {
					t.Errorf("after Apply: %q", got)
				}
				wantOwner(t, dir, owner)
			}
		}
	})
}

func TestContainerRootRunsImages(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	testenv.Program(t, "busybox")
	for _, name := range []string{"Docker", "privileged"} {
		t.Run(name, func(t *testing.T) {
			onOwnHost(t, containers[name], func(t *testing.T) {
				img, _ := pulledImage(t, v1.Config{})
				for owner, readOnlyProc := range map[string]string{"0:0": "1", "1234:1234": "0"} {
					const script = `touch new; echo more >>sub/f; stat -c %u /bin/busybox; grep -c '^proc /proc proc ro' /proc/mounts || :`
					dir := imageWorkspace(t, owner)
					openOverlaid(t, sandbox.WithOverlay(img), sandbox.WithWorkspace(dir), sandbox.WithUser("7:7")).prints(script, "0 "+readOnlyProc)
					wantOwner(t, dir, owner)

					// The image's root may change owners, so its writes reach the host only through Apply.
					_, err := sandbox.New(sandbox.WithOverlay(img), sandbox.WithWorkspace(dir))
					_ = wantUnsupported(t, err, sandbox.Namespaces, "other owners")
					withUser := options{sandbox.WithOverlay(img), sandbox.WithWorkspace(dir), sandbox.WithUser("7:7")}
					_, err = sandbox.New(append(withUser, sandbox.WithDockerCompat())...)
					_ = wantUnsupported(t, err, sandbox.Namespaces, "other owners")
					if _, err := newSandbox(t, withUser...).Run(t.Context(), scriptAs("root", "true")); !errors.Is(err, sandbox.ErrConflict) {
						t.Errorf("Cmd.User made a command root: %v", err)
					}
					compat := openOverlaid(t, sandbox.WithOverlay(img), sandbox.WithWorkspace(dir, rootfs.CopyOnWrite()), sandbox.WithDockerCompat())
					compat.printsAs("app", "id -u", "1000")
					compat.prints("chroot / true; echo >>/etc/hosts", "")
					s := openSession(t, newSandbox(t, sandbox.WithOverlay(img), sandbox.WithWorkspace(dir, rootfs.CopyOnWrite())))
					wantOutput(t, s, "5:6", `grep -q '^proc /proc proc ro' /proc/mounts && touch added && echo last >sub/f && chown 5:6 added sub/f && stat -c %u:%g added`)
					applyChanges(t, s)
					wantOwner(t, dir, owner)
					if got := hostFile(dir + "/sub/f"); got != "last\n" {
						t.Errorf("after Apply: %q", got)
					}
				}
				s := openOverlaid(t, sandbox.WithOverlay(img))
				s.prints(`touch /f; chown 5:6 /f`, "")
				saved, err := s.Save(t.Context(), it.TempDir(t)+"/saved")
				it.Must(t, err)
				openOverlaid(t, sandbox.WithOverlay(saved)).prints(`stat -c %u:%g /f`, "5:6")
			})
		})
	}
}

func TestContainerWithoutAVolumeCopiesItsWorkspace(t *testing.T) {
	testenv.Slow(t)
	host := ownHost{script: containerScript(0) + `layer /var/tmp; mount -t tmpfs -o size=64m,noexec tmpfs /dev/shm`, caps: dockerCaps}
	onOwnHost(t, host, func(t *testing.T) {
		t.Setenv("TMPDIR", inImage)
		dir := imageWorkspace(t, "0:0")
		sb := newSandbox(t, sandbox.WithWorkspace(dir, rootfs.CopyOnWrite()))
		s := openSession(t, sb)
		wantOutput(t, s, dir, `echo new >sub/f && pwd`)
		wantRefused(t, s, `chmod u+s sub/f`)
		if hostFile(dir+"/sub/f") != "old\n" || onHost(t, "/", "ls -A /dev/shm") != "" {
			t.Error("the change is in the workspace, or in /dev/shm")
		}
		_, errCheckpoint := s.Checkpoint(t.Context())
		_, errSession := sb.OpenAt(t.Context(), inImage+"/session")
		_, errImage := sandbox.New(sandbox.WithOverlay(rootfs.Dir(t.TempDir())))
		for _, err := range []error{errCheckpoint, errSession, errImage} {
			if u := wantUnsupported(t, err, sandbox.Overlay, "overlayfs"); !strings.Contains(u.Remedy, "volume") {
				t.Errorf("remedy: %s", u.Remedy)
			}
		}
		applyChanges(t, s)
		if got := hostFile(dir + "/sub/f"); got != "new\n" {
			t.Errorf("after Apply: %q", got)
		}
	})
}

func TestContainerRootIsToldWhatItCannotHave(t *testing.T) {
	onOwnHost(t, containers["Docker"], func(t *testing.T) {
		workspace := sandbox.WithWorkspace(imageWorkspace(t, "0:0"))
		_, err := sandbox.New(workspace, sandbox.WithReadWrite(imageWorkspace(t, "1234:1234")))
		_ = wantUnsupported(t, err, sandbox.Namespaces, "only one owner")
		_, err = sandbox.New(workspace, sandbox.WithReadWrite("/sys/kernel"))
		_ = wantUnsupported(t, err, sandbox.Namespaces, "kernel's settings")
		for grant, cause := range map[string]string{"/": "private files", "/sys": "private files", "/dev": "every device"} {
			_, err = sandbox.New(workspace, sandbox.WithReadOnly(grant))
			_ = wantUnsupported(t, err, sandbox.Namespaces, cause)
		}
		const public = "/sys/class/net/lo/mtu"
		output(t, newSandbox(t, workspace, sandbox.WithReadOnly(public)), `cat "$1"`, public)

		// RLIMIT_NPROC does not bind the host's root.
		if row := newSandbox(t, workspace).Report().Layer(sandbox.Cgroup); strings.Contains(row.How, "RLIMIT_NPROC") {
			t.Errorf("cgroup: %+v", row)
		}
		// Without a path, no id has to be borrowed.
		if gaps := newSandbox(t).Report().Layer(sandbox.Namespaces).Gaps; len(gaps) > 0 {
			t.Errorf("gaps: %q", gaps)
		}
	})
}

func TestContainerRootUsesADeviceButKeepsItsMode(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	const ownDev = `mkdir /run/dev; mount -t tmpfs -o mode=755 tmpfs /run/dev; cp -a /dev/null /dev/zero /dev/full /dev/*random /dev/tty /run/dev
		mknod -m 600 /run/dev/sink c 1 3; mount --bind /run/dev /dev`
	onOwnHost(t, ownHost{script: containerScript(0) + ownDev, caps: dockerCaps}, func(t *testing.T) {
		sb := newSandbox(t, sandbox.WithWorkspace(imageWorkspace(t, "0:0")), sandbox.WithReadWrite("/dev/sink"))
		output(t, sb, `echo text >/dev/sink`)
		wantRefused(t, sb, `chmod 666 /dev/sink`)
		output(t, newSandbox(t, sandbox.Without(sandbox.Namespaces, sandbox.Landlock, sandbox.Seccomp)), `chmod 666 /dev/sink`)
	})
}

// A cache that commands could not write to would make the tool fail.
func TestContainerRootGetsOnlyCachesThatWork(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	eachContainer(t, func(t *testing.T) {
		cache := imageWorkspace(t, "0:0")
		t.Setenv("GOCACHE", cache)
		t.Setenv("HOME", t.TempDir())
		onVolume := t.TempDir()
		it.Must(t, os.Chown(onVolume, 1234, 1234))
		const script = `test -z "$GOCACHE" || { touch "$GOCACHE/sub/new" && echo cached; }`
		wantOutput(t, newSandbox(t, sandbox.WithToolchains(), sandbox.WithWorkspace(imageWorkspace(t, "0:0"))), "cached", script)
		wantOutput(t, newSandbox(t, sandbox.WithToolchains(), sandbox.WithWorkspace(onVolume)), "", script)
	})
}

func TestRootWithoutCapabilities(t *testing.T) {
	onOwnHost(t, ownHost{script: containerScript(0), caps: "-all"}, func(t *testing.T) {
		workspace := sandbox.WithWorkspace(t.TempDir())
		_, err := sandbox.New(workspace)
		if u := wantUnsupported(t, err, sandbox.Namespaces, "capabilities"); !strings.Contains(u.Remedy, "SETUID") {
			t.Errorf("remedy: %s", u.Remedy)
		}
		sb := newSandbox(t, workspace, sandbox.Optional(sandbox.Namespaces))
		wantOutput(t, sb, "new", `echo new >f && cat f`)
		wantRefused(t, sb, `cat /etc/shadow`)
	})
}

// Before Linux 5.19, a file system can be idmapped, but not as an overlay's layer.
func TestRootHasCopyOnWriteWithoutIDMappedLayers(t *testing.T) {
	testenv.Root(t)
	defer func(real func() bool) { mounts.IDMappedLayers = real }(mounts.IDMappedLayers)
	mounts.IDMappedLayers = func() bool { return false }
	dir := makeTree(t, map[string]string{"f": "old"})
	sb := newSandbox(t, sandbox.WithWorkspace(dir, rootfs.CopyOnWrite()))
	wantOutput(t, sb, "new", `echo new >f && cat f`)
	wantRefused(t, sb, `cat /etc/shadow`)
	if hostFile(dir+"/f") != "old" || !hasGap(sb, sandbox.Namespaces, "without idmapped mounts") {
		t.Errorf("the host has %q\n%s", hostFile(dir+"/f"), sb.Report())
	}
}
