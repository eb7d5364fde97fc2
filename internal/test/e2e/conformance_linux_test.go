package e2e

import (
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/backend/conformance"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// TestConformance runs the suite on each set-up of the native backend.
func TestConformance(t *testing.T) {
	t.Run("default", func(t *testing.T) { conformance.Run(t, conformance.Backend{}) })
	t.Run("no namespaces", func(t *testing.T) {
		conformance.Run(t, conformance.Backend{Options: options{sandbox.Without(sandbox.Namespaces)}, NoOverlay: true})
	})
	t.Run("disabled", func(t *testing.T) {
		testenv.Slow(t)
		testenv.Heavy(t)
		conformance.Run(t, conformance.Backend{Options: options{sandbox.Disabled()}, NoOverlay: true, Unconfined: true})
	})
	t.Run("pooled", func(t *testing.T) {
		testenv.Slow(t)
		testenv.Heavy(t)
		conformance.Run(t, conformance.Backend{Options: options{sandbox.WithPool(2)}})
	})
}
