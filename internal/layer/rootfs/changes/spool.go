package changes

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/sandbox/sandbox/internal/spec"
	"github.com/sandbox/sandbox/internal/sys/owner"
	"github.com/sandbox/sandbox/internal/sys/state"
)

const spoolMemory = 4 << 20

var errClosed = fmt.Errorf("the changes are %w", spec.ErrClosed)

// spool stores the chunks of all files end to end. It starts in memory and moves to an
// unlinked temporary file, which cannot outlive the process.
type spool struct {
	base string
	size int64
	// under is the spool that this one extends, or nil. Its chunks count as coming first.
	under *spool

	mu     sync.RWMutex
	memory []byte
	file   *os.File
	closed bool
}

// extended returns a spool that can read all that s holds, and take more without changing s.
func (s *spool) extended() *spool { return &spool{base: s.base, under: s} }

// start is the position of the spool's own first chunk.
func (s *spool) start() int64 {
	if s.under == nil {
		return 0
	}
	return s.under.size
}

// add is a sink that stores the content in the spool.
func (s *spool) add(ctx context.Context, mode uint32, r io.Reader, size int64) (version, error) {
	return s.hold(mode, size, chunksOf(ctx, r, size))
}

func (s *spool) hold(mode uint32, size int64, content chunks) (v version, err error) {
	v.at, v.held = s.start()+s.size, true
	v.identity, err = identify(mode, size, content, func(at int64, chunk []byte) error {
		v.offsets = append(v.offsets, at)
		return s.append(chunk)
	})
	return v, err
}

func (s *spool) append(chunk []byte) error {
	end := s.size + int64(len(chunk))
	if end > MaxBytes {
		return errTooBig
	}
	if s.file == nil && end <= spoolMemory {
		s.memory, s.size = append(s.memory, chunk...), end
		return nil
	}
	if s.file == nil {
		file, err := state.TempFile(s.base)
		if err != nil {
			return err
		}
		s.file = file
		if _, err := file.Write(s.memory); err != nil {
			return err
		}
		s.memory = nil
	}
	_, err := s.file.WriteAt(chunk, s.size)
	s.size = end
	return err
}

// rewind forgets what was added since the spool had this size.
func (s *spool) rewind(size int64) error {
	s.size = size
	if s.file != nil {
		return s.file.Truncate(size)
	}
	s.memory = s.memory[:size]
	return nil
}

func (s *spool) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	file := s.file
	s.closed, s.memory, s.file = true, nil, nil
	if file == nil {
		return nil
	}
	return file.Close()
}

// readAt fails after close even for an empty p.
func (s *spool) readAt(p []byte, at int64) (err error) {
	if s.under != nil && (at < s.start() || len(p) == 0) {
		return s.under.readAt(p, at)
	}
	at -= s.start()
	s.mu.RLock()
	defer s.mu.RUnlock()
	switch {
	case s.closed:
		err = errClosed
	case len(p) == 0:
	case s.file != nil:
		_, err = s.file.ReadAt(p, at)
	default:
		_, err = bytes.NewReader(s.memory).ReadAt(p, at)
	}
	return err
}

// chunks returns the content of a held version.
func (s *spool) chunks(ctx context.Context, v version) chunks {
	return func(use func(int64, []byte) error) error {
		buf := make([]byte, min(v.size, owner.Chunk))
		for i, at := range v.offsets {
			if err := ctx.Err(); err != nil {
				return err
			}
			chunk := buf[:min(v.size-at, owner.Chunk)]
			if err := s.readAt(chunk, v.at+int64(i)*owner.Chunk); err != nil {
				return err
			}
			if err := use(at, chunk); err != nil {
				return err
			}
		}
		return nil
	}
}

// writeTo fills a new file with a held version, leaving its holes as holes.
func (s *spool) writeTo(ctx context.Context, f *os.File, v version) error {
	var end int64
	err := s.chunks(ctx, v)(func(at int64, chunk []byte) error {
		end = at + int64(len(chunk))
		_, err := f.WriteAt(chunk, at)
		return err
	})
	if err != nil || end == v.size {
		return err
	}
	return f.Truncate(v.size)
}

// open returns every byte of a held version, zeros included.
func (s *spool) open(v version) io.Reader { return &spoolReader{spool: s, rest: v} }

type spoolReader struct {
	spool *spool
	rest  version // less the chunks that were read
	at    int64
}

func (r *spoolReader) Read(p []byte) (int, error) {
	if r.at == r.rest.size {
		return 0, io.EOF
	}
	into := r.at % owner.Chunk
	p = p[:min(int64(len(p)), owner.Chunk-into, r.rest.size-r.at)]
	stored, from := p, r.rest.at+into
	if len(r.rest.offsets) == 0 || r.rest.offsets[0] != r.at-into {
		stored = nil
		clear(p)
	} else if into+int64(len(p)) == owner.Chunk {
		r.rest.offsets, r.rest.at = r.rest.offsets[1:], r.rest.at+owner.Chunk
	}
	if err := r.spool.readAt(stored, from); err != nil {
		return 0, err
	}
	r.at += int64(len(p))
	return len(p), nil
}

func (s *spool) read(v version) ([]byte, error) {
	data := make([]byte, v.size)
	_, err := io.ReadFull(s.open(v), data)
	return data, err
}
