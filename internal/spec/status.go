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

// AddGapIf adds the gap if the condition holds.
func (s *LayerStatus) AddGapIf(condition bool, id GapID, text string) {
	if condition {
		s.AddGap(id, text)
	}
}

// Lacking is the row of a layer whose probe failed with err.
func Lacking(l Layer, err error) LayerStatus {
	if u, ok := errors.AsType[*UnsupportedError](err); ok {
		return LayerStatus{Layer: l, Cause: u.Cause.Error(), Remedy: u.Remedy}
	}
	if named, ok := errors.AsType[*layerError](err); ok && named.layer == l {
		err = named.err // the row already names the layer
	}
	return LayerStatus{Layer: l, Cause: err.Error()}
}

// InForce says which layers confine a native sandbox on this host. A layer reads
// it to cover for another that is missing, or to report the gap.
type InForce struct {
	Namespaces, Seccomp bool
	// Egress says that the sandbox is connected to a gateway.
	Egress bool
	// RootID says that commands can have the uid of the host's root, despite namespaces.
	RootID bool
	// NoUppers says that the state directory cannot hold an overlay's upper layer, so
	// that a copy-on-write workspace is a copy, despite namespaces.
	NoUppers bool
	Landlock LandlockPowers
	Broker   BrokerPowers
}

// BrokerPowers says how the caller makes socket calls for the commands of a sandbox without
// namespaces. The zero value means that it does not.
type BrokerPowers struct {
	On bool
	// MakesSockets says that it also creates the sockets, since it cannot copy theirs.
	MakesSockets bool
	// Datagrams says that it also sends their messages, so they may have datagram sockets.
	Datagrams bool
}

// LandlockPowers says what Landlock can restrict, beyond opening files. The zero
// value means that Landlock is not in force.
type LandlockPowers struct {
	ABI                        int
	Truncation, Ports, Signals bool
}

// On reports whether Landlock is in force.
func (p LandlockPowers) On() bool { return p.ABI > 0 }

// TruncationOpen reports whether Landlock alone keeps commands from the host's
// files, in a version that still lets them truncate any of those files.
func (f InForce) TruncationOpen() bool {
	return !f.Namespaces && f.Landlock.On() && !f.Landlock.Truncation
}
