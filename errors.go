package sandbox

import (
	"github.com/sandbox/sandbox/internal/spec"
)

var (
	// ErrUnsupported means that this host cannot enforce a layer that the options ask
	// for. It wraps [errors.ErrUnsupported]. [UnsupportedError] has the details.
	ErrUnsupported = spec.ErrUnsupported
	// ErrConflict means that the options contradict each other, or ask for something
	// that the layers in use cannot enforce. A conflict between edits is a
	// *rootfs.ConflictError instead.
	ErrConflict = spec.ErrConflict
	// ErrClosed means that the [Sandbox] or [Session] has been closed.
	ErrClosed = spec.ErrClosed
)

// UnsupportedError gives the details of an error that matches [ErrUnsupported]. Get it with
// [errors.As], as a *UnsupportedError. It has three fields:
//
//	Layer  Layer  // what the host lacks; empty if the obstacle is not a layer
//	Cause  error  // what the host refused or does not have
//	Remedy string // what to do about it; empty if nothing helps
type UnsupportedError = spec.UnsupportedError

// prefix marks an error as this package's. Each exported function applies it once.
func prefix(err error) error { return spec.Prefix(err) }
