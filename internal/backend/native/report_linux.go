package native

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/layer/cgroup"
	"github.com/sandbox/sandbox/internal/layer/egress/ebpf"
	"github.com/sandbox/sandbox/internal/layer/landlock"
	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/ids"
)

// Report implements backend.Engine.
func (e *Engine) Report() []spec.LayerStatus {
	if e.Spec.Disabled {
		return nil
	}
	var statuses []spec.LayerStatus
	for l, describe := range map[spec.Layer]func(*status){
		spec.Namespaces: e.describeNamespaces, spec.Overlay: e.describeOverlay, spec.Cgroup: e.describeCgroup,
		spec.Landlock: e.describeLandlock, spec.Seccomp: e.describeSeccomp,
		spec.Egress: e.describeEgress, spec.EBPF: e.describeEBPF,
	} {
		s := status{Layer: l}
		if err := e.lacks[l]; err != nil {
			s = status(spec.Lacking(l, err))
		}
		describe(&s)
		statuses = append(statuses, spec.LayerStatus(s))
	}
	return statuses
}

type status spec.LayerStatus

func (s *status) enforce(how string) { s.Enforced, s.How = true, how }

func (s *status) gapIf(condition bool, gap string) {
	if condition {
		s.Gaps = append(s.Gaps, spec.Gap{Text: gap})
	}
}

func (e *Engine) describeNamespaces(s *status) {
	s.gapIf(e.setIDReachesRoot() && e.filter == nil, "without seccomp, a command can leave set-id files in writable grants")
	if e.namespaces {
		s.enforce("user, PID, mount, IPC, UTS, network and cgroup; private root")
		if e.Spec.HostNetwork {
			s.How = strings.Replace(s.How, ", network", "", 1)
		}
		s.gapIf(e.Spec.HostNetwork, "the host's network is open, its loopback services included")
		s.gapIf(os.Geteuid() == 0 && !ids.Root(),
			"the caller is root only of a user namespace, and the command keeps that id, so it can read root's files in the system's folders")
		return
	}
	if e.ruleset == nil {
		s.gapIf(true, "without Landlock either, the command can read and write all of the caller's files, and signal its processes")
	} else {
		s.gapIf(true, "the existence, modes, owners and times of host files are not protected")
		s.gapIf(true, "/proc/PID, /dev/shm and new terminals are out of reach, and only TMPDIR is writable in place of /tmp")
		s.gapIf(len(e.lost) > 0, "these are neither masked nor read-only: "+strings.Join(e.lost, ", "))
		s.gapIf(e.abi < landlock.ABIScopes, "the command can signal the caller's processes")
		s.gapIf(e.landlockMissesTruncate() && e.filter == nil,
			"without seccomp either, the command can empty any file that the caller may write")
	}
	s.gapIf(os.Geteuid() == 0, "the command keeps uid 0, without capabilities")
	s.gapIf(e.filter == nil && !e.Spec.HostNetwork, "without seccomp either, the host's network and sockets are not fully closed")
	s.gapIf(e.Spec.HostNetwork, "the host's network is open, its loopback services included")
	s.gapIf(e.Spec.DiskLimit > 0, diskGap)
}

func (e *Engine) describeOverlay(s *status) {
	var uses []string
	if e.lease != nil {
		uses = append(uses, "the image's root")
	}
	if e.Spec.CopyOnWrite() {
		uses = append(uses, "the workspace")
	}
	if len(uses) == 0 && e.namespaces && e.needsState {
		s.How = "only for toolchain caches, which are read-only where it fails"
	} else if len(uses) > 0 && e.namespaces {
		s.enforce("copy-on-write over " + strings.Join(uses, " and "))
	}
	s.gapIf(e.lease != nil && e.user.ids.Kind == ids.Single,
		"only one id is mapped, so chown and changing user fail; give this user a range in /etc/subuid and /etc/subgid, and install newuidmap")
	s.gapIf(e.namespaces && e.needsState && e.Spec.DiskLimit > 0, diskGap)
	s.gapIf(s.Enforced && e.Spec.DiskLimit == 0, "what is written to disk is not bounded without WithDiskLimit")
}

func (e *Engine) describeCgroup(s *status) {
	var limits []string
	if l := e.limits; e.cgroup != nil {
		if l.Memory > 0 {
			limits = append(limits, fmt.Sprintf("%d MiB of memory", l.Memory>>20))
		}
		if l.CPUs > 0 {
			limits = append(limits, fmt.Sprintf("%g CPUs", l.CPUs))
		}
		if l.PIDs > 0 {
			limits = append(limits, fmt.Sprintf("%d processes", l.PIDs))
		}
		s.enforce(strings.Join(limits, ", ") + "; " + e.cgroup.String())
	} else if e.ceiling {
		s.How = fmt.Sprintf("no limits, but for a ceiling of %d processes by RLIMIT_NPROC", processCeiling)
	}
	if e.Spec.On(spec.Cgroup) {
		s.gapIf(!e.ceiling && (e.cgroup == nil || e.limits.PIDs == 0), "there is no process ceiling")
	}
}

func (e *Engine) describeLandlock(s *status) {
	if e.ruleset != nil {
		s.enforce(fmt.Sprintf("ABI %d", e.abi))
		s.Gaps = landlock.Gaps(e.abi)
	}
}

func (e *Engine) describeSeccomp(s *status) {
	if e.filter != nil {
		s.enforce(e.Spec.Seccomp.String())
		s.gapIf(e.landlockMissesTruncate(),
			"it stops truncation in Landlock's place and cannot see paths, so truncate(2) is refused in writable grants too; ftruncate works")
		s.gapIf(!e.filter.listen, "refused calls are not named in Denials, because an outer sandbox holds the only listener")
	}
	coreGap := e.cores.gap(e.filter != nil)
	s.gapIf(coreGap != "" && !e.Spec.Guest, coreGap)
}

func (e *Engine) describeEgress(s *status) {
	switch {
	case e.egress && e.namespaces:
		s.enforce("a transparent gateway, with no other route out")
	case e.egress:
		s.enforce("a loopback proxy, named by proxy variables")
		s.gapIf(true, "Landlock's rule has no address, so the proxy's port, and any forwarded one, is open on every host")
		s.gapIf(true, "a client that ignores proxy variables has no network")
	case !e.Spec.HostNetwork && s.Cause == "" && (e.namespaces || e.filter != nil):
		s.How = "no network"
	}
}

func (e *Engine) describeEBPF(s *status) {
	if e.egress && e.upstream != nil {
		s.enforce("cgroup hooks confine the gateway's outgoing sockets")
	}
}

// Probe reports what c would get, and tries the layers that it does not use.
// The first status of a layer is the one that counts.
func Probe(ctx context.Context, c Config) ([]spec.LayerStatus, error) {
	c.Spec.Optional, c.Pool = spec.Layers(), 0
	e, err := start(ctx, c)
	defer e.Close() //nolint:staticcheck // start returns an engine with its error
	var statuses []spec.LayerStatus
	if u, ok := errors.AsType[*spec.UnsupportedError](err); ok && !slices.Contains(spec.Layers(), u.Layer) {
		// Without a helper, no layer can be had.
		for _, l := range spec.Layers() {
			statuses = append(statuses, spec.Lacking(l, err))
		}
		return statuses, nil
	} else if ok {
		e.lacks[u.Layer] = err
	} else if err != nil && (len(e.lacks) == 0 || !errors.Is(err, spec.ErrConflict)) {
		return nil, err
	}
	if err != nil {
		// The policy cannot run here. What the host has is still of use.
		bare := Config{Spec: spec.Spec{Off: c.Spec.Off, Landlock: c.Spec.Landlock, StateDir: c.Spec.StateDir}}
		for l, lack := range e.lacks {
			if lack != nil {
				statuses = append(statuses, spec.Lacking(l, lack))
			}
		}
		rest, err := Probe(ctx, bare)
		return append(statuses, rest...), err
	}

	statuses = e.Report()
	for i := range statuses {
		s := &statuses[i]
		if s.Enforced || s.Cause != "" || !c.Spec.On(s.Layer) {
			continue
		}
		if err := e.try(ctx, s.Layer); err != nil {
			gaps := s.Gaps
			*s = spec.Lacking(s.Layer, err)
			s.Gaps = gaps
		} else {
			s.How = strings.TrimSuffix("available; "+s.How, "; ")
		}
	}
	return statuses, nil
}

// try says whether the host could enforce a layer that the policy does not use.
func (e *Engine) try(ctx context.Context, l spec.Layer) error {
	needs := func(what, remedy string) error {
		return &spec.UnsupportedError{Layer: l, Cause: errors.New("it needs " + what), Remedy: remedy}
	}
	switch l {
	case spec.Cgroup:
		_, err := cgroup.Find(cgroup.Limits{Memory: 1 << 30, CPUs: 1, PIDs: processCeiling, Parent: e.Spec.Limits.Parent})
		return err
	case spec.EBPF:
		return ebpf.Probe()
	case spec.Egress:
		if !e.namespaces && (e.abi < landlock.ABITCP || e.filter == nil) {
			return needs("namespaces, or seccomp with Landlock ABI 4", "see the remedy for namespaces")
		}
	case spec.Overlay:
		if !e.namespaces {
			return needs("namespaces", "see the remedy for namespaces")
		}
		dir, err := os.MkdirTemp(e.Spec.StateDir, "sandbox-probe-")
		if err != nil {
			return err
		}
		defer os.Remove(dir)
		trial, err := New(ctx, Config{Spec: spec.Spec{
			Off: []spec.Layer{spec.Landlock, spec.Seccomp}, StateDir: e.Spec.StateDir,
			Workspace: &spec.Workspace{Dir: dir, CopyOnWrite: true},
		}})
		if err != nil {
			return err
		}
		return trial.Close()
	}
	return nil
}
