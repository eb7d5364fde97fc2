//go:build linux && !(cgo && libseccomp)

package seccomp

import (
	"errors"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/spec"
)

func TestLibseccompNeedsItsTag(t *testing.T) {
	_, err := Compile(spec.Profile{}.WithLibseccomp(), Options{})
	if err == nil || !strings.Contains(err.Error(), "-tags libseccomp") || errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v, want an error that names the tag and that Optional does not pass over", err)
	}
}
