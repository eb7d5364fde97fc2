package otel_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/contrib/otel"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/rootfs"
)

// rig is an observer whose spans and metrics stay in memory.
type rig struct {
	observe  func(sandbox.Event)
	tracer   trace.Tracer
	exporter *tracetest.InMemoryExporter
	reader   *sdkmetric.ManualReader
}

func newRig(t *testing.T) *rig {
	r := &rig{exporter: tracetest.NewInMemoryExporter(), reader: sdkmetric.NewManualReader()}
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSyncer(r.exporter))
	r.tracer = tracers.Tracer("test")
	var err error
	if r.observe, err = otel.Observer(tracers, sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))); err != nil {
		t.Fatal(err)
	}
	return r
}

// wantSpans compares the ended spans, each as "parent > name", its status, links and events.
func (r *rig) wantSpans(t *testing.T, want ...string) {
	t.Helper()
	names := map[trace.SpanID]string{}
	for _, span := range r.exporter.GetSpans() {
		names[span.SpanContext.SpanID()] = span.Name
	}
	var got []string
	for _, span := range r.exporter.GetSpans() {
		line := fmt.Sprint(names[span.Parent.SpanID()], " > ", span.Name, " ", span.Status.Code)
		for _, link := range span.Links {
			line += " ~" + names[link.SpanContext.SpanID()]
		}
		for _, event := range span.Events {
			line += " +" + event.Name
		}
		got = append(got, strings.ReplaceAll(line, "sandbox.", ""))
	}
	if !slices.Equal(got, want) {
		t.Errorf("\n got %q\nwant %q", got, want)
	}
}

// wantMetrics compares every series, with its sum or its number of samples.
func (r *rig) wantMetrics(t *testing.T, want ...string) {
	t.Helper()
	var all metricdata.ResourceMetrics
	if err := r.reader.Collect(t.Context(), &all); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, m := range all.ScopeMetrics[0].Metrics {
		add := func(by attribute.Set, n int64) {
			got = append(got, strings.ReplaceAll(fmt.Sprintf("%s{%s} %d", m.Name, by.Encoded(attribute.DefaultEncoder()), n), "sandbox.", ""))
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				add(point.Attributes, point.Value)
			}
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				add(point.Attributes, int64(point.Count))
			}
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("\n got %q\nwant %q", got, want)
	}
}

func TestSpansNestUnderTheCallers(t *testing.T) {
	r := newRig(t)
	sb := testbox.New(t, sandbox.WithObserver(r.observe), sandbox.WithEnv("KEY=hush-hush"), sandbox.WithWorkspace(t.TempDir(), rootfs.CopyOnWrite()))
	inTask, task := r.tracer.Start(t.Context(), "task")
	inStep, step := r.tracer.Start(inTask, "step")
	s, err := sb.Open(inTask)
	if err != nil {
		t.Fatal(err)
	}
	_, errFirst := s.Run(inTask, sandbox.Command("touch", "hush-hush"))
	_, errSecond := s.Run(inStep, sandbox.Command("touch", "new"))
	cp, errCheckpoint := s.Checkpoint(t.Context())
	changes, errChanges := s.Changes(inStep)
	if err := errors.Join(errFirst, errSecond, errCheckpoint, errChanges); err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(cp.Close(), changes.Apply(inStep), changes.Close(), sb.Close()); err != nil {
		t.Fatal(err)
	}
	step.End()
	task.End()
	r.wantSpans(t, "session > command Unset", "step > command Unset ~session", "session > checkpoint Unset", "step > apply Unset ~session",
		"task > session Unset", "task > step Unset", " > task Unset")
	first := r.exporter.GetSpans()[0]
	attributes := attribute.NewSet(first.Attributes...)
	if text := attributes.Encoded(attribute.DefaultEncoder()); !strings.Contains(text, s.ID()) || !strings.Contains(text, "[$KEY]") || !first.EndTime.After(first.StartTime) {
		t.Errorf("the first command has %s, from %v to %v", text, first.StartTime, first.EndTime)
	}
	r.wantMetrics(t,
		"command.cpu.time{failed=false,reason=exited} 2", "command.duration{failed=false,reason=exited} 2", "command.memory.peak{failed=false,reason=exited} 2",
		"operation.duration{failed=false,operation=apply} 1", "operation.duration{failed=false,operation=checkpoint} 1", "sessions.active{} 0")
}

func TestRefusalsAndMissingEvents(t *testing.T) {
	r := newRig(t)
	denial := &sandbox.Denial{Kind: sandbox.DeniedSyscall, Name: "ptrace", Count: 2}
	for _, e := range []sandbox.Event{
		{Kind: sandbox.EventDenial, Denial: denial}, // before any open
		{Kind: sandbox.EventOpen},
		{Kind: sandbox.EventStart, Command: 1},
		{Kind: sandbox.EventDenial, Command: 1, Denial: denial},
		{Kind: sandbox.EventExit, Command: 1, Reason: sandbox.TimedOut, ExitCode: 137},
		{Kind: sandbox.EventDenial, Command: 1, Denial: denial},
		{Kind: sandbox.EventNetwork, Network: &sandbox.NetworkDecision{Host: "a.test"}},
		{Kind: sandbox.EventNetwork, Network: &sandbox.NetworkDecision{Host: "b.test"}},
		{Kind: sandbox.EventStart, Command: 2}, // whose exit is dropped
		{Kind: sandbox.EventDropped, Count: 7},
		{Kind: "from a later version"},
		{Kind: sandbox.EventClose},
	} {
		e.Session = "one"
		r.observe(e)
	}
	r.wantSpans(t, "session > command Error +denial", "session > command Unset", " > session Unset +denial +network +network +dropped")
	r.wantMetrics(t,
		"command.cpu.time{failed=true,reason=timed_out} 1", "command.duration{failed=true,reason=timed_out} 1", "command.memory.peak{failed=true,reason=timed_out} 1",
		"denials{denial.kind=syscall} 6", "events.dropped{} 7", "network.decisions{network.allowed=false} 2", "sessions.active{} 0")
}
