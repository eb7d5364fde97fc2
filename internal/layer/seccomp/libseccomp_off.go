//go:build !(linux && cgo && libseccomp)

package seccomp

import (
	"errors"
)

// libseccomp fails in a build without the library. The error is deliberately not a
// spec.UnsupportedError, or Optional would turn a wrong build into a run without a
// filter.
func (p *Program) libseccomp() (*delegated, error) {
	return nil, errors.New("this program was built without libseccomp: install libseccomp-dev and build with cgo and -tags libseccomp, or use the built-in compiler")
}
