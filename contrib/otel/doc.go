// Package otel turns a sandbox's events into OpenTelemetry spans and metrics.
//
//	observe, err := otel.Observer(tracerProvider, meterProvider)
//	sb, err := sandbox.New(sandbox.WithObserver(observe))
//
// Close the Sandbox before you shut the providers down, so that its last events reach them.
//
// # Spans
//
//	sandbox.session     from a session's opening to its close
//	sandbox.command     from a command's start to its exit
//	sandbox.checkpoint, sandbox.restore, sandbox.apply
//
// Each span is a child of the span in the context that its call was given, and links to its
// session's. If that context has no span, or the one that the session was opened under, the
// session's span is the parent. A wrapped command has no context, so it starts a trace.
//
// Denials and network decisions are events of their command's span. If that is not known, or has
// ended, they go to the session's. Spans have a command's arguments, masked as in [sandbox.Event].
//
// # Metrics
//
//	sandbox.sessions.active      sessions that are open
//	sandbox.command.duration     seconds, by sandbox.reason and sandbox.failed
//	sandbox.command.cpu.time     seconds, by the same
//	sandbox.command.memory.peak  bytes, by the same
//	sandbox.operation.duration   seconds, by sandbox.operation and sandbox.failed
//	sandbox.denials              by sandbox.denial.kind
//	sandbox.network.decisions    by sandbox.network.allowed
//	sandbox.events.dropped       events that the observer missed
//
// Each attribute of a metric has a few fixed values. None is an id, a host or a command.
package otel
