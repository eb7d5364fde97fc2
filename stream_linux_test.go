package sandbox_test

import (
	"bytes"
	"errors"
	"hash/crc32"
	"io"
	"os"
	"runtime"
	"testing"

	"github.com/sandbox/sandbox"
	"github.com/sandbox/sandbox/internal/test/testbox"
	"github.com/sandbox/sandbox/internal/test/testenv"
)

// The guest's half runs in this process too, so its memory counts. The other tests of this
// package are not parallel, and add nothing.
func TestLargeFileTakesFlatMemory(t *testing.T) {
	testenv.Slow(t)
	testenv.Heavy(t)
	t.Run("native", func(t *testing.T) { passLargeFile(t, testbox.New(t, sandbox.WithWorkspace(t.TempDir())), 1<<30) })
	t.Run("guest protocol", func(t *testing.T) {
		sb, _ := newOverProtocol(t)
		passLargeFile(t, sb, 256<<20)
	})
}

func passLargeFile(t *testing.T, sb *sandbox.Sandbox, size int) {
	s, ctx, host := testbox.Open(t, sb), t.Context(), t.TempDir()+"/large"
	block := bytes.Repeat([]byte("not a hole "), 100_000)[:1<<20]
	written, read := crc32.NewIEEE(), crc32.NewIEEE()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)

	w, err := s.Create(ctx, "first", 0o644)
	if err != nil {
		t.Fatal(err)
	}
	for i := range size / len(block) {
		block[0] = byte(i)
		_, _ = io.MultiWriter(w, written).Write(block) // Close reports an error
	}
	err = errors.Join(w.Close(), s.CopyOut(ctx, "first", host), s.Remove(ctx, "first"), s.CopyIn(ctx, host, "second"), os.Remove(host))
	if err != nil {
		t.Fatal(err)
	}
	r, err := s.Open(ctx, "second")
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	n, err := io.CopyBuffer(read, r, block)

	runtime.ReadMemStats(&after)
	if err != nil || n != int64(size) || read.Sum32() != written.Sum32() {
		t.Errorf("read back %d bytes with another checksum, %v", n, err)
	}
	allocated := after.TotalAlloc - before.TotalAlloc
	t.Logf("%d KiB allocated for %d MiB", allocated>>10, size>>20)
	if allocated > 16<<20 {
		t.Error("that is over 16 MiB")
	}
}
