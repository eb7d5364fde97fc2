package backend

import (
	"errors"
	"os"
)

// MaxRewrite is the most that Rewrite takes.
const MaxRewrite = 64 << 20

// Overwrite is the write behind Session.Rewrite, for a file that was opened without O_TRUNC.
// It first adds what lies beyond the old end, since only that takes new space on most file systems,
// and it can be taken off again. grow, which may be nil, is asked for that space. It closes f.
func Overwrite(f *os.File, data []byte, grow func(bytes int64) error) (err error) {
	defer func() { err = errors.Join(err, f.Close()) }()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	shared := min(info.Size(), int64(len(data)))
	if tail := data[shared:]; len(tail) > 0 {
		if grow != nil {
			if err := grow(int64(len(tail))); err != nil {
				return err
			}
		}
		if _, err := f.WriteAt(tail, shared); err != nil {
			return errors.Join(err, f.Truncate(shared))
		}
	}
	if _, err := f.WriteAt(data[:shared], 0); err != nil {
		return err
	}
	return f.Truncate(int64(len(data)))
}
