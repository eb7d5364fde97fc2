package owner

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
)

const chunk = 128 << 10

var (
	chunks = sync.Pool{New: func() any { return new([chunk]byte) }}
	zeros  [chunk]byte
)

// CopySparse copies up to size bytes to a part of dst that was never written,
// and returns how many src had. Runs of zeros stay holes, so that a sparse file
// costs its copier no more disk than it cost its maker.
func CopySparse(ctx context.Context, dst io.WriterAt, at int64, src io.Reader, size int64) (int64, error) {
	buf := chunks.Get().(*[chunk]byte)
	defer chunks.Put(buf)
	var done, written int64
	for ended := false; done < size && !ended; {
		if err := ctx.Err(); err != nil {
			return done, err
		}
		n, want := 0, int(min(size-done, chunk))
		for n < want && !ended {
			more, err := src.Read(buf[n:want])
			n += more
			if ended = errors.Is(err, io.EOF); err != nil && !ended {
				return done, err
			}
		}
		if !bytes.Equal(buf[:n], zeros[:n]) {
			if _, err := dst.WriteAt(buf[:n], at+done); err != nil {
				return done, err
			}
			written = done + int64(n)
		}
		done += int64(n)
	}
	if written == done {
		return done, nil
	}
	_, err := dst.WriteAt(zeros[:1], at+done-1) // gives the file its length
	return done, err
}
