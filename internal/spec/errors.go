package spec

import (
	"errors"
	"fmt"
)

// The root package exports these under the same names.
var (
	ErrUnsupported = fmt.Errorf("not supported on this host: %w", errors.ErrUnsupported)
	ErrConflict    = errors.New("conflicting options")
	ErrClosed      = errors.New("closed")
)

// UnsupportedError says that this host cannot enforce a layer. It matches
// ErrUnsupported. It is the public sandbox.UnsupportedError, so its exported
// fields and methods are part of the API.
type UnsupportedError struct {
	// Layer is what the host lacks. It is empty if the obstacle is not a layer,
	// such as an operating system other than Linux.
	Layer Layer
	// Cause is what the host refused or does not have.
	Cause error
	// Remedy says what to do about it, as an instruction without a full stop. It
	// is empty if nothing helps.
	Remedy string
}

func (e *UnsupportedError) Error() string {
	msg := fmt.Sprint(e.Cause)
	if e.Layer != "" {
		msg = string(e.Layer) + ": " + msg
	}
	if e.Remedy != "" {
		msg += "; " + e.Remedy
	}
	return msg
}

// Unwrap returns ErrUnsupported and the cause.
func (e *UnsupportedError) Unwrap() []error {
	if e.Cause == nil {
		return []error{ErrUnsupported}
	}
	return []error{ErrUnsupported, e.Cause}
}

// Lacks reports whether err says that the host cannot enforce l.
func Lacks(err error, l Layer) bool {
	u, ok := errors.AsType[*UnsupportedError](err)
	return ok && u.Layer == l
}

// InLayer puts a layer's name in front of err, unless err is nil or already has it.
func InLayer(l Layer, err error) error {
	named, ok := errors.AsType[*layerError](err)
	if err == nil || ok && named.layer == l || Lacks(err, l) {
		return err
	}
	return &layerError{l, err}
}

type layerError struct {
	layer Layer
	err   error
}

func (e *layerError) Error() string { return string(e.layer) + ": " + e.err.Error() }
func (e *layerError) Unwrap() error { return e.err }

// Conflict returns an error that matches ErrConflict.
func Conflict(reason string) error { return fmt.Errorf("%w: %s", ErrConflict, reason) }

// Kept is a failure after which the commands' work was kept in Dir.
type Kept struct {
	Err error
	Dir string
}

func (e *Kept) Error() string { return e.Err.Error() + "; what the commands wrote is kept in " + e.Dir }
func (e *Kept) Unwrap() error { return e.Err }
