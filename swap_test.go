package sandbox

import (
	"github.com/sandbox/sandbox/internal/engine"
	"github.com/sandbox/sandbox/internal/spec"
)

// SwapEngine lets a test reach a backend that New would not choose on this host.
func SwapEngine(sb *Sandbox, swap func(engine.Engine, spec.Spec) engine.Engine) {
	sb.engine = swap(sb.engine, sb.config.Spec)
}
