//go:build unix && !linux

package e2e

import (
	"testing"

	"github.com/sandbox/sandbox/internal/backend/conformance"
)

// Outside Linux, Disabled selects the unconfined backend, and there is no other.
func TestConformance(t *testing.T) { conformance.Run(t, conformance.Unconfined()) }
