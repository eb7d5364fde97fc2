package sandbox

import (
	"github.com/sandbox/sandbox/internal/backend"
	"github.com/sandbox/sandbox/internal/spec"
)

// SwapEngine lets a test reach a backend that New would not choose on this host.
func SwapEngine(sb *Sandbox, swap func(backend.Engine, spec.Spec) backend.Engine) {
	sb.engine = swap(sb.engine, sb.config.Spec)
}
