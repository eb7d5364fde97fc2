package otel_test

import (
	"context"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/contrib/otel"
)

func ExampleObserver() {
	exporter := tracetest.NewInMemoryExporter() // a real program has an OTLP exporter here
	tracers := sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter))

	observe, err := otel.Observer(tracers, nil)
	if err != nil {
		log.Fatal(err)
	}
	sb, err := sandbox.New(sandbox.WithObserver(observe))
	if err != nil {
		log.Fatal(err)
	}
	ctx, task := tracers.Tracer("agent").Start(context.Background(), "task")
	if _, err := sb.Run(ctx, sandbox.Shell("exit 3")); err != nil {
		log.Fatal(err)
	}
	if err := sb.Close(); err != nil { // which waits for the observer
		log.Fatal(err)
	}
	task.End()

	for _, span := range exporter.GetSpans() {
		fmt.Println(span.Name, span.Status.Code, span.SpanContext.TraceID() == task.SpanContext().TraceID())
	}
	// Output:
	// sandbox.command Error true
	// sandbox.session Unset true
	// task Unset true
}
