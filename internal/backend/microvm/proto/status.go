package proto

import (
	"slices"
	"syscall"
	"time"

	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/layer/seccomp"
	"github.com/sandbox/sandbox/internal/spec"
)

// exitStatus is a backend.Status on the wire, where its shape is fixed for good.
type exitStatus struct {
	Exited      bool
	Code        int
	Signal      syscall.Signal
	OutOfMemory bool
	CPU         time.Duration
	PeakMemory  int64
	Denials     []denial
	CPUExceeded bool `cbor:",omitempty,omitzero" since:"5" setting:"Limits.CPUTime" flag:"--cpu-time"`
}

// denial is a spec.Denial on the wire. Its advice travels as Go source and as
// command-line words, which is how the first hosts expect it.
type denial struct {
	Kind   spec.DenialKind
	Name   string
	Count  int
	Detail string
	Option string
	Flag   []string
}

func packStatus(s backend.Status) *exitStatus {
	packed := &exitStatus{Exited: s.Exited, Code: s.Code, Signal: s.Signal, OutOfMemory: s.OutOfMemory, CPU: s.CPU, PeakMemory: s.PeakMemory}
	packed.CPUExceeded = s.CPUExceeded
	for _, d := range s.Denials {
		packed.Denials = append(packed.Denials, packDenial(d))
	}
	return packed
}

// unpack checks what a guest sent, and makes its text safe to print. policy is
// what the host asked of the guest.
func (s *exitStatus) unpack(policy *spec.Spec) (backend.Status, error) {
	if s == nil || s.Code < 0 || s.Code > 255 || s.Signal < 0 || s.Signal > maxSignal || s.CPU < 0 || s.PeakMemory < 0 {
		return backend.Status{}, violation("an impossible exit status")
	}
	var denials spec.Denials
	for _, packed := range s.Denials {
		d, err := packed.unpack(policy)
		if err != nil {
			return backend.Status{}, err
		}
		denials.Add(d)
	}
	return backend.Status{
		Exited: s.Exited, Code: s.Code, Signal: s.Signal, OutOfMemory: s.OutOfMemory,
		CPUExceeded: s.CPUExceeded, CPU: s.CPU, PeakMemory: s.PeakMemory, Denials: denials.List(),
	}, nil
}

func packDenial(d spec.Denial) denial {
	return denial{d.Kind, d.Name, d.Count, d.Detail, d.Advice.Go(), d.Advice.Flag()}
}

func (d denial) unpack(policy *spec.Spec) (spec.Denial, error) {
	switch d.Kind {
	case spec.DeniedSyscall, spec.DeniedLimit, spec.DeniedPath, spec.DeniedMore:
	default:
		return spec.Denial{}, violation("a denial of kind %q", Printable(string(d.Kind)))
	}
	return spec.Denial{Kind: d.Kind, Name: Printable(d.Name), Count: min(d.Count, 1<<20), Detail: Printable(d.Detail), Advice: d.advice(policy)}, nil
}

// advice works out a denial's advice on the host, and does not copy it from the
// guest. The guest may be hostile, and an older one advises options that would
// replace the caller's. So the guest decides only whether there is any advice.
//
// There is never advice to grant a path or the network. A guest sees none of the host's
// paths, and a microVM takes neither a writable grant nor the host's network.
func (d denial) advice(policy *spec.Spec) spec.Advice {
	var advice spec.Advice
	switch {
	case d.Option == "":
	case d.Kind == spec.DeniedSyscall && len(d.Flag) == 2 && seccomp.MayAdvise(d.Name, d.Flag[1]):
		advice = spec.Advice{Kind: spec.AllowSyscall, Name: d.Flag[1]}
	case d.Kind != spec.DeniedLimit && !policy.DockerCompat:
		advice = spec.Advice{Kind: spec.ActAsDocker}
	case d.Kind != spec.DeniedLimit:
	case d.Name == spec.MemoryLimit:
		advice = spec.Double(spec.RaiseMemory, policy.Limits.Memory)
	case d.Name == spec.ProcessLimit:
		advice = spec.Double(spec.RaisePIDs, int64(policy.Limits.PIDs))
	case d.Name == spec.DiskLimit && len(d.Flag) > 0:
		advice = spec.Double(spec.RaiseDisk, policy.DiskLimit)
	case d.Name == spec.DiskLimit:
		advice = spec.Double(spec.RaiseTempSize, policy.Namespaces.TempSize)
	}
	// If the guest had another remedy in mind, such as the host's network, ours
	// would not help. Flags are part of the protocol and keep their spelling, so
	// they can be compared.
	if !slices.Equal(d.Flag, advice.Flag()) {
		return spec.Advice{}
	}
	return advice
}

// layerRow is a spec.LayerStatus on the wire, where a gap has only its text.
type layerRow struct {
	Layer         spec.Layer
	Enforced      bool
	How           string
	Gaps          []string
	Cause, Remedy string
}

// GapOfGuest is the id of every gap that a guest reports.
const GapOfGuest spec.GapID = "guest"

const maxGaps = 32

func packLayers(statuses []spec.LayerStatus) (rows []layerRow) {
	for _, s := range statuses {
		row := layerRow{Layer: s.Layer, Enforced: s.Enforced, How: s.How, Cause: s.Cause, Remedy: s.Remedy}
		for _, gap := range s.Gaps {
			row.Gaps = append(row.Gaps, gap.Text)
		}
		rows = append(rows, row)
	}
	return rows
}

// unpackLayers checks what a guest says of its layers, and makes it safe to print.
func unpackLayers(rows []layerRow) (statuses []spec.LayerStatus, err error) {
	if len(rows) > len(spec.Layers()) {
		return nil, violation("a report on %d layers", len(rows))
	}
	for _, row := range rows {
		if !InGuest(row.Layer) {
			return nil, violation("a report on the layer %q, which is not the guest's", Printable(string(row.Layer)))
		}
		s := spec.LayerStatus{
			Layer: row.Layer, Enforced: row.Enforced, How: Printable(row.How), Cause: Printable(row.Cause), Remedy: Printable(row.Remedy),
		}
		for _, text := range row.Gaps[:min(len(row.Gaps), maxGaps)] {
			s.AddGap(GapOfGuest, Printable(text))
		}
		statuses = append(statuses, s)
	}
	return statuses, nil
}

// InGuest reports whether a layer is the guest's to enforce. The host enforces the
// others.
func InGuest(l spec.Layer) bool {
	return l == spec.Namespaces || l == spec.Overlay || l == spec.Cgroup || l == spec.Landlock || l == spec.Seccomp
}
