package otel

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandbox/sandbox"
)

// spans holds the spans that have not ended. Any event may have been dropped, so none is
// taken to have come before.
type spans struct {
	tracer trace.Tracer

	mu       sync.Mutex
	sessions map[string]*session
}

type session struct {
	span     trace.Span
	opener   trace.SpanContext // the caller's span at the opening
	commands map[int]trace.Span
}

func (s *spans) record(e sandbox.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	in, at := s.sessions[e.Session], trace.WithTimestamp(e.Time)
	switch {
	case e.Kind == sandbox.EventOpen:
		s.sessions[e.Session] = &session{
			span: s.start(nil, e, "session", e.Time), opener: trace.SpanContextFromContext(e.Context()), commands: map[int]trace.Span{},
		}
	case e.Kind == sandbox.EventCheckpoint, e.Kind == sandbox.EventRestore:
		end(s.start(in, e, string(e.Kind), e.Time.Add(-e.Duration)), e)
	case e.Kind == sandbox.EventApply:
		end(s.start(in, e, "apply", e.Time.Add(-e.Duration), attribute.Int("sandbox.apply.paths", e.Count)), e)
	case in == nil:
	case e.Kind == sandbox.EventStart:
		in.commands[e.Command] = s.start(in, e, "command", e.Time,
			attribute.Int("sandbox.command.id", e.Command), attribute.StringSlice("process.command_args", e.Args))
	case e.Kind == sandbox.EventExit && in.commands[e.Command] != nil:
		span := in.commands[e.Command]
		delete(in.commands, e.Command)
		span.SetAttributes(attribute.String("sandbox.reason", reason(e)))
		if e.Reason != "" {
			span.SetAttributes(attribute.Int("process.exit.code", e.ExitCode))
		}
		end(span, e)
	case e.Kind == sandbox.EventDenial:
		d := e.Denial
		in.spanOf(e).AddEvent("sandbox.denial", at, trace.WithAttributes(
			attribute.String("sandbox.denial.kind", string(d.Kind)), attribute.String("sandbox.denial.name", d.Name),
			attribute.String("sandbox.denial.detail", d.Detail), attribute.Int("sandbox.denial.count", d.Count)))
	case e.Kind == sandbox.EventNetwork:
		n := e.Network
		in.spanOf(e).AddEvent("sandbox.network", at, trace.WithAttributes(
			attribute.String("server.address", n.Host), attribute.Int("server.port", n.Port),
			attribute.Bool("sandbox.network.allowed", n.Allowed), attribute.String("sandbox.network.rule", n.Rule)))
	case e.Kind == sandbox.EventDropped:
		in.span.AddEvent("sandbox.dropped", at, trace.WithAttributes(attribute.Int("sandbox.dropped.count", e.Count)))
	case e.Kind == sandbox.EventClose:
		for _, span := range in.commands {
			span.End(at)
		}
		delete(s.sessions, e.Session)
		end(in.span, e)
	}
}

// start begins a span of the call behind e. in is nil if the session has no span.
func (s *spans) start(in *session, e sandbox.Event, name string, at time.Time, attributes ...attribute.KeyValue) trace.Span {
	ctx := e.Context()
	options := []trace.SpanStartOption{
		trace.WithTimestamp(at), trace.WithAttributes(attribute.String("sandbox.session.id", e.Session)), trace.WithAttributes(attributes...),
	}
	switch caller := trace.SpanContextFromContext(ctx); {
	case in == nil:
	case !caller.IsValid() || caller.Equal(in.opener):
		ctx = trace.ContextWithSpan(ctx, in.span)
	default:
		options = append(options, trace.WithLinks(trace.Link{SpanContext: in.span.SpanContext()}))
	}
	_, span := s.tracer.Start(ctx, "sandbox."+name, options...)
	return span
}

func (s *session) spanOf(e sandbox.Event) trace.Span {
	if span := s.commands[e.Command]; span != nil {
		return span
	}
	return s.span
}

func end(span trace.Span, e sandbox.Event) {
	if failed(e) {
		span.SetStatus(codes.Error, cmp.Or(e.Error, fmt.Sprintf("%s with status %d", e.Reason, e.ExitCode)))
	}
	span.End(trace.WithTimestamp(e.Time))
}
