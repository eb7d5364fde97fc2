package changes

import (
	"bytes"
	"context"
	"crypto/sha1"
	"fmt"
	"hash"
	"io"
	"os"
	"sync"

	"github.com/sandbox/sandbox/internal/fault"
	"github.com/sandbox/sandbox/internal/owner"
	"github.com/sandbox/sandbox/internal/state"
)

const spoolMemory = 4 << 20

// spool holds contents end to end: in memory while they are small, then in a
// file without a name, which cannot outlive the process.
type spool struct {
	base string
	size int64

	mu     sync.RWMutex
	memory []byte
	file   *os.File
	closed bool
}

func (s *spool) WriteAt(p []byte, at int64) (int, error) {
	if s.file != nil {
		return s.file.WriteAt(p, at)
	}
	if grow := int(at) + len(p) - len(s.memory); grow > 0 {
		s.memory = append(s.memory, make([]byte, grow)...)
	}
	return copy(s.memory[at:], p), nil
}

func (s *spool) ReadAt(p []byte, at int64) (int, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	switch {
	case s.closed:
		return 0, fmt.Errorf("the changes are %w", fault.ErrClosed)
	case s.file != nil:
		return s.file.ReadAt(p, at)
	}
	return bytes.NewReader(s.memory).ReadAt(p, at)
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

func (s *spool) open(v version) *io.SectionReader { return io.NewSectionReader(s, v.at, v.size) }

func (s *spool) read(v version) ([]byte, error) {
	data := make([]byte, v.size)
	_, err := io.ReadFull(s.open(v), data)
	return data, err
}

func blobHash(size int64) hash.Hash {
	h := sha1.New()
	fmt.Fprintf(h, "blob %d\x00", size)
	return h
}

// add holds exactly size bytes of r, and returns io.ErrUnexpectedEOF for fewer.
func (s *spool) add(ctx context.Context, mode uint32, r io.Reader, size int64) (version, error) {
	if size > MaxBytes-s.size {
		return version{}, errTooBig
	}
	if s.file == nil && s.size+size > spoolMemory {
		file, err := state.TempFile(s.base)
		if err != nil {
			return version{}, err
		}
		s.file = file
		if _, err := file.Write(s.memory); err != nil {
			return version{}, err
		}
		s.memory = nil
	}
	v, h := version{identity{mode: mode, size: size}, s.size, true}, blobHash(size)
	n, err := owner.CopySparse(ctx, s, v.at, io.TeeReader(r, h), size)
	if s.size += n; err == nil && n < size {
		err = io.ErrUnexpectedEOF
	}
	h.Sum(v.hash[:0])
	return v, err
}

// rewind forgets what was added since the spool had this size.
func (s *spool) rewind(size int64) error {
	if s.size = size; s.file != nil {
		return s.file.Truncate(size)
	}
	s.memory = s.memory[:size]
	return nil
}

type discard struct{}

func (discard) WriteAt(p []byte, _ int64) (int, error) { return len(p), nil }

// measure is add for content that need not be held.
func measure(ctx context.Context, mode uint32, r io.Reader, size int64) (version, error) {
	v, h := version{identity: identity{mode: mode, size: size}}, blobHash(size)
	_, err := owner.CopySparse(ctx, discard{}, 0, io.TeeReader(r, h), size)
	h.Sum(v.hash[:0])
	return v, err
}
