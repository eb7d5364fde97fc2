// Package compressed reads streams in gzip, zstd, xz and bzip2.
package compressed

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
)

// MaxWindow bounds zstd and xz, whose streams name the memory that they need.
const MaxWindow = 128 << 20

// Open detects the compression from the first bytes, since names and media types are often
// wrong. A stream without any is passed through.
func Open(r io.Reader) (plain io.ReadCloser, compressed bool, err error) {
	br := bufio.NewReaderSize(r, 256<<10)
	head, _ := br.Peek(10) // an error comes again with the next read
	switch starts := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }; {
	case starts("\x1f\x8b\x08"):
		z, err := gzip.NewReader(br)
		return z, true, err
	case starts("\x28\xb5\x2f\xfd"), len(head) > 4 && head[0]&0xf0 == 0x50 && string(head[1:4]) == "\x2a\x4d\x18":
		z, err := zstd.NewReader(br, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(MaxWindow))
		if err != nil {
			return nil, true, err
		}
		return z.IOReadCloser(), true, nil
	case starts("\xfd7zXZ\x00"):
		z, err := xz.NewReader(br, MaxWindow)
		return io.NopCloser(z), true, err
	case starts("BZh") && bytes.HasSuffix(head, []byte("1AY&SY")):
		return io.NopCloser(bzip2.NewReader(br)), true, nil
	}
	return io.NopCloser(br), false, nil
}
