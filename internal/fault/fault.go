// Package fault holds the errors that every layer shares.
package fault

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

// Unsupported says that this host cannot enforce a layer. It matches
// ErrUnsupported.
type Unsupported struct {
	Layer  string // as in Without and Optional
	Cause  error
	Remedy string // an instruction, without a full stop
}

func (e *Unsupported) Error() string {
	msg := e.Layer + ": " + e.Cause.Error()
	if e.Remedy != "" {
		msg += "; " + e.Remedy
	}
	return msg
}

func (e *Unsupported) Unwrap() []error { return []error{ErrUnsupported, e.Cause} }

// Conflict returns an error that matches ErrConflict.
func Conflict(reason string) error { return fmt.Errorf("%w: %s", ErrConflict, reason) }

// Kept is a failure after which the commands' work was kept in Dir.
type Kept struct {
	Err error
	Dir string
}

func (e *Kept) Error() string { return e.Err.Error() + "; what the commands wrote is kept in " + e.Dir }
func (e *Kept) Unwrap() error { return e.Err }
