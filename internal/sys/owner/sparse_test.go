package owner

import (
	"bytes"
	"os"
	"slices"
	"testing"
	"testing/iotest"
)

func TestCopySparse(t *testing.T) {
	hole, text := make([]byte, 2*Chunk), []byte("text")
	for name, data := range map[string][]byte{
		"empty": nil, "text": text, "hole": hole, "hole last": slices.Concat(text, hole), "hole between": slices.Concat(text, hole, text),
	} {
		for _, extra := range []int64{0, 5} { // a source may be shorter than stated
			f, err := os.Create(t.TempDir() + "/f")
			if err != nil {
				t.Fatal(err)
			}
			n, err := CopySparse(t.Context(), f, 0, iotest.HalfReader(bytes.NewReader(data)), int64(len(data))+extra)
			f.Close()
			if got, _ := os.ReadFile(f.Name()); err != nil || n != int64(len(data)) || !bytes.Equal(got, data) {
				t.Errorf("%s: copied %d of %d bytes into %d, %v", name, n, len(data), len(got), err)
			}
		}
	}
}
