package sandbox

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sandbox/sandbox/internal/spec"
)

// Report says what each layer does for a policy on this host.
type Report struct {
	Layers []LayerReport // every layer, in a fixed order
	// Warnings says where the policy does not do what it may seem to, given the
	// host's files: a hidden path matches nothing, a grant writes through a
	// copy-on-write workspace, or git could commit a mask. Each is also logged. A
	// sandbox that opens later can add to them, and the newest 100 are kept.
	Warnings []string
}

// LayerReport is one layer's part of a [Report].
type LayerReport struct {
	Layer    Layer
	Enforced bool
	// How names the mechanism, or says why the layer is not in use.
	How string
	// Gaps lists what the layer cannot stop on this host, or what is lost
	// without it.
	Gaps []string
	// Cause says why this host cannot enforce the layer, and Remedy what to do
	// about it. Cause is empty when it can, or when that was not tried.
	Cause, Remedy string
}

// Layer returns one layer's part.
func (r Report) Layer(l Layer) LayerReport {
	if i := slices.IndexFunc(r.Layers, func(lr LayerReport) bool { return lr.Layer == l }); i >= 0 {
		return r.Layers[i]
	}
	return LayerReport{Layer: l}
}

// String is a table for people to read.
func (r Report) String() string {
	var b strings.Builder
	for _, l := range r.Layers {
		state, detail := "off", l.How
		if l.Enforced {
			state = "enforced"
		} else if l.Cause != "" {
			state, detail = "unavailable", l.Cause
		}
		fmt.Fprintf(&b, "%-11s %-12s %s\n", l.Layer, state, detail)
		for _, gap := range l.Gaps {
			fmt.Fprintf(&b, "%24s gap: %s\n", "", gap)
		}
		if l.Remedy != "" {
			fmt.Fprintf(&b, "%24s remedy: %s\n", "", l.Remedy)
		}
	}
	for _, text := range r.Warnings {
		fmt.Fprintf(&b, "warning: %s\n", text)
	}
	return b.String()
}

// Report says which layers hold, as [New] decided.
func (sb *Sandbox) Report() Report {
	r := Report{Layers: slices.Clone(sb.report.Layers), Warnings: sb.config.warnings.list()}
	for i := range r.Layers {
		r.Layers[i].Gaps = slices.Clone(r.Layers[i].Gaps)
	}
	return r
}

// Probe reports what a policy would get on this host. Unlike [New], it lists a
// layer that the host lacks instead of failing, and it also tries the layers
// that the policy does not use. An error means that the options are wrong, or
// that the context ended.
func Probe(ctx context.Context, opts ...Option) (Report, error) {
	c, err := configure(opts)
	if err != nil {
		return Report{}, prefix(err)
	}
	statuses, err := probe(ctx, c)
	if err == nil {
		err = ctx.Err()
	}
	if err != nil {
		return Report{}, prefix(err)
	}
	return newReport(c, statuses), nil
}

// newReport fills in the layers of which the engine says nothing. The first
// status of a layer counts.
func newReport(c *config, statuses []spec.LayerStatus) Report {
	r := Report{Warnings: c.warnings.list()}
	for _, l := range spec.Layers() {
		var s spec.LayerStatus
		if i := slices.IndexFunc(statuses, func(s spec.LayerStatus) bool { return s.Layer == l }); i >= 0 {
			s = statuses[i]
		}
		switch {
		case s.How != "" || s.Cause != "":
		case c.Disabled:
			s.How = "the sandbox is disabled"
		case !c.On(l):
			s.How = "switched off"
		default:
			s.How = "not asked for"
		}
		row := LayerReport{Layer: l, Enforced: s.Enforced, How: s.How, Cause: s.Cause, Remedy: s.Remedy}
		for _, gap := range s.Gaps {
			row.Gaps = append(row.Gaps, gap.Text)
		}
		r.Layers = append(r.Layers, row)
	}
	return r
}
