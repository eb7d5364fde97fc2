// Package testbox holds the helpers with which this module's tests open sandboxes
// and run commands through the public API. Unlike the public sandboxtest package,
// it skips through testenv.
//
// It is separate from testenv because it imports the root package. The packages
// that the root imports use testenv in their tests, so that would be a cycle.
package testbox

import (
	"cmp"
	"errors"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// New returns a sandbox that closes with the test, or skips as [SkipIfUnsupported] does.
func New(t testing.TB, opts ...sandbox.Option) *sandbox.Sandbox {
	t.Helper()
	sb, err := sandbox.New(opts...)
	SkipIfUnsupported(t, err)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := sb.Close(); err != nil {
			t.Errorf("close: %v", err)
		}
	})
	return sb
}

// SkipIfUnsupported skips the test if err says that the host lacks a layer, with
// that layer's name as the need.
func SkipIfUnsupported(t testing.TB, err error) {
	t.Helper()
	if u, ok := errors.AsType[*sandbox.UnsupportedError](err); ok {
		testenv.Lacks(t, cmp.Or(string(u.Layer), "helper"), err.Error())
	}
}
