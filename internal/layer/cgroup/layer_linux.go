package cgroup

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/kernel"
)

// processCeiling bounds a sandbox that was given no process limit. It is far
// above a parallel build's needs, and far below what hurts a host.
const processCeiling = 4096

const gapNoCeiling spec.GapID = "no-process-ceiling"

// Layer is how one policy's sandboxes are limited. The zero value limits nothing.
type Layer struct {
	parent *Parent // nil if sandboxes get no cgroup
	limits Limits
	// rlimit says that RLIMIT_NPROC keeps the process ceiling, in place of a cgroup.
	rlimit bool
	// onlyCeiling says that the groups serve the process ceiling, and no limit of the policy's.
	onlyCeiling bool
	// inherited is nil if sandboxes have no mounts in which to show their limits.
	inherited func() inherited
}

// SweepOnce is Sweep, the first time that a process calls it.
var SweepOnce = sync.OnceFunc(Sweep)

// Check is this layer's probe. It finds a place for cgroups if the policy has limits.
func Check(s *spec.Spec) (Layer, error) {
	if !s.HasLimits() {
		return Layer{}, nil
	}
	parent, err := Find(s.Limits)
	if err != nil {
		return Layer{}, err
	}
	return Layer{parent: parent, limits: s.Limits}, nil
}

// Try says whether this host could enforce every kind of limit.
func Try(s *spec.Spec) error {
	_, err := Find(Limits{Memory: 1 << 30, CPUs: 1, PIDs: processCeiling, Parent: s.Limits.Parent})
	return err
}

// WithCeiling returns the layer with a default bound on processes, if it has none
// and this host offers one without any set-up.
func (l Layer) WithCeiling(s *spec.Spec, f spec.InForce) Layer {
	if !s.On(spec.Cgroup) || l.limits.PIDs > 0 {
		return l
	}
	// Since Linux 5.14, RLIMIT_NPROC counts the processes of each user namespace apart.
	// It does not bind the host's root.
	l.rlimit = f.Namespaces && !f.RootID && kernel.Running().AtLeast(5, 14)
	if l.rlimit || l.HasGroups() {
		return l
	}
	limits := Limits{PIDs: processCeiling}
	if parent, err := FindReady(limits); err == nil {
		l.parent, l.limits, l.onlyCeiling = parent, limits, true
	}
	return l
}

// WithMounts returns the layer for sandboxes that mount what Sandbox.Shown lists.
func (l Layer) WithMounts() Layer {
	l.inherited = sync.OnceValue(readInherited)
	return l
}

// HasGroups reports whether each sandbox gets a cgroup.
func (l Layer) HasGroups() bool { return l.parent != nil }

var oomExempt = sync.OnceValue(func() bool {
	score, _ := os.ReadFile("/proc/self/oom_score_adj")
	return strings.TrimSpace(string(score)) == "-1000"
})

// MakeKillable takes from a helper the caller's exemption from the OOM killer, if
// the caller has one. A command that inherited it could not be killed for its memory.
func (l Layer) MakeKillable(helperPID int) error {
	if !l.HasGroups() || !oomExempt() {
		return nil
	}
	return spec.InLayer(spec.Cgroup, os.WriteFile("/proc/"+strconv.Itoa(helperPID)+"/oom_score_adj", []byte("0"), 0))
}

// Sandbox is one sandbox's share of the layer.
type Sandbox struct {
	layer Layer
	group *Group // nil if there is none
}

// NewSandbox makes a sandbox's cgroup, if it gets one.
func (l Layer) NewSandbox() (Sandbox, error) {
	if !l.HasGroups() {
		return Sandbox{layer: l}, nil
	}
	group, err := l.parent.Create(l.limits)
	if err != nil {
		return Sandbox{}, err
	}
	return Sandbox{l, group}, nil
}

// Remove removes the sandbox's cgroup, with those of its commands.
func (s Sandbox) Remove() error {
	if s.group == nil {
		return nil
	}
	return s.group.Remove()
}

// Describe fills in this layer's row of a report.
func (l Layer) Describe(row *spec.LayerStatus, s *spec.Spec) {
	if l.HasGroups() {
		var limits []string
		if l.limits.Memory > 0 {
			limits = append(limits, fmt.Sprintf("%d MiB of memory", l.limits.Memory>>20))
		}
		if l.limits.CPUs > 0 {
			limits = append(limits, fmt.Sprintf("%g CPUs", l.limits.CPUs))
		}
		if l.limits.CPUSet != "" {
			limits = append(limits, "processors "+strings.Join(strings.Fields(l.limits.CPUSet), ""))
		}
		if l.limits.PIDs > 0 {
			limits = append(limits, fmt.Sprintf("%d processes", l.limits.PIDs))
		}
		row.Enforce(strings.Join(limits, ", ") + "; " + l.parent.String())
	} else if l.rlimit {
		row.How = fmt.Sprintf("no limits, but for a ceiling of %d processes by RLIMIT_NPROC", processCeiling)
	}
	row.AddGapIf(s.On(spec.Cgroup) && !l.rlimit && l.limits.PIDs == 0, gapNoCeiling, "there is no process ceiling")
}
