package native

import (
	"encoding/binary"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandbox/sandbox/internal/layer/rootfs/view"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/proc"
)

// This file advises WithDockerCompat where the kernel refuses something without telling anyone.
// The filter's own refusals, of chroot and ping, are in package seccomp.

// couldActAsDocker reports whether the policy could take WithDockerCompat, and lacks it.
// With borrowed ids or with nesting, that option does not go with a writable grant.
func (e *Engine) couldActAsDocker() bool {
	conflicts := e.Spec.WritesHost() && (e.borrowed != nil || e.nests())
	return e.image != nil && !e.Spec.DockerCompat && !conflicts
}

// noteHabit records a call that seccomp.Options.Habits has selected. Programs also make these calls
// just to look around, so they count only if the command fails.
func (p *process) noteHabit(c seccomp.Call) {
	if !c.IsHabit {
		return
	}
	d := spec.Denial{Kind: spec.DeniedSyscall, Name: c.Name, Advice: spec.Advice{Kind: spec.ActAsDocker}}
	isRoot := proc.Process(c.PID).Status().Capabilities() != 0
	var sets [8]byte // the effective and the permitted one
	switch {
	case c.Name == "prctl" && !isRoot:
		// sudo asks for no_new_privs when it finds that it has not become root.
		d.Name, d.Detail = "execve", "set-id programs, such as sudo, gain no rights"
	case c.Name == "capset" && isRoot:
		if n, _ := c.Read(c.Args[1], sets[:]); n < len(sets) || binary.NativeEndian.Uint32(sets[:])&(1<<unix.CAP_SETFCAP) == 0 {
			return
		}
		d.Detail = "root lacks CAP_SETFCAP, so it cannot give capabilities to files"
	default:
		return
	}
	p.probes.Add(d)
}

// explainNetworkFiles adds a denial for each generated file that the messages call read-only.
func (p *process) explainNetworkFiles(messages string) {
	if !p.s.e.couldActAsDocker() || p.user.UID != 0 {
		return
	}
	text := strings.Join(complaints(messages, syscall.EROFS), "\n")
	for _, n := range p.s.files.View.Nodes {
		if n.Kind == view.File && slices.Contains(view.NetworkFiles, n.Path) && len(p.mentions(text, n.Path)) > 0 {
			p.denials.Add(spec.Denial{Kind: spec.DeniedPath, Name: n.Path, Detail: "write: the sandbox generates this file", Advice: spec.Advice{Kind: spec.ActAsDocker}})
		}
	}
}
