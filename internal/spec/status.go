package spec

import "errors"

// LayerStatus is one layer's row of a report.
type LayerStatus struct {
	Layer    Layer
	Enforced bool
	How      string // the mechanism, or why the layer is not in use
	Gaps     []Gap
	// Cause is why the host cannot enforce the layer, and Remedy what to do about it.
	Cause, Remedy string
}

// Gap is something that a layer cannot stop on this host, or that is lost
// without the layer. Code tells gaps apart by ID, and only people read Text.
type Gap struct {
	ID   GapID
	Text string
}

// GapID identifies a kind of gap. Each layer declares its own.
type GapID string

// Enforce marks the layer as in force, by the mechanism that how describes.
func (s *LayerStatus) Enforce(how string) { s.Enforced, s.How = true, how }

// AddGap adds a gap to the row.
func (s *LayerStatus) AddGap(id GapID, text string) { s.Gaps = append(s.Gaps, Gap{id, text}) }

// Lacking is the row of a layer whose probe failed with err.
func Lacking(l Layer, err error) LayerStatus {
	if u, ok := errors.AsType[*UnsupportedError](err); ok {
		return LayerStatus{Layer: l, Cause: u.Cause.Error(), Remedy: u.Remedy}
	}
	return LayerStatus{Layer: l, Cause: err.Error()}
}
