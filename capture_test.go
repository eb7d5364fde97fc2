package sandbox

import (
	"bytes"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestCaptureKeepsHeadAndTail(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := capture{limit: rapid.IntRange(1, 40).Draw(t, "limit")}
		var all []byte
		for _, chunk := range rapid.SliceOf(rapid.SliceOfN(rapid.Byte(), 0, 60)).Draw(t, "chunks") {
			_, _ = c.Write(chunk)
			all = append(all, chunk...)
		}
		want := all
		if len(all) > c.limit {
			want = slices.Concat(all[:c.limit/2], all[len(all)-(c.limit-c.limit/2):])
		}
		if got, dropped := c.result(); !bytes.Equal(got, want) || dropped != int64(len(all)-len(want)) {
			t.Fatalf("kept %v and dropped %d, want %v of %d", got, dropped, want, len(all))
		}
	})
}
