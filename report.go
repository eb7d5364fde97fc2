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
	// Warnings lists the places where, given the host's files, the policy does not do
	// what it seems to. For example, a hidden path matches nothing, a writable grant
	// bypasses a copy-on-write workspace, or git could commit the empty file that
	// masks a hidden one. Each warning is also logged. Sandboxes that open later can
	// add warnings, and the newest 100 are kept.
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
	// Cause says why this host cannot enforce the layer, and Remedy what to do about
	// it. Cause is empty if the host can enforce the layer, or if the layer was not
	// tried.
	Cause, Remedy string
}

// Layer returns the report on one layer.
func (r Report) Layer(l Layer) LayerReport {
	if i := slices.IndexFunc(r.Layers, func(lr LayerReport) bool { return lr.Layer == l }); i >= 0 {
		return r.Layers[i]
	}
	return LayerReport{Layer: l}
}

// String formats the report as a table for people to read.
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

// Report returns the layers that [New] chose to enforce, and the warnings so far.
func (sb *Sandbox) Report() Report {
	r := Report{Layers: slices.Clone(sb.report.Layers), Warnings: sb.config.warnings.list()}
	for i := range r.Layers {
		r.Layers[i].Gaps = slices.Clone(r.Layers[i].Gaps)
	}
	return r
}

// Probe reports how this host would enforce a policy. Unlike [New], it reports a
// layer that the host lacks instead of failing, and it also tries the layers that
// the policy does not use. An error means that the options are invalid, or that the
// context ended.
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

// newReport makes a row for every layer, including those that statuses leaves out.
// If statuses has a layer twice, the first counts.
func newReport(c *config, statuses []spec.LayerStatus) Report {
	r := Report{Warnings: c.warnings.list()}
	for _, l := range spec.Layers() {
		var s spec.LayerStatus
		if i := slices.IndexFunc(statuses, func(s spec.LayerStatus) bool { return s.Layer == l }); i >= 0 {
			s = statuses[i]
		}
		switch {
		case s.How != "" || s.Cause != "":
		case c.Disabled && l == spec.Overlay && c.CopyOnWrite():
			s.How = "the sandbox is disabled; the workspace is a copy"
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
