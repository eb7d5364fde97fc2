package namespaces

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

const (
	gapSetID          spec.GapID = "set-id-files"
	gapDockerCompat   spec.GapID = "docker-compat"
	gapNoNewPrivs     spec.GapID = "no-new-privs"
	gapNoSetFCap      spec.GapID = "no-setfcap"
	gapHostNetwork    spec.GapID = "host-network"
	gapNestedRoot     spec.GapID = "nested-root"
	gapBorrowedID     spec.GapID = "borrowed-id"
	gapReadOnlyProc   spec.GapID = "read-only-proc"
	gapNoFileRules    spec.GapID = "no-file-rules"
	gapFileMetadata   spec.GapID = "file-metadata"
	gapNoPrivateFiles spec.GapID = "no-private-files"
	gapHostScratch    spec.GapID = "host-scratch"
	gapUnprotected    spec.GapID = "unprotected-paths"
	gapSignals        spec.GapID = "signals"
	gapTruncation     spec.GapID = "truncation"
	gapRootID         spec.GapID = "root-id"
	gapSockets        spec.GapID = "host-sockets"
)

const hostNetworkOpen = "the host's network is open, its loopback services included"

// SetIDReachesRoot reports whether a set-id file that a command made could land on
// the host and belong to root there. Seccomp then has to refuse those modes.
func SetIDReachesRoot(s *spec.Spec, f spec.InForce) bool {
	return ids.AnyRoot() && writesHostDirectly(s, f)
}

// FileCapsReachHost reports whether an image's root could give capabilities to a file of the
// host. Seccomp then has to refuse that too.
func FileCapsReachHost(s *spec.Spec, f spec.InForce) bool {
	return s.DockerCompat && writesHostDirectly(s, f)
}

func writesHostDirectly(s *spec.Spec, f spec.InForce) bool {
	return s.WritesHost() || s.Copies() || s.CopyOnWrite() && f.NoUppers || !f.Namespaces
}

// Describe fills in this layer's row of a report. Without namespaces, the row
// lists what the other layers cannot make up for, and unprotected names the paths
// that mounts would have masked or made read-only.
func Describe(row *spec.LayerStatus, s *spec.Spec, f spec.InForce, unprotected []string) {
	row.AddGapIf(SetIDReachesRoot(s, f) && !f.Seccomp, gapSetID, "without seccomp, a command can leave set-id files in writable grants")
	if !f.Namespaces {
		describeAbsence(row, s, f, unprotected)
		return
	}
	network := ", network"
	if s.HostNetwork {
		network = ""
	}
	row.Enforce("user, PID, mount, IPC, UTS" + network + " and cgroup; private root")
	row.AddGapIf(s.HostNetwork, gapHostNetwork, hostNetworkOpen)
}

// Describe adds to the namespaces row what a root caller's commands can do with the ids that they have.
func (u *User) Describe(row *spec.LayerStatus, f spec.InForce, hasImage bool) {
	stranger, _ := ids.Stranger()
	const rights = "in the grants, and towards any socket that it can reach"
	switch {
	case u.Borrowed == nil:
		row.AddGapIf(os.Geteuid() == 0 && !u.IDs.ByRoot() && !hasImage, gapNestedRoot,
			"the caller is root only of a user namespace, and the command keeps that id, so it can read root's files in the system's directories")
	case u.ReachesRoot():
		row.AddGap(gapBorrowedID, "without idmapped mounts the command can act as the caller's uid 0, without its capabilities, "+rights)
		row.AddGapIf(!f.Seccomp, gapRootID, "without seccomp, that uid also opens root's keyrings and cgroups")
	case *u.Borrowed != stranger:
		row.AddGap(gapBorrowedID, fmt.Sprintf("without idmapped mounts the command acts as the host's %s %s", u.Borrowed, rights))
	}
	if u.gains {
		row.AddGap(gapDockerCompat, fmt.Sprintf("with %s, commands reach more of the kernel: chroot, ICMP sockets, raw ones included, "+
			"set-id programs and file capabilities, all within the sandbox's namespaces; any user inside may become its root", spec.WithDockerCompat))
		inherited, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
		row.AddGapIf(inherited == 1, gapNoNewPrivs, "the caller runs with no_new_privs, which commands inherit, so sudo and file capabilities do not work")
		row.AddGapIf(u.rootCaps != dockerCaps, gapNoSetFCap, "without seccomp, root lacks CAP_SETFCAP, which could put file capabilities in writable grants")
	}
	row.AddGapIf(u.Privileged(), gapReadOnlyProc, "to protect the kernel's settings from that id, all of /proc is read-only, /proc/self included")
}

func describeAbsence(row *spec.LayerStatus, s *spec.Spec, f spec.InForce, unprotected []string) {
	if f.Landlock.On() {
		row.AddGap(gapFileMetadata, "the existence, modes, owners and times of host files are not protected")
		row.AddGapIf(!s.HostScratch, gapNoPrivateFiles,
			fmt.Sprintf("/proc/PID, /dev/shm and new terminals are out of reach, and only TMPDIR is writable in place of /tmp; %s opens them", spec.WithHostScratch))
		row.AddGapIf(s.HostScratch, gapHostScratch,
			"the command can read, change and remove the caller's files in /tmp and /dev/shm, and /proc shows it every process and its arguments")
		row.AddGapIf(len(unprotected) > 0, gapUnprotected, "these are neither masked nor read-only: "+strings.Join(unprotected, ", "))
		row.AddGapIf(!f.Landlock.Signals, gapSignals, "the command can signal the caller's processes")
		row.AddGapIf(f.TruncationOpen() && !f.Seccomp, gapTruncation, "without seccomp either, the command can empty any file that the caller may write")
	} else {
		row.AddGap(gapNoFileRules, "without Landlock either, the command can read and write all of the caller's files, and signal its processes")
	}
	row.AddGapIf(os.Geteuid() == 0, gapRootID, "the command keeps uid 0, without capabilities")
	row.AddGapIf(!f.Seccomp && !s.HostNetwork, gapSockets, "without seccomp either, the host's network and sockets are not fully closed")
	row.AddGapIf(s.HostNetwork, gapHostNetwork, hostNetworkOpen)
}
