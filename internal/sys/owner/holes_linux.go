package owner

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// skipHole moves f past the whole chunks of the hole at its position, by at most
// limit bytes, and returns how far it moved.
func skipHole(f *os.File, limit int64) (int64, error) {
	here, err := f.Seek(0, io.SeekCurrent)
	if err != nil {
		return 0, nil // a pipe, which has no holes
	}
	data, err := f.Seek(here, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) { // the hole reaches the end
		data, err = f.Seek(0, io.SeekEnd)
	}
	if err != nil {
		return 0, nil // the position is unchanged, and reading the zeros works too
	}
	skipped := max(0, min(data-here, limit)) / Chunk * Chunk
	_, err = f.Seek(here+skipped, io.SeekStart)
	return skipped, err
}
