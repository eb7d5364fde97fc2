package oci

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/mikelolasagasti/xz"

	"github.com/sandbox/sandbox/internal/layer/rootfs/image"
	"github.com/sandbox/sandbox/internal/sys/compressed"
)

const (
	blockSize = 256 << 10
	blocks    = 8
	gzipMagic = "\x1f\x8b\x08"
)

// stream decompresses in a goroutine of its own, a few blocks ahead of the
// reader, so that the two keep two cores busy.
type stream struct {
	full, empty chan []byte
	stop        context.CancelFunc
	failure     error // read only after full is closed

	block, rest []byte
	ended       bool // a Read has met the end, or the failure
}

// newStream starts decompressing r. Reading fails once the output is larger than any
// archive within limits could be. pack, if not nil, gets a copy of the stream.
func newStream(ctx context.Context, r io.Reader, limits image.Limits, pack *image.Pack) *stream {
	s := &stream{full: make(chan []byte, blocks), empty: make(chan []byte, blocks)}
	ctx, s.stop = context.WithCancel(ctx)
	go func() {
		defer close(s.full)
		s.failure = s.fill(ctx, r, limits, pack)
	}()
	return s
}

// archiveLimit allows for each entry's headers and padding.
func archiveLimit(l image.Limits) int64 {
	return min(l.Bytes, math.MaxInt64/4) + min(int64(l.Entries), 1<<40)*(8<<10) + 1<<20
}

func (s *stream) fill(ctx context.Context, r io.Reader, limits image.Limits, pack *image.Pack) error {
	// A pack stays compressed only with gzip, for which the root package has a decoder.
	raw := bufio.NewReader(image.Cancellable(ctx, r))
	head, err := raw.Peek(len(gzipMagic))
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	r = raw
	if pack != nil && string(head) == gzipMagic {
		r, pack.Gzip = io.TeeReader(r, pack), true
	}
	decoder, _, err := compressed.Open(r)
	if err != nil {
		return err
	}
	defer decoder.Close()
	var plain io.Reader = decoder
	if pack != nil && !pack.Gzip {
		plain = io.TeeReader(plain, pack)
	}
	for made, left := 0, archiveLimit(limits); err == nil; {
		var block []byte
		if made < blocks && len(s.empty) == 0 {
			made++
			s.empty <- make([]byte, blockSize)
		}
		select {
		case block = <-s.empty:
		case <-ctx.Done():
			return ctx.Err()
		}
		n := 0
		for n < len(block) && err == nil {
			var more int
			more, err = plain.Read(block[n:])
			n += more
		}
		left -= int64(n)
		if left < 0 {
			return fmt.Errorf("the image is over the size limit of %d bytes", limits.Bytes)
		}
		s.full <- block[:n]
		if err == nil {
			err = ctx.Err()
		}
	}
	return err
}

func (s *stream) Read(p []byte) (int, error) {
	for len(s.rest) == 0 {
		if s.block != nil {
			s.empty <- s.block[:blockSize]
		}
		var ok bool
		s.block, ok = <-s.full
		if !ok {
			s.ended = true
			return 0, s.failure
		}
		s.rest = s.block
	}
	n := copy(p, s.rest)
	s.rest = s.rest[n:]
	return n, nil
}

// close waits for the goroutine's last read of the source.
func (s *stream) close() {
	s.stop()
	for range s.full {
	}
}

// explain adds context to a truncation error, and to the error for xz's memory limit.
func explain(err error) error {
	if errors.Is(err, xz.ErrMemlimit) {
		return fmt.Errorf("%w of %d MiB", err, compressed.MaxWindow>>20)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, errTruncated) {
		return fmt.Errorf("truncated: %w", err)
	}
	return err
}
