package proto

import (
	"bytes"
	"io"
	"io/fs"
	"strings"
	"testing"

	"github.com/sandbox/sandbox/internal/sys/filetree"
)

// The runs of a guest's file are in order and inside its size, and a tree that decodes can be passed on.
func FuzzTree(f *testing.F) {
	for _, size := range []int64{1 << 40, filetree.Unknown} {
		var stream bytes.Buffer
		visit := encodeTree(&stream)
		_ = visit(&filetree.Entry{Path: ".", Mode: fs.ModeDir})
		_ = visit(&filetree.Entry{Path: "sparse", Size: size, Content: func(put func(int64, *io.LimitedReader) error) (int64, error) {
			_ = put(0, &io.LimitedReader{R: strings.NewReader("ab"), N: 2})
			return 1 << 40, put(1<<30, &io.LimitedReader{R: strings.NewReader("c"), N: 1})
		}})
		_ = visit(&filetree.Entry{Path: "l", Mode: fs.ModeSymlink, Target: "sparse"})
		f.Add(stream.Bytes())
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		_ = decodeTree(bytes.NewReader(stream))(func(e *filetree.Entry) error {
			if len(e.Path) > maxPath || len(e.Target) > maxPath || (e.Content == nil) != (e.Size == 0) {
				t.Fatalf("the entry %+v", e)
			}
			if e.Content == nil {
				return nil
			}
			var end int64
			length, err := e.Content(func(offset int64, data *io.LimitedReader) error {
				if offset < end || offset+data.N < offset || e.Size != filetree.Unknown && offset+data.N > e.Size {
					t.Errorf("%d bytes at %d follow %d, in a file of %d", data.N, offset, end, e.Size)
				}
				end = offset + data.N
				_, err := io.Copy(io.Discard, data)
				return err
			})
			if err == nil && (length < end || e.Size != filetree.Unknown && length > e.Size) {
				t.Errorf("a file of %d has data up to %d, and the length %d", e.Size, end, length)
			}
			return err
		})
		var passed bytes.Buffer
		if decodeTree(bytes.NewReader(stream))(encodeTree(&passed)) != nil {
			return
		}
		if err := decodeTree(bytes.NewReader(passed.Bytes()))(func(*filetree.Entry) error { return nil }); err != nil {
			t.Errorf("%q became %q: %v", stream, &passed, err)
		}
	})
}
