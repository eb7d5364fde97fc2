package e2e

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/firecracker"
	"github.com/sandbox/sandbox/internal/backend/microvm/vmtest"
)

// poolWatch is a log handler that signals when the pool has a new microVM ready.
type poolWatch struct {
	slog.Handler
	ready chan struct{}
}

func (poolWatch) Enabled(context.Context, slog.Level) bool { return true }

func (w poolWatch) Handle(_ context.Context, r slog.Record) error {
	if strings.Contains(r.Message, "pooled microVM is ready") {
		w.ready <- struct{}{}
	}
	return nil
}

// BenchmarkMicroVMStart times Run of a command that does nothing, for each way of
// starting the default machine. On a host with one processor, the guests get one
// too.
func BenchmarkMicroVMStart(b *testing.B) {
	watch := poolWatch{slog.DiscardHandler, make(chan struct{}, 4)}
	type way struct {
		name  string
		start firecracker.Start
		opts  []sandbox.Option
		sb    *sandbox.Sandbox
		times []time.Duration
	}
	cold, file, uffd := &way{name: "cold boot", start: firecracker.Boot}, &way{name: "file restore"}, &way{name: "uffd restore", start: firecracker.RestoreUFFD}
	pooled := &way{name: "pooled", opts: []sandbox.Option{sandbox.WithPool(1), sandbox.WithLogger(slog.New(watch))}}
	ways := []*way{cold, file, uffd, pooled}
	state := b.TempDir()
	for _, w := range ways {
		vm := vmtest.Config(b, w.start)
		vm.VCPUs, vm.Memory = min(2, runtime.NumCPU()), 0
		w.sb = newSandbox(b, append(w.opts, sandbox.WithMicroVM(vm), sandbox.WithStateDir(state))...)
		output(b, w.sb, "true") // uses up the machine that New started
	}
	// One run's background work must be over before the next run is timed.
	awaitIdle := func(w *way, took time.Duration) {
		if w == pooled {
			<-watch.ready
		}
		// A machine is destroyed after it has given its result, and its directory is removed
		// last.
		eventually(b, "only the pooled machine is left", func() bool {
			dirs, _ := os.ReadDir(state)
			return len(dirs) <= 1
		})
		time.Sleep(50*time.Millisecond + took/10)
	}
	awaitIdle(pooled, 0)
	for b.Loop() {
		for _, w := range ways {
			began := time.Now()
			res := runCmd(b, w.sb, sandbox.Command("true"))
			took := time.Since(began)
			if res.ExitCode != 0 {
				b.Fatal(res.Err())
			}
			w.times = append(w.times, took)
			awaitIdle(w, took)
		}
	}
	median := func(w *way) float64 {
		slices.Sort(w.times)
		return w.times[len(w.times)/2].Seconds() * 1000
	}
	b.ReportMetric(0, "ns/op")
	for _, row := range []struct{ way, peer *way }{{cold, cold}, {file, cold}, {uffd, file}, {pooled, cold}} {
		w := row.way
		fmt.Printf("%-13s median %8.1f ms, slowest of %d %8.1f ms, %.3f × %s\n",
			w.name, median(w), len(w.times), slices.Max(w.times).Seconds()*1000, median(w)/median(row.peer), row.peer.name)
	}
}
