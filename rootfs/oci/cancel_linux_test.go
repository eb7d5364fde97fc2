package oci_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"testing"

	it "github.com/sandbox/sandbox/internal/layer/rootfs/image/imagetest"
	"github.com/sandbox/sandbox/internal/test/testenv"
	"github.com/sandbox/sandbox/rootfs/oci"
)

// Empty gzip members are read and give nothing, so no output marks the time.
func TestOpenStopsWhileReadingPadding(t *testing.T) {
	testenv.Slow(t)
	zip := func(data []byte) []byte {
		var buf bytes.Buffer
		w := gzip.NewWriter(&buf)
		_, err := w.Write(data)
		it.Must(t, errors.Join(err, w.Close()))
		return buf.Bytes()
	}
	archive := append(zip(it.Tar(t, it.File("etc/f", noise(4<<20)))), bytes.Repeat(zip(nil), 1<<18)...)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var last oci.Progress
	s := newStore(t)
	_, err := oci.Open(ctx, write(t, "root.tar.gz", archive), oci.WithStore(s.dir), oci.WithProgress(func(p oci.Progress) {
		if last = p; p.Done > 5<<20 {
			cancel()
		}
	}))
	if !errors.Is(err, context.Canceled) || last.Done > 6<<20 {
		t.Errorf("got %v at %+v", err, last)
	}
	s.isEmpty()
}
