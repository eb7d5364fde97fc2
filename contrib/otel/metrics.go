package otel

import (
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/sandbox/sandbox"
)

type metrics struct {
	sessions                     metric.Int64UpDownCounter
	wall, cpu, memory, operation metric.Float64Histogram
	denials, decisions, dropped  metric.Int64Counter
}

func newMetrics(meter metric.Meter) (m *metrics, errs []error) {
	// The default buckets are made for milliseconds.
	bounds := map[string][]float64{
		"s":  {0.001, 0.005, 0.025, 0.1, 0.5, 1, 5, 15, 60, 300, 1800},
		"By": {4 << 20, 16 << 20, 64 << 20, 256 << 20, 1 << 30, 4 << 30, 16 << 30},
	}
	histogram := func(name, unit, about string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithUnit(unit), metric.WithDescription(about), metric.WithExplicitBucketBoundaries(bounds[unit]...))
		errs = append(errs, err)
		return h
	}
	counter := func(name, unit, about string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(about))
		errs = append(errs, err)
		return c
	}
	sessions, err := meter.Int64UpDownCounter("sandbox.sessions.active", metric.WithUnit("{session}"), metric.WithDescription("Sessions that are open."))
	m = &metrics{
		sessions:  sessions,
		wall:      histogram("sandbox.command.duration", "s", "How long a command ran."),
		cpu:       histogram("sandbox.command.cpu.time", "s", "The CPU time that a command used."),
		memory:    histogram("sandbox.command.memory.peak", "By", "The most memory that a command used."),
		operation: histogram("sandbox.operation.duration", "s", "How long a checkpoint, a restore or an apply took."),
		denials:   counter("sandbox.denials", "{denial}", "Actions that the sandbox refused."),
		decisions: counter("sandbox.network.decisions", "{decision}", "Verdicts of the egress gateway."),
		dropped:   counter("sandbox.events.dropped", "{event}", "Events that the observer missed."),
	}
	return m, append(errs, err)
}

func (m *metrics) record(e sandbox.Event) {
	ctx, outcome := e.Context(), attribute.Bool("sandbox.failed", failed(e))
	switch e.Kind {
	case sandbox.EventOpen:
		m.sessions.Add(ctx, 1)
	case sandbox.EventClose:
		m.sessions.Add(ctx, -1)
	case sandbox.EventExit:
		by := metric.WithAttributes(attribute.String("sandbox.reason", reason(e)), outcome)
		m.wall.Record(ctx, e.Usage.WallTime.Seconds(), by)
		m.cpu.Record(ctx, e.Usage.CPUTime.Seconds(), by)
		m.memory.Record(ctx, float64(e.Usage.PeakMemory), by)
	case sandbox.EventCheckpoint, sandbox.EventRestore, sandbox.EventApply:
		m.operation.Record(ctx, e.Duration.Seconds(), metric.WithAttributes(attribute.String("sandbox.operation", string(e.Kind)), outcome))
	case sandbox.EventDenial:
		m.denials.Add(ctx, int64(e.Denial.Count), metric.WithAttributes(attribute.String("sandbox.denial.kind", string(e.Denial.Kind))))
	case sandbox.EventNetwork:
		m.decisions.Add(ctx, 1, metric.WithAttributes(attribute.Bool("sandbox.network.allowed", e.Network.Allowed)))
	case sandbox.EventDropped:
		m.dropped.Add(ctx, int64(e.Count))
	}
}
