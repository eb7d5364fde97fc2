//go:build !(linux && cgo && libseccomp)

package seccomp

import (
	"errors"
)

// The error is not spec.UnsupportedError: Optional must not turn a wrong build
// into a run without a filter.
func (p *Program) libseccomp() (*delegated, error) {
	return nil, errors.New("this program was built without libseccomp: install libseccomp-dev and build with cgo and -tags libseccomp, or use the built-in compiler")
}
