package owner

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"sync"
)

// Chunk is the unit in which content is read, and in which zeros are left out.
const Chunk = 128 << 10

var (
	chunks = sync.Pool{New: func() any { return new([Chunk]byte) }}
	zeros  [Chunk]byte
)

// AllZeros reports whether every byte of a chunk is zero.
func AllZeros(chunk []byte) bool { return bytes.Equal(chunk, zeros[:len(chunk)]) }

// EachChunk reads up to size bytes, calls use for each chunk that is not all
// zeros, and returns how many bytes src had. Every chunk starts at a multiple of
// Chunk. The holes of an *os.File are not read, so they cost no time.
func EachChunk(ctx context.Context, src io.Reader, size int64, use func(at int64, chunk []byte) error) (int64, error) {
	buf := chunks.Get().(*[Chunk]byte)
	defer chunks.Put(buf)
	file, _ := src.(*os.File)
	var done int64
	for ended := false; done < size && !ended; {
		if err := ctx.Err(); err != nil {
			return done, err
		}
		n, want := 0, int(min(size-done, Chunk))
		for n < want && !ended {
			more, err := src.Read(buf[n:want])
			n += more
			ended = errors.Is(err, io.EOF)
			if err != nil && !ended {
				return done, err
			}
		}
		var skipped int64
		var err error
		if !AllZeros(buf[:n]) {
			err = use(done, buf[:n])
		} else if file != nil && n == Chunk {
			skipped, err = skipHole(file, size-done-Chunk)
		}
		if err != nil {
			return done, err
		}
		done += int64(n) + skipped
	}
	return done, nil
}

// CopySparse copies up to size bytes to a part of dst that was never written, and
// returns how many src had. Chunks of zeros become holes, so that copying a huge sparse
// file does not fill the disk.
func CopySparse(ctx context.Context, dst io.WriterAt, at int64, src io.Reader, size int64) (int64, error) {
	var written int64
	done, err := EachChunk(ctx, src, size, func(offset int64, chunk []byte) error {
		written = offset + int64(len(chunk))
		_, err := dst.WriteAt(chunk, at+offset)
		return err
	})
	if err != nil || written == done {
		return done, err
	}
	_, err = dst.WriteAt(zeros[:1], at+done-1) // gives the file its length
	return done, err
}
