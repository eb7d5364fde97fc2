package owner

import (
	"errors"
	"os"
	"slices"
	"testing"
)

// Reading the zeros of this file would take an hour.
func TestEachChunkReadsNoHole(t *testing.T) {
	const size, middle = 1<<42 + 5, 1<<41 + 7
	f, err := os.Create(t.TempDir() + "/f")
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	_, err = f.WriteAt([]byte("x"), middle)
	if err := errors.Join(err, f.Truncate(size)); err != nil {
		t.Fatal(err)
	}
	var found []int64
	n, err := EachChunk(t.Context(), f, size+Chunk, func(at int64, chunk []byte) error {
		found = append(found, at+int64(slices.Index(chunk, 'x')))
		return nil
	})
	if n != size || err != nil || !slices.Equal(found, []int64{middle}) {
		t.Errorf("read %d bytes with data at %v, %v", n, found, err)
	}
}
