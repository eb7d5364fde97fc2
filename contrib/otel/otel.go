package otel

import (
	"errors"
	"fmt"

	global "go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandbox/sandbox"
)

const scope = "github.com/sandbox/sandbox/contrib/otel"

// Observer returns an observer for [sandbox.WithObserver], which any number of Sandboxes may
// share. A nil provider stands for the global one.
func Observer(tracers trace.TracerProvider, meters metric.MeterProvider) (func(sandbox.Event), error) {
	if tracers == nil {
		tracers = global.GetTracerProvider()
	}
	if meters == nil {
		meters = global.GetMeterProvider()
	}
	m, errs := newMetrics(meters.Meter(scope))
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("sandbox: otel: %w", err)
	}
	s := &spans{tracer: tracers.Tracer(scope), sessions: map[string]*session{}}
	return func(e sandbox.Event) {
		m.record(e)
		s.record(e)
	}, nil
}

// failed reports whether an event is about a call or a command that did not succeed.
func failed(e sandbox.Event) bool { return e.Error != "" || e.ExitCode != 0 }

// reason is an exit's Reason, with a word for a command that did not start.
func reason(e sandbox.Event) string {
	if e.Reason == "" {
		return "not_started"
	}
	return string(e.Reason)
}
